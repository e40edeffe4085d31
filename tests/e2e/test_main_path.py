"""Kafka to a key-parallel agent to a commit, under `faust worker`."""

import pytest

from tests.e2e.apps import HEAD, numbered
from tests.support.promises import check_lane_order, check_nothing_lost

SLEEPER = (
    HEAD
    + """
@ext.agent(topic, concurrency=20, **OPTIONS)
async def work(stream):
    async for value in stream:
        with handling():
            await asyncio.sleep(0.01)
"""
)


def most_at_once(events):
    running = peak = 0
    for event in events:
        running += {"start": 1, "done": -1, "failed": -1}.get(event["event"], 0)
        peak = max(peak, running)
    return peak


@pytest.mark.parametrize(
    ("options", "lane", "parallel"),
    [
        ("{}", lambda record: record.key, 20),
        ("dict(key=lambda value: value['user'])", lambda record: record.json["user"], 14),
        ("dict(ordering='partition')", lambda record: 0, 2),
        ("dict(ordering='none')", lambda record: None, 20),
    ],
    ids=["kafka key", "own key", "partition", "none"],
)
def test_lanes_keep_their_order_and_run_in_parallel(broker, workers, options, lane, parallel):
    topic = broker.create_topic(partitions=2)
    records = broker.produce(topic, numbered(400, keys=40))
    worker = workers.start(SLEEPER, topic=topic, env={"OPTIONS": options})
    workers.wait_committed(topic)
    assert worker.stop() == 0
    events = workers.events()
    check_nothing_lost(records, events)
    check_lane_order(records, events, key=lane)
    assert len(workers.events("start")) == 400
    assert most_at_once(events) == parallel


def test_null_keys_do_not_wait_for_each_other(broker, workers):
    topic = broker.create_topic()
    records = broker.produce(topic, [(None, n) for n in range(100)])
    workers.start(SLEEPER, topic=topic)
    workers.wait_committed(topic)
    check_nothing_lost(records, workers.events())
    assert most_at_once(workers.events()) == 20


def test_items_events_and_filter_see_what_faust_would(broker, workers):
    app = (
        HEAD
        + """
class Order(faust.Record):
    n: int

typed = app.topic(TOPIC, key_type=str, value_type=Order)

@ext.agent(typed)
async def pairs(stream):
    async for key, order in stream.items():
        note("item", key=key, kind=type(order).__name__, n=order.n)

@ext.agent(topic)
async def odd(stream):
    async for event in stream.filter(lambda value: value["n"] % 2).events():
        assert event is faust.current_event() is stream.current_event
        assert faust.agents.current_agent() is odd
        note("odd", n=event.value["n"], offset=event.message.offset, h=event.headers["h"].decode())
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, [("k", {"n": n}, 0, {"h": b"x"}) for n in range(4)])
    workers.start(app, topic=topic)
    workers.wait_committed(topic)
    items = [(e["key"], e["kind"], e["n"]) for e in workers.events("item")]
    assert items == [("k", "Order", n) for n in range(4)]
    odd = [(e["n"], e["offset"], e["h"]) for e in workers.events("odd")]
    assert odd == [(1, 1, "x"), (3, 3, "x")]


def test_a_failing_record_is_retried_and_holds_only_its_own_key(broker, workers):
    app = (
        HEAD
        + """
@ext.agent(topic, retry=faust_ext.Retry(attempts=1000, initial=0.02, maximum=0.1))
async def work(stream):
    async for value in stream:
        with handling():
            assert value.pop("n") != 3 or flag("mended")
"""
    )
    topic = broker.create_topic()
    records = broker.produce(topic, numbered(50, keys=5))
    workers.start(app, topic=topic)
    workers.wait_events("done", 40)
    workers.wait_events("failed", 3)
    workers.wait_committed(topic, {0: 3})
    assert not workers.events("start", key="key3", offset=8)
    workers.set_flag("mended")
    workers.wait_committed(topic)
    check_lane_order(records, workers.events())
    assert {event["error"] for event in workers.events("failed")} == {"AssertionError"}


@pytest.mark.parametrize(
    "limit", [{"ext_max_buffered_records": 100}, {"ext_max_buffered_bytes": 20_000}], ids=str
)
def test_fetching_pauses_at_the_buffer_limits(broker, workers, limit):
    app = (
        HEAD
        + """
@ext.agent(topic, concurrency=5)
async def work(stream):
    async for value in stream:
        await until_flag("go")

@app.timer(0.1)
async def report():
    full = sum(app.monitor.topic_buffer_full.values())
    note("monitor", received=app.monitor.messages_received_total, full=full)
"""
    )
    topic = broker.create_topic()
    # Kafka serves a producer's batch whole, whatever the fetch size.
    broker.produce(topic, [(f"key{n}", "x" * 200) for n in range(3000)], batch=20)
    workers.start(app, topic=topic, settings={"consumer_max_fetch_size": 10_000, **limit})
    workers.wait_events("monitor", 10, full=1)
    received = workers.events("monitor")[-1]["received"]
    limit_and_one_fetch = (20_000 + 10_000) // 200
    assert 0 < received <= limit.get("ext_max_buffered_records", limit_and_one_fetch)
    workers.set_flag("go")
    workers.wait_committed(topic)


def test_a_stop_drains_running_records_and_cancels_those_that_outlast_it(broker, workers):
    app = (
        HEAD
        + """
@ext.agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            if value["n"] == 1:
                await asyncio.Event().wait()
            while not app.should_stop:
                await asyncio.sleep(0.02)
            await asyncio.sleep(0.2)
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, numbered(6, keys=3))
    worker = workers.start(app, topic=topic, settings={"ext_drain_timeout": 2})
    workers.wait_events("start", 3)
    assert worker.stop() == 0
    assert {event["offset"] for event in workers.events("done")} == {0, 2}
    assert [(e["offset"], e["error"]) for e in workers.events("failed")] == [(1, "CancelledError")]
    assert len(workers.events("start")) == 3
    assert workers.committed(topic) == {0: 1}


