"""The status page in a browser, its JSON and the metrics, all from one troubled worker."""

import functools
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from faust_ext.monitoring.metrics import METRICS, PREFIX
from faust_ext.testing import EmbeddedBroker, FirehoseDouble
from tests.cli.commands import Ext, fetch, states, wait_status
from tests.monitoring.browser import chromium, needs_chromium, text_of
from tests.support.client import KafkaClient
from tests.support.wait import wait_until
from tests.support.workers import Workers

TOKEN = "open sesame"
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>secret</b>"
BACKLOG = 3000

APP = """
import asyncio
from faust.sensors.prometheus import setup_prometheus_sensors
from tests.support.app import TOPIC, faust_ext, make_app
app = make_app(ext_status_token="open sesame", web_in_thread=True, ext_max_buffered_records=400)
ext = faust_ext.install(app)
setup_prometheus_sensors(app, name_prefix="stock")
ext.register_metrics()
causal = faust_ext.Causal(position=lambda v: v.get("at"), after=lambda v: v.get("after"))
sinks = [faust_ext.FirehoseSink("archive"), faust_ext.FirehoseSink("archive")]
retry = faust_ext.Retry(attempts=1, initial=600, maximum=600)
@ext.agent(app.topic(TOPIC), name="work", causal=causal, retry=retry, sink=sinks)
async def work(stream):
    async for value in stream:
        if "error" in value:
            raise ValueError(value["error"])
        await asyncio.sleep(value.get("sleep", 0))
        yield value
@app.agent(app.topic(TOPIC + "-plain"), name="plain")
async def plain(stream):
    async for value in stream:
        pass
"""


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with (
        EmbeddedBroker() as server,
        KafkaClient(server.address, embedded=server) as client,
        FirehoseDouble() as firehose,
        Workers(client, tmp_path_factory.mktemp("pages")) as workers,
    ):
        topic = client.create_topic()
        client.create_topic(name=f"{workers.group}-ext-progress")
        client.create_topic(name=f"{topic}-plain")
        records = [("done", {})] * 5 + [(MARKUP, {"error": MARKUP})] + [(MARKUP, {})] * BACKLOG
        records += [(f"secret{n}", {"error": "secret"}) for n in range(15)]
        records += [("secret-slow", {"sleep": 600}), ("secret-late", {"after": [["secret", 3]]})]
        client.produce(topic, records)
        worker = workers.start(APP, topic=topic, web=True, env=firehose.env)
        wanted = ["causal", *["parked"] * 10, "slow"]

        def settled(status):
            (partition,) = [row for row in status["partitions"] if row["topic"] == topic]
            waits_long = all(
                key["seconds"] > 1 for key in status["keys"] if key["state"] == "causal"
            )
            return states(status) == wanted and partition["committed"] == 5 and waits_long

        wait_status(workers, worker, lambda status: status["keys"] and settled(status))
        yield workers, worker, topic


def test_keys_and_errors_need_the_token_and_no_route_changes_anything(scene):
    _, worker, _ = scene
    for path in ("/ext/", "/ext/status", "/ext/group", "/ext/metrics", "/metrics"):
        code, text = fetch(worker.url + path)
        assert (code, "secret" in text) == (200, False), path
        assert fetch(worker.url + path, token=TOKEN, method="POST")[0] == 405
    assert fetch(f"{worker.url}/ext/status", token="sésame")[0] == 403
    rows = json.loads(fetch(f"{worker.url}/ext/status", token=TOKEN)[1])["keys"]
    assert (rows[0]["key"], rows[0]["error"]) == (MARKUP, f"ValueError: {MARKUP}")
    assert rows[-1]["waits_for"] == "position 3 of 'secret'"


def test_the_report_counts_a_backlog_without_listing_it(scene):
    _, worker, topic = scene
    status = json.loads(fetch(f"{worker.url}/ext/status", token=TOKEN)[1])
    (partition,) = [row for row in status["partitions"] if row["topic"] == topic]
    assert partition["readers"] == [
        {"agent": "work", "done": 5, "running": 1, "delivering": 0, "waiting": BACKLOG + 17}
    ]
    assert status["spill"]["bytes"] > 0
    assert len(json.dumps({**status, "throughput": []})) < 10_000


def test_a_broker_that_does_not_describe_groups_leaves_the_assignment_to_go_by(scene):
    _, worker, topic = scene
    group = json.loads(fetch(f"{worker.url}/ext/group")[1])
    (only,) = group["workers"]
    assert (only["url"], only["this"], only["partitions"][topic]) == (worker.url, True, [0])


@pytest.mark.parametrize("path", ["/ext/metrics", "/metrics"])
def test_metrics_are_served_alone_and_beside_fausts(scene, path):
    _, worker, topic = scene
    families = list(text_string_to_metric_families(fetch(worker.url + path)[1]))
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        wanted = labels.items()
        (found,) = [s for s in samples if s.name == PREFIX + name and wanted <= s.labels.items()]
        return found.value

    filled = {family.name for family in families if family.samples}
    assert {(PREFIX + name).removesuffix("_total") for name in METRICS} <= filled
    assert ("stock_messages_received" in filled) == (path == "/metrics")
    assert value("records_total", outcome="succeeded") == value("handler_seconds_count") == 5
    assert value("parked_keys", agent="work") == 16
    assert value("lag_records", topic=topic) == BACKLOG + 18
    # The slow record is not stuck. The one that waits for a position which nobody has is.
    assert value("blocked_records", topic=topic) == BACKLOG + 17
    assert value("runnable_records", topic=topic) == 1
    assert value("oldest_unfinished_seconds", topic=topic) > 0
    assert value("checkpoint_chars", topic=topic) > 0
    assert value("sink_accepted_records_total", sink="archive") == 10
    assert (value("health", status="degraded"), value("health", status="ok")) == (1, 0)


def test_the_commands_ask_the_worker(scene):
    workers, worker, topic = scene
    ext = Ext(workers, topic=topic)
    assert ext("health", "--ready", "--url", worker.url).startswith("ready, degraded\n")
    hidden = ext("status", "--url", f"{worker.url}/ext/")
    assert "(hidden)" in hidden
    assert "secret" not in hidden
    everyone = ext("status", "--all")
    assert "does not describe groups" in everyone
    assert f"{BACKLOG + 18}      unknown" in everyone
    assert "refused the token" in ext.refusal("status", "--url", worker.url, "--token", "wrong")


@needs_chromium
def test_the_page_shows_markup_as_text_and_refreshes_itself(scene, tmp_path):
    _, worker, topic = scene
    with chromium(tmp_path) as browser:
        text = functools.partial(text_of, browser)

        browser.get(f"{worker.url}/ext")
        wait_until(lambda: "parked" in text("#keys"))
        assert "secret" not in text("body")
        assert text("#health") == "degraded"

        browser.get(f"{worker.url}/ext/#token={TOKEN}")
        wait_until(lambda: f"ValueError: {MARKUP}" in text("#keys"))
        assert browser.find_elements("css selector", "#keys img, #keys b") == []
        assert browser.title.endswith(": degraded")
        assert f"{topic}[0] offset 5" in text("#keys")
        assert "archive" in text("#agents")
        assert "plain agents" in text("#partitions")
        before = text("#worker")
        wait_until(lambda: text("#worker") != before)
        assert browser.get_log("browser") == []

        browser.get(f"{worker.url}/ext/#token=wrong")
        wait_until(lambda: text("#health") == "refused")
