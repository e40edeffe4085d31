"""A partition with records to do and no movement is named, and one that is only slow is not."""

import os
import signal

from tests.consumer.kafka_rig import (
    produce_raw,
    raw_batch,
    reasons_given,
    reports_for,
    wait_reasons,
    wait_well,
)
from tests.e2e.apps import HEAD, PARKING, REPORT, numbered
from tests.support.client import KafkaClient
from tests.support.kafka import ApacheKafka
from tests.support.workers import Workers

STUCK = (
    HEAD
    + REPORT
    + """
from faust.types import TP
from faust_ext.worker.scope import current_scope

@ext.agent(app.topic(TOPIC + "-retry"), retry=Retry(initial=999, maximum=999))
async def retries(stream):
    async for value in stream:
        raise OSError

@ext.agent(app.topic(TOPIC + "-paused"))
async def pauses(stream):
    async for value in stream:
        app.consumer.pause_partitions([TP(TOPIC + "-paused", 0)])
        note("paused")

@app.agent(app.topic(TOPIC + "-noack"))
async def never_acks(stream):
    async for event in stream.noack().events():
        pass

@app.agent(app.topic(TOPIC + "-untaken"))
async def never_iterates(stream):
    await until_flag("never")

@ext.agent(app.topic(TOPIC + "-output"))
async def never_delivers(stream):
    async for value in stream:
        current_scope.get().completion.hold()  # as a sink does

@app.task
async def hang_commits():
    await until_flag("hang")
    await app.consumer.committer._lock.acquire()

@ext.agent(topic)
async def healthy(stream):
    async for value in stream:
        pass

@app.timer(0.1)
async def tick():
    await topic.send(value=1)
"""
)


def test_health_says_where_each_partition_is_stuck_while_others_move(kafka, workers):
    topic = kafka.create_topic()
    for name, count in {"retry": 30, "paused": 1, "noack": 1, "untaken": 1, "output": 1}.items():
        kafka.create_topic(name=f"{topic}-{name}", partitions=count)
        kafka.produce(f"{topic}-{name}", [("secret", "secret", n) for n in range(count)])
    settings = {"ext_slow_record_timeout": 2, "ext_stall_keys": 99, "topic_partitions": 1}
    workers.start(STUCK, topic=topic, settings=settings)
    workers.wait_events("paused")
    wait_reasons(workers, "to retry one")
    kafka.produce(f"{topic}-paused", [("secret", "secret")])
    causes = {
        "output": "is waiting for its output",
        "retry": "and 29 other partitions",
        "paused": "the app has paused it",
        "noack": "a plain agent has not acknowledged",
        "untaken": "not been taken by a plain agent",
    }
    reasons = wait_reasons(workers, *causes.values())
    for name, words in causes.items():
        (reason,) = [each for each in reasons if f"nothing has moved on {topic}-{name}[" in each]
        assert words in reason
    assert not any("secret" in reason or f"{topic}[" in reason for reason in reasons)
    workers.set_flag("hang")
    wait_reasons(workers, f"{topic}[0]", "done but not committed")


def test_health_says_that_parked_keys_have_stopped_fetching(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(40, keys=40, stuck=range(10)))
    no_disk = {"ext_max_buffered_records": 10, "ext_max_spill_bytes": 0}
    workers.start(PARKING, topic=topic, settings=no_disk)
    wait_reasons(workers, "10 parked keys", "fetching has stopped because the buffer is full")
    assert not workers.events("done")


SLOW = (
    HEAD
    + REPORT
    + """
@ext.agent(app.topic(TOPIC + "-idle"))
async def idle(stream):
    async for value in stream:
        pass

@ext.agent(app.topic(TOPIC + "-few"))
async def fills(stream):
    async for values in stream.take(100, within=999):
        pass

@ext.agent(app.channel())
async def fills_in_memory(stream):
    async for values in stream.take(100, within=999):
        pass

@ext.agent(app.topic(TOPIC + "-few"))
async def feeds_it(stream):
    async for value in stream:
        await fills_in_memory.send(value=value)

@app.agent(app.topic(TOPIC + "-few"))
async def plain_fills(stream):
    async for values in stream.take(100, within=999):
        pass

@ext.agent(topic, concurrency=1)
async def slow(stream):
    async for value in stream:
        await asyncio.sleep(0.2)

# It finishes each partition's oldest record while the others have that in their queues.
@ext.agent(topic, ordering="partition")
async def abreast(stream):
    async for value in stream:
        await asyncio.sleep(1)

@app.agent(topic)
async def plain_slow(stream):
    async for value in stream:
        await asyncio.sleep(0.2)
"""
)


def test_idle_filling_and_slow_partitions_raise_no_alarm(kafka, workers):
    topic = kafka.create_topic(partitions=4, config={"retention.ms": -1})
    old = raw_batch([(b"%d" % n, b"1", ()) for n in range(100)], timestamp=1000)
    produce_raw(kafka, topic, [old], partitions=range(4))
    kafka.create_topic(name=f"{topic}-idle", partitions=4)
    kafka.produce(kafka.create_topic(name=f"{topic}-few", partitions=4), numbered(3, keys=3))
    settings = {"ext_slow_record_timeout": 3, "ext_max_buffered_records": 400}
    workers.start(SLOW, topic=topic, settings=settings)
    reports_for(workers, 8)
    assert not reasons_given(workers)


def test_health_names_a_silent_broker(needs_kafka, tmp_path):
    with (
        ApacheKafka() as server,
        KafkaClient(server.address) as kafka,
        Workers(kafka, tmp_path) as workers,
    ):
        topic = kafka.create_topic()
        settings = {"ext_slow_record_timeout": 2, "broker_session_timeout": 60}
        workers.start(PARKING, topic=topic, settings=settings)
        wait_well(workers)
        os.kill(server.pid, signal.SIGSTOP)
        wait_reasons(workers, f"{topic}[0]", "Kafka has not answered a fetch")
        os.kill(server.pid, signal.SIGCONT)
        wait_well(workers)


REJOINING = (
    HEAD
    + REPORT
    + """
@ext.agent(topic)
async def hangs(stream):
    async for value in stream:
        await until_flag("never")

@app.timer(0.5)
async def rejoin():
    if ext.health().ready:
        app.consumer.group.rejoin()
"""
)


def test_rebalances_that_keep_coming_hide_no_standstill(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", 1)])
    settings = {"ext_slow_record_timeout": 4, "ext_drain_timeout": 0, "stream_recovery_delay": 0.7}
    workers.start(REJOINING, topic=topic, settings=settings | {"ext_rebalance": "eager"})
    wait_reasons(workers, f"nothing has moved on {topic}[0]")
    assert workers.events("report")[-1]["rebalances"] > 1