@pytest.mark.parametrize("cython", ["", "1"], ids=["cython", "no cython"])
@pytest.mark.parametrize("stuck", ["plain", "ours"])
def test_a_record_is_done_only_when_both_kinds_of_agent_finish_it(broker, workers, stuck, cython):
    app = (
        HEAD
        + """
async def handle(agent, value):
    with handling(agent):
        if agent == os.environ["STUCK"] and value["n"] == 5:
            await until_flag("go")

@app.agent(topic, concurrency=10)
async def plain(stream):
    async for value in stream:
        await handle("plain", value)

@ext.agent(topic)
async def ours(stream):
    async for value in stream:
        await handle("ours", value)
"""
    )
    topic = broker.create_topic()
    records = broker.produce(topic, numbered(100, keys=100))
    worker = workers.start(app, topic=topic, env={"STUCK": stuck, "NO_CYTHON": cython})
    workers.wait_events("done", 199)
    workers.wait_committed(topic, {0: 5})
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert worker.stop() == 0
    check_nothing_lost(records, workers.events(), agents=("plain", "ours"))
    assert len(workers.events("start")) == 200


def test_faust_sensors_and_tables_keep_working(kafka, workers):
    app = (
        HEAD
        + """
totals = app.Table("totals", default=int, partitions=2)

class Tally(faust.Sensor):
    def on_message_in(self, tp, offset, message): note("message in")
    def on_stream_event_in(self, tp, offset, stream, event): return {"n": event.value["n"]}
    def on_stream_event_out(self, tp, offset, stream, event, state=None): note("out", **state)
    def on_message_out(self, tp, offset, message): note("message out")
    def on_send_completed(self, producer, state, metadata): note("sent")
    def on_commit_completed(self, consumer, state): note("commit")

app.sensors.add(Tally())

@ext.agent(topic)
async def work(stream):
    async for key, value in stream.items():
        totals[key.decode()] += 1
        note("total", key=key.decode(), total=totals[key.decode()])

@app.timer(0.1)
async def report():
    monitor = app.monitor
    note("monitor", events=monitor.events_total, active=monitor.events_active,
         received=monitor.messages_received_total, sent=monitor.messages_sent,
         committed=sum(monitor.tp_committed_offsets.values()))
"""
    )
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, numbered(40, keys=4))
    first = workers.start(app, topic=topic)
    workers.wait_events("monitor", events=40, active=0, received=40, sent=40, committed=40)
    assert sorted(event["n"] for event in workers.events("out")) == list(range(40))
    assert [len(workers.events(e)) for e in ("message in", "message out", "sent")] == [40] * 3
    assert workers.events("commit")
    first.kill()
    kafka.produce(topic, numbered(4, keys=4))
    workers.start(app, topic=topic)
    assert len(workers.wait_events("total", 4, total=11)) == 4


def test_sys_exit_in_an_agent_leaves_the_group_with_the_record_uncommitted(kafka, workers):
    app = """
import sys
from tests.support.app import *
app = make_app(broker_session_timeout=60)
sensor = faust_ext.CrashSensor(on_surrender=lambda fault: note("health", **vars(ext.health())))
ext = faust_ext.install(app, crash_sensor=sensor)

@ext.agent(app.topic(TOPIC))
async def work(stream):
    async for value in stream:
        if value["n"] == 7:
            sys.exit(0)
"""
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(20, keys=1))
    assert workers.start(app, topic=topic).wait() == 70
    assert workers.committed(topic) == {0: 7}
    assert kafka.members(workers.group) == {}
    (health,) = workers.events("health")
    assert (health["live"], health["ready"], health["status"]) == (False, False, "failed")
    assert "SystemExit" in health["reasons"][0]
