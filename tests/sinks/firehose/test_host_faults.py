"""What only this host gets wrong ends the worker after `refusal_timeout`, and not before."""

import json
import ssl
import subprocess
import time

import pytest

from tests.sinks.firehose.rig import Host, offer_all, still_held
from tests.support.net import free_port, serving
from tests.support.wait import in_loop, until


def answering(reply):
    return serving(lambda connection: (connection.recv(65536), connection.sendall(reply)))


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(scope="module")
def untrusted(tmp_path_factory):
    """An endpoint whose certificate no CA bundle vouches for."""
    pem = tmp_path_factory.mktemp("tls") / "server.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    key = pem.with_suffix(".key")
    subprocess.run(["openssl", *request, "-keyout", key, "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)
    with serving(lambda connection: context.wrap_socket(connection, True).close()) as address:
        yield f"https://{address}"


async def gives_up(endpoint):
    with Host(endpoint) as host:
        began, sink = time.monotonic(), host.sink(refusal_timeout=0.3)
        completions = offer_all(sink, [1])
        (message,) = await until(lambda: host.fatal, 10)
        assert time.monotonic() - began >= 0.3
        assert sink.stats()["failed_calls"] > 1
    assert still_held(completions) == [0]
    return message


@pytest.mark.parametrize("bundle", ["default", "missing", "not certificates"])
@in_loop
async def test_a_wrong_ca_bundle(untrusted, monkeypatch, tmp_path, bundle):
    (tmp_path / "not certificates").write_text("oops")
    if bundle != "default":
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / bundle))
    assert "AWS_CA_BUNDLE" in await gives_up(untrusted)


@pytest.mark.parametrize("fault", ["closed", "wants a password", "bad address"])
@in_loop
async def test_a_bad_proxy(untrusted, monkeypatch, fault):
    with answering(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n") as address:
        others = {"closed": f"127.0.0.1:{free_port()}", "bad address": "127.0.0.1:port"}
        monkeypatch.setenv("HTTPS_PROXY", f"http://{others.get(fault, address)}")
        assert "HTTPS_PROXY" in await gives_up(untrusted)


@pytest.mark.parametrize("outage", ["handshake dropped", "gateway has no upstream"])
@in_loop
async def test_an_outage_that_every_host_would_have_is_waited_out(monkeypatch, outage):
    reply = b"" if outage == "handshake dropped" else b"HTTP/1.1 503 Unavailable\r\n\r\n"
    with answering(reply) as address, Host(f"https://{address}") as host:
        if reply:
            monkeypatch.setenv("HTTPS_PROXY", f"http://{address}")
        sink = host.sink(refusal_timeout=0.01)
        offer_all(sink, [1])
        await until(lambda: host.fatal or sink.stats()["failed_calls"] >= 4)
        assert not host.fatal


def credentials(seconds):
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
    fake = {"AccessKeyId": "testing", "SecretAccessKey": "testing", "SessionToken": "testing"}
    return json.dumps({"Version": 1, **fake, "Expiration": expiry})


@pytest.fixture
def printed(monkeypatch, tmp_path):
    """The file whose text the profile's `credential_process` prints."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    path = tmp_path / "printed"
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat '{path}'\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return path


@pytest.mark.parametrize("at_first", [True, False], ids=["at the start", "at a renewal"])
@pytest.mark.parametrize("text", ["", "[]", credentials(-60)], ids=["nothing", "junk", "expired"])
@in_loop
async def test_credentials_that_fail_for_a_while_are_retried(double, printed, text, at_first):
    # Credentials this close to their end are renewed for every call.
    printed.write_text(text if at_first else credentials(30))
    with Host(double.endpoint_url) as host:
        sink = host.sink()
        if not at_first:
            offer_all(sink, [0])
            await sink.flush()
            printed.write_text(text)
        offer_all(sink, [1])
        await until(lambda: host.fatal or sink.stats()["failed_calls"] >= 3)
        assert not host.fatal
        assert "AWS credentials could not be loaded" in sink.trouble()
        printed.write_text(credentials(3600))
        await sink.flush()
    assert double.events()[-1] == 1


@in_loop
async def test_credentials_that_keep_failing_end_the_worker(double, printed):
    printed.write_text("")
    assert "credential_process" in await gives_up(double.endpoint_url)


def test_a_worker_with_a_wrong_ca_bundle_gives_its_partitions_up(kafka, workers, untrusted):
    app = """
    from tests.support.app import TOPIC, faust_ext, make_app
    app = make_app()
    sink = faust_ext.FirehoseSink("events", refusal_timeout=1)

    @faust_ext.install(app).agent(app.topic(TOPIC), sink=[sink])
    async def work(stream):
        async for value in stream:
            yield value
    """
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", 1)])
    worker = workers.start(app, topic=topic, env={"AWS_ENDPOINT_URL": untrusted})
    assert worker.wait(40) == 70
    assert "TLS verification failed" in worker.log()
    assert workers.committed(topic).get(0, 0) == 0
    assert kafka.members(workers.group) == {}
