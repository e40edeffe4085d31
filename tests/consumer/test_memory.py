"""Compression does not carry memory past the buffer's limit."""

import random
import sys
from itertools import pairwise

import pytest

from tests.adapters.faust.tables.rig import changelog
from tests.consumer.kafka_rig import produce_raw, raw_batch
from tests.e2e.apps import HEAD, numbered

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peak memory comes from /proc")

MIB = 1024 * 1024
LIMIT = 16 * MIB
#: For the interpreter's own growth, and what the allocator keeps.
SLACK = 16 * MIB

MEASURED = (
    HEAD
    + """
import psutil

def note_memory(event):
    peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
    note(event, now=psutil.Process().memory_info().rss, peak=peak)

@app.on_partitions_assigned.connect
async def measure(*args, **kwargs):
    note_memory("idle")
"""
)

SLOW_BODY = """
@ext.agent(app.topic(TOPIC, value_serializer="raw"), concurrency=4)
async def work(stream):
    async for value in stream:
        await asyncio.sleep(0.01)
        note_memory("done")
"""

SLOW_RECOVERY = """
async def slowly(event):
    await asyncio.sleep(0.002)
    note_memory("done")

app.Table("table", partitions=4, value_type=bytes, on_changelog_event=slowly)
"""


def batch_of(count, *, zipped=True):
    value = b"x" * 100_000 if zipped else random.randbytes(100_000)
    return raw_batch([(b"%d" % (n % 4), value, ()) for n in range(count)], zipped=zipped)


def growth(workers, records):
    return workers.wait_events("done", records)[-1]["peak"] - workers.events("idle")[0]["now"]


@pytest.mark.parametrize(
    ("partitions", "per_batch", "batches", "zipped"),
    [(1, 100, 30, True), (40, 50, 2, True), (100, 1, 10, False)],
    ids=["one partition", "many partitions", "many partitions, uncompressed"],
)
def test_memory_stays_within_the_limit_and_one_batch(
    kafka, workers, partitions, per_batch, batches, zipped
):
    topic = kafka.create_topic(partitions=partitions)
    batch = batch_of(per_batch, zipped=zipped)
    produce_raw(kafka, topic, [batch] * batches, range(partitions))
    workers.start(MEASURED + SLOW_BODY, topic=topic, settings={"ext_max_buffered_bytes": LIMIT})
    unread = partitions * len(batch)  # Kafka sends no less than a batch
    assert growth(workers, 800) < LIMIT + per_batch * 100_000 + unread + SLACK


def test_a_changelog_is_recovered_within_the_limit(kafka, workers):
    topic = kafka.create_topic(partitions=4)
    log = kafka.create_topic(name=changelog(workers, "table"), partitions=4)
    produce_raw(kafka, log, [batch_of(50)] * 8, range(4))
    app = MEASURED + SLOW_BODY + SLOW_RECOVERY
    workers.start(app, topic=topic, settings={"ext_max_buffered_bytes": LIMIT})
    assert growth(workers, 1600) < LIMIT + 50 * 100_000 + SLACK


def test_one_fetch_hands_over_at_most_broker_max_poll_records(embedded, workers):
    app = (
        HEAD
        + """
# Otherwise the first record waits for a commit, while several fetches arrive.
@ext.agent(topic, max_crashes=None)
async def work(stream):
    async for value in stream:
        note("got", received=app.monitor.messages_received_total)
"""
    )
    topic = embedded.create_topic(partitions=4)
    embedded.produce(topic, numbered(200, keys=20))
    workers.start(app, topic=topic, settings={"broker_max_poll_records": 3})
    received = [0] + [event["received"] for event in workers.wait_events("got", 200)]
    assert max(after - before for before, after in pairwise(received)) <= 3
