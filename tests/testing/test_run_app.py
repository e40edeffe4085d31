"""The helper for users' tests, and with it the sandbox that `ext dev` runs apps in."""

import json
import textwrap
from collections import Counter

import faust
import pytest

from faust_ext.testing import FirehoseDouble, Input, StillWaiting, WorkerExited
from faust_ext.testing.run import _lines
from tests.support.paths import ROOT

HEAD = """
import asyncio, os, time, boto3, faust, faust_ext
from faust_ext import FirehoseSink
app = faust.App("shop", broker="kafka://127.0.0.1:1", **globals().get("SETTINGS", {}))
ext = faust_ext.install(app)
"""


@pytest.fixture
def write_app(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(body, before=""):
        (tmp_path / "shop.py").write_text(before + HEAD + textwrap.dedent(body))
        return "shop"

    return write


class Order(faust.Record, include_metadata=False):
    order: int


def test_it_returns_what_reached_firehose_through_faults(run_app, firehose_double, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    firehose_double.fail_calls(calls=2)
    # More than the embedded broker keeps of one partition.
    orders = [{"order": n, "note": "x" * 10_000} for n in range(700)]
    results = run_app("orders", {"orders": [("ann", order) for order in orders]}, timeout=180)
    delivered = sorted(results.events("orders-archive"), key=lambda order: order["order"])
    assert delivered == [{**order, "enriched": True} for order in orders]
    with pytest.raises(LookupError, match="outgrew"):
        results.records("orders")


def test_it_waits_for_repartitioned_records_too(run_app, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    lines = [" ".join(f"word{n * m % 40}" for m in range(10)) for n in range(100)]
    results = run_app("word_count", {"lines": [(None, line) for line in lines]}, timeout=180)
    changelog = results.records("word-count-counts-changelog")
    assert {record.partition for record in changelog} == set(range(8))
    counts = {json.loads(record.key): record.json() for record in changelog}
    assert counts == Counter(" ".join(lines).split())


def test_no_sink_or_client_reaches_the_place_that_the_app_names(write_app, run_app, monkeypatch):
    with FirehoseDouble() as elsewhere:
        monkeypatch.setenv("ELSEWHERE", elsewhere.endpoint_url)
        monkeypatch.setenv("AWS_ENDPOINT_URL_FIREHOSE", elsewhere.endpoint_url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-users-own")
        credentials = "faust.SASLCredentials(username='u', password='p')"
        app = write_app(
            """
            url = os.environ["ELSEWHERE"]
            early = boto3.client("firehose")
            access_key = boto3.Session().get_credentials().access_key
            sinks = [
                FirehoseSink("url", endpoint_url=url),
                FirehoseSink("client", client=boto3.client("firehose", endpoint_url=url)),
                app.topic("copies", partitions=2),
            ]
            @ext.agent(app.topic("in"), sink=sinks)
            async def work(stream):
                async for value in stream:
                    await FirehoseSink("late", endpoint_url=url).put(value)
                    early.put_record(DeliveryStreamName="own", Record={"Data": b"1\\n"})
                    yield access_key
            """,
            before=f"import faust\nSETTINGS = {{'broker_credentials': {credentials}}}",
        )
        results = run_app(app, {"in": [("a", Order(7)), ("a", None)]}, timeout=120)
        assert elsewhere.calls() == []
    assert {name: len(lines) for name, lines in results.streams.items()} == dict.fromkeys(
        ("url", "client", "late", "own"), 2
    )
    assert [record.json() for record in results.records("copies")] == ["testing"] * 2
    assert [record.value is None for record in results.records("in")] == [False, True]


def test_a_time_out_says_what_was_still_waiting(write_app, run_app):
    app = write_app("""
        @ext.agent(app.topic("in"), retry=faust_ext.Retry(attempts=1))
        async def work(stream):
            async for value in stream:
                1 / value
        """)
    with pytest.raises(StillWaiting, match=r"parked +bob .* ZeroDivisionError"):
        run_app(app, {"in": [("ann", 1), ("bob", 0)]}, timeout=30)


def test_a_worker_that_dies_ends_the_wait_with_its_log(write_app, run_app):
    app = write_app("""
        @ext.agent(app.topic("in"))
        async def work(stream):
            async for value in stream:
                import no_such_module
        """)
    with pytest.raises(WorkerExited, match=r"(?s)code 70.*no_such_module"):
        run_app(app, {"in": [("ann", 1)]}, timeout=180)


def test_an_app_that_never_starts_does_not_hang_the_test(write_app, run_app):
    with pytest.raises(StillWaiting, match="has not started"):
        run_app(write_app("time.sleep(1000)"), {}, timeout=1)


def test_an_exactly_once_app_runs_with_a_warning_that_it_is_not(write_app, run_app):
    body = """
    totals, failed = app.Table("totals", default=int), set()

    @ext.agent(app.topic("orders"), retry=faust_ext.Retry(initial=0.01), sink=[app.topic("out")])
    async def add(stream):
        async for n in stream:
            totals["all"] += n
            yield totals["all"]
            if n not in failed:
                failed.add(n)
                raise ValueError
    """
    app = write_app(body, 'SETTINGS = {"processing_guarantee": "exactly_once"}')
    with pytest.warns(UserWarning, match="cannot give exactly-once"):
        results = run_app(app, {"orders": [("ann", 1), ("ann", 2)]}, timeout=180)
    assert sorted(record.json() for record in results.records("out")) == [1, 3]


def test_an_input_can_have_headers_and_a_partition(write_app, run_app):
    app = write_app("""
        @ext.agent(app.topic("orders", partitions=3), sink=[FirehoseSink(lambda seen: seen["to"])])
        async def work(stream):
            async for event in stream.events():
                to = event.headers.get("to", b"none").decode()
                yield {"to": to, "partition": event.message.partition}
    """)
    orders = [Input("ann", n, headers={"to": "eu"}, partition=n) for n in range(3)]
    results = run_app(app, {"orders": [*orders, ("bob", 1)]})
    assert sorted(each["partition"] for each in results.events("eu")) == [0, 1, 2]
    assert {name: len(lines) for name, lines in results.streams.items()} == {"eu": 3, "none": 1}
    with pytest.raises(ValueError, match=r"partition=3\. Give one from 0 to 2"):
        list(_lines([Input("ann", 1, partition=3)], 3))
