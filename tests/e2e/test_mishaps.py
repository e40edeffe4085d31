"""Things going wrong around an agent must neither lose records nor hold others up in silence."""

import pytest

from faust_ext.core.offsets.checkpoint import make_commit, reader_id
from faust_ext.core.offsets.progress import Progress
from tests.e2e.apps import HEAD, STICKY, numbered, offsets_run, wait_reason, wait_report
from tests.support.promises import check_lane_order, check_nothing_lost


def test_a_stuck_key_spills_while_another_partition_keeps_every_copy_busy(kafka, workers):
    app = (
        HEAD
        + """
@ext.agent(topic, concurrency=5)
async def work(stream):
    async for key, value in stream.items():
        assert key != b"stuck"
        await asyncio.sleep(0.05 if key is None else 0)
        if key:
            note("healthy")
"""
    )
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [("stuck" if n % 10 else f"key{n}", {}, 0) for n in range(1000)])
    kafka.produce(topic, [(None, {}, 1)] * 30_000)
    workers.start(app, topic=topic, settings={"ext_max_buffered_records": 200})
    workers.wait_events("healthy", 100)
    assert workers.committed(topic).get(1, 0) < 20_000


def test_a_stuck_partition_does_not_hold_up_a_plain_agent_on_it(kafka, workers):
    plain = """
@app.agent(topic)
async def plain(stream):
    async for value in stream:
        note("plain")
"""
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(1000, keys=5, stuck=[0]))
    options = {"OPTIONS": "dict(ordering='partition')"}
    settings = {"ext_max_buffered_records": 200}
    workers.start(STICKY + plain, topic=topic, env=options, settings=settings)
    workers.wait_events("plain", 1000)
    assert workers.committed(topic).get(0, 0) == 0


def test_health_recovers_after_a_spill_that_was_refused(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(2000, keys=1, stuck=[0]))
    settings = {"ext_max_buffered_records": 1000, "ext_max_spill_bytes": 0}
    workers.start(STICKY, topic=topic, settings=settings)
    wait_reason(workers, "ext_max_spill_bytes=0")
    workers.set_flag("go")
    workers.wait_committed(topic)
    wait_report(workers, lambda report: report["status"] == "ok", "good health")


def test_a_sensor_that_raises_and_a_body_that_changes_its_key_stop_nothing(broker, workers):
    app = (
        HEAD
        + """
class Account(faust.Record):
    bank: str

class Payment(faust.Record):
    account: Account

class Broken(faust.Sensor):
    def on_stream_event_in(self, tp, offset, stream, event):
        raise OSError("statsd is away")

app.sensors.add(Broken())

@ext.agent(app.topic(TOPIC, value_type=Payment), key=lambda payment: payment.account)
async def work(stream):
    async for payment in stream:
        with handling():
            payment.account.bank = "changed"
"""
    )
    topic = broker.create_topic()
    records = broker.produce(topic, [("k", {"account": {"bank": "x"}})] * 10)
    worker = workers.start(app, topic=topic)
    workers.wait_committed(topic)
    check_lane_order(records, workers.events())
    assert worker.log().count("OSError: statsd is away") == 1


def test_a_record_that_decodes_only_on_retry_is_followed_by_its_lane_again(broker, workers):
    app = (
        HEAD
        + """
from faust.serializers import codecs

class Flaky(codecs.Codec):
    def _loads(self, data):
        value = json.loads(data)
        if value["stuck"] and not flag("go"):
            raise ConnectionError("the schema registry is away")
        return value

codecs.register("flaky", Flaky())

@ext.agent(app.topic(TOPIC, value_serializer="flaky"), key=lambda value: value["n"] % 2,
           retry=Retry(attempts=10_000, initial=0.05, maximum=0.05), on_failure="skip")
async def work(stream):
    async for value in stream:
        with handling():
            pass
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, numbered(8, keys=8, stuck=[3]))
    workers.start(app, topic=topic)
    workers.wait_events("done", 7)
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert [event["offset"] for event in workers.events("done")][7:] == [3, 5, 7]


@pytest.mark.parametrize("cython", ["", "1"], ids=["cython", "no cython"])
def test_suspending_flow_control_drops_no_record_of_a_plain_agent(broker, workers, cython):
    app = (
        HEAD
        + """
pauses = [10]

@app.agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            if value["n"] in pauses:
                pauses.clear()
                app.flow_control.suspend()
                app.loop.call_later(0.5, app.flow_control.resume)
"""
    )
    topic = broker.create_topic()
    records = broker.produce(topic, numbered(100, keys=2))
    workers.start(app, topic=topic, env={"NO_CYTHON": cython})
    workers.wait_committed(topic)
    check_nothing_lost(records, workers.events())


def test_a_seek_runs_everything_from_there_and_a_stopped_agent_surrenders(broker, workers):
    app = (
        STICKY
        + """
@app.task
async def meddle():
    await until_flag("seek")
    await app.consumer.seek(faust.types.TP(TOPIC, 0), 6)
    await until_flag("restart")
    await work.restart()
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, numbered(10, keys=2))
    worker = workers.start(app, topic=topic)
    workers.wait_committed(topic)
    workers.set_flag("seek")
    workers.wait_events("done", 14)
    workers.set_flag("restart")
    assert worker.wait() == 70
    assert offsets_run(workers, worker) == sorted([*range(10), *range(6, 10)])


def test_a_checkpoint_that_reaches_past_the_log_is_ignored(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(10, keys=2))
    too_far = {reader_id("app_under_test.work"): Progress(2, 50, [2, 3])}
    commit = make_commit(lambda by_key: too_far, 4096)
    kafka.set_offsets(workers.group, topic, {0: (commit.offset, commit.metadata)})
    worker = workers.start(STICKY, topic=topic)
    workers.wait_committed(topic)
    assert offsets_run(workers, worker) == list(range(2, 10))
    assert "past the end of the log" in worker.log()


def test_a_group_that_starts_at_the_end_misses_nothing_sent_while_it_restarts(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(3, keys=2))
    settings = {"consumer_auto_offset_reset": "latest"}
    first = workers.start(STICKY, topic=topic, settings=settings)
    workers.wait_committed(topic)
    assert first.stop() == 0
    kafka.produce(topic, numbered(4, keys=2))
    second = workers.start(STICKY, topic=topic, settings=settings)
    workers.wait_committed(topic)
    assert (offsets_run(workers, first), offsets_run(workers, second)) == ([], [3, 4, 5, 6])


@pytest.mark.parametrize("cython", ["", "1"], ids=["cython", "no cython"])
def test_records_that_an_abandoned_take_discards_are_given_out_again(broker, workers, cython):
    app = (
        HEAD
        + """
@app.agent(topic)
async def work(stream):
    try:
        async for values in stream.take(7, within=0.2):
            note("batch", numbers=[value["n"] for value in values])
            assert all(value["n"] != 15 for value in values)
    finally:
        await asyncio.sleep(0.5)
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, numbered(60, keys=2))
    workers.start(app, topic=topic, env={"NO_CYTHON": cython})
    workers.wait_committed(topic)
    assert {n for batch in workers.events("batch") for n in batch["numbers"]} == set(range(60))


def test_compressed_batches_are_resumed_in_their_middle(kafka, workers):
    topic = kafka.create_topic(config={"compression.type": "gzip"})
    kafka.produce(topic, numbered(500, keys=5))
    kafka.set_offsets(workers.group, topic, {0: 123})
    worker = workers.start(STICKY, topic=topic, settings={"ext_max_buffered_records": 50})
    workers.wait_committed(topic)
    assert offsets_run(workers, worker) == list(range(123, 500))
