"""A Kafka record is not done until what it sent through an in-memory channel is."""

import pytest

from tests.e2e.apps import HEAD, REPORT, numbered, wait_reason, wait_report

APP = (
    HEAD
    + """
@ext.agent(app.channel(), retry=Retry(outage=ConnectionError))
async def last(stream):
    async for value in stream:
        note("tried")
        if flag("down"):
            raise ConnectionError
        note("stored", n=value["n"])
        if value["n"] == 0:  # and goes round for ever
            await asyncio.sleep(0.05)
            await middle.send(value=value)

@ext.agent(app.channel(), sink=[last])
async def middle(stream):
    async for value in stream:
        yield value

@(app.agent if os.environ["FIRST"] == "plain" else ext.agent)(topic)
async def first(stream):
    async for value in stream:
        await middle.send(value=value)
        note("sent")
"""
)


@pytest.mark.parametrize("first", ["ext", "plain"])
def test_a_stop_during_an_outage_behind_two_channels_loses_nothing(kafka, workers, first):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(200, 20))
    launch = {"topic": topic, "env": {"FIRST": first}, "settings": {"ext_drain_timeout": 1}}
    workers.set_flag("down")
    worker = workers.start(APP, **launch)
    workers.wait_events("sent", 200)
    workers.wait_events("tried")
    assert worker.stop() == 0
    assert workers.committed(topic).get(0, 0) == 0
    workers.clear_flag("down")
    workers.start(APP, **launch)
    workers.wait_committed(topic)
    assert {event["n"] for event in workers.events("stored")} == set(range(200))


PAIR = (
    HEAD
    + REPORT
    + """
@ext.agent(app.channel(), **OPTIONS)
async def store(stream):
    async for values in stream.take(50, within=None if flag("full batches") else 0.01):
        note("tried")
        if flag("down"):
            raise ConnectionError
        while flag("slow"):
            await asyncio.sleep(0.05)
        for value in values:
            note("stored", **value)

@ext.agent(topic, timeout=1, retry=Retry(attempts=1), on_failure="skip")
async def first(stream):
    async for key, value in stream.items():
        for _ in range(int(os.environ.get("SENDS", 1))):
            await store.send(key=key, value={"key": key.decode(), "n": value["n"]})
        note("sent")
"""
)
WAITS = {"OPTIONS": "dict(retry=Retry(outage=ConnectionError))"}


@pytest.mark.parametrize("trouble", ["down", "slow"])
def test_items_of_a_partition_that_has_moved_are_left_to_its_next_owner(kafka, workers, trouble):
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, numbered(200, 10))
    launch = {"topic": topic, "env": WAITS, "settings": {"ext_drain_timeout": 1}}
    workers.set_flag(trouble)
    workers.start(PAIR, **launch)
    workers.wait_events("sent", 200)
    second = workers.start(PAIR, **launch)
    workers.wait_events("tried", pid=second.pid)
    workers.clear_flag(trouble)
    workers.wait_committed(topic)
    wait_report(workers, lambda report: report["held"] == 0 and report["pid"] != second.pid, "rest")
    for key in range(10):
        stored = [event["n"] for event in workers.events("stored", key=f"key{key}")]
        assert stored == list(range(key, 200, 10))


def test_a_wait_for_room_in_a_channel_is_no_time_out_and_no_stall(kafka, workers):
    kafka.produce(topic := kafka.create_topic(), numbered(20, 20))
    small = {"ext_max_buffered_records": 20, "stream_buffer_maxsize": 10, "ext_stall_timeout": 2}
    workers.set_flag("down")
    workers.start(PAIR, topic=topic, env=WAITS | {"SENDS": 10}, settings=small)
    workers.wait_events("tried")
    workers.wait_events("report", len(workers.events("report")) + 40)
    workers.clear_flag("down")
    workers.wait_committed(topic)
    assert (len(workers.events("sent")), len(workers.events("stored"))) == (20, 200)


def test_a_batch_runs_part_filled_once_its_senders_fill_the_buffer(kafka, workers):
    kafka.produce(topic := kafka.create_topic(), numbered(100, 100))
    workers.set_flag("full batches")
    workers.start(PAIR, topic=topic, settings={"ext_max_buffered_records": 10})
    workers.wait_events("stored", 80)


def test_a_surrender_over_a_channel_agents_failures_is_not_repeated(kafka, workers):
    kafka.produce(topic := kafka.create_topic(), numbered(100, 100))
    workers.set_flag("down")
    launch = {
        "topic": topic,
        "env": {"OPTIONS": "dict(retry=Retry(attempts=1), on_failure='skip')"},
    }
    launch["settings"] = {"ext_max_consecutive_disposals": 10, "ext_drain_timeout": 1}
    assert workers.start(PAIR, **launch).wait() == 70
    for _ in range(2):
        worker = workers.start(PAIR, **launch)
        wait_reason(workers, "Retry(outage=)")
        assert worker.stop() == 0
        assert " was skipped" not in worker.log()
