"""What the commands say of an address at which no Kafka answers. For the rest, see security/."""

import datetime
import socket
import ssl
import time

import faust
import pytest
import trustme

import faust_ext
from tests.cli.in_process import check, messages, obstacle, run
from tests.support.net import free_port, serving


def app_at(*addresses, **settings):
    broker = ";".join(f"kafka://{address}" for address in addresses)
    app = faust.App("shop", broker=broker, topic_disable_leader=True, **settings)
    faust_ext.install(app)
    return app


def test_a_name_that_does_not_resolve(monkeypatch):
    def resolve(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    assert "host name of kafka.test:9092 does not resolve" in obstacle(app_at("kafka.test"))


def test_a_refused_connection_at_each_address_of_a_name(monkeypatch):
    resolve, port = socket.getaddrinfo, free_port()

    def twice(host, *args, **kwargs):
        return [*resolve("127.0.0.1", *args, **kwargs), *resolve("127.0.0.2", *args, **kwargs)]

    monkeypatch.setattr(socket, "getaddrinfo", twice)
    assert f"kafka.test:{port} refused the connection" in obstacle(app_at(f"kafka.test:{port}"))


@pytest.mark.parametrize("tls", [False, True])
def test_silence(tls):
    credentials = faust.SSLCredentials(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) if tls else None
    with socket.create_server(("127.0.0.1", 0)) as server:
        app = app_at(f"127.0.0.1:{server.getsockname()[1]}", broker_credentials=credentials)
        (message,) = messages(check(app, "--timeout", 0.2))
    assert "took the connection, and gave no answer in 0.2 s" in message


def test_status_waits_for_a_silent_broker_only_as_long_as_it_is_told():
    with socket.create_server(("127.0.0.1", 0)) as server:
        app, began = app_at(f"127.0.0.1:{server.getsockname()[1]}"), time.monotonic()
        assert "gave no answer in 0.2 s" in run(app, "status", "--timeout", 0.2).stderr
    assert time.monotonic() - began < 10


def test_a_port_that_is_not_kafkas():
    def answer(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with serving(answer) as address:
        assert "answers neither as Kafka nor with TLS" in obstacle(app_at(address))


def test_an_expired_certificate():
    authority = trustme.CA()
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    expired = authority.issue_cert("127.0.0.1", not_after=datetime.datetime(2020, 1, 1))
    expired.configure_cert(server)
    authority.configure_trust(client)
    with serving(lambda sock: server.wrap_socket(sock, server_side=True).close()) as address:
        app = app_at(address, broker_credentials=faust.SSLCredentials(client))
        assert "is not valid now: certificate has expired" in obstacle(app)


def test_a_password_that_is_not_set():
    credentials = faust.SASLCredentials(username="shop", password=None)
    app = app_at(f"127.0.0.1:{free_port()}", broker_credentials=credentials)
    assert "broker_credentials has no password" in obstacle(app)


def test_a_token_provider_that_aiokafka_cannot_use():
    with serving(lambda connection: None) as address:
        app = app_at(address, broker_credentials=faust.auth.OAuthCredentials(oauth_cb=str))
        assert "raised ValueError. Check the token provider" in obstacle(app)


def test_one_bad_address_among_several_is_a_warning(embedded):
    dead = f"127.0.0.1:{free_port()}"
    result = check(app_at(dead, embedded.address))
    assert result["ok"]
    assert messages(result, "warning")[0].startswith(f"{dead} refused the connection")
