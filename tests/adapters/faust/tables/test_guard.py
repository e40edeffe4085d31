"""The table guard reports a key that is written from two partitions."""

import faust
import pytest

from faust_ext.adapters.faust.tables.guard import TableGuard
from faust_ext.errors import TableMisuse
from tests.adapters.faust.tables.rig import HEAD, stored

UNGROUPED = (
    HEAD
    + """
lines = app.topic(TOPIC)
counts = app.Table("counts", default=int)
everywhere = app.GlobalTable("everywhere", partitions=3)
placed = app.Table("placed", partitions=3, use_partitioner=True)

@ext.agent(lines, concurrency=100)
async def count(stream):
    async for word in stream.flat_map(str.split):
        everywhere[word] = placed[word] = 1
        counts[word] += 1

@app.timer(0.1)
async def report():
    health = ext.health()
    note("health", status=health.status, reasons=" ".join(health.reasons))
"""
)
LINES = [(None, "Hello this is Kafka", 0), (None, "Kafka is great!", 2)]


def test_without_group_by_one_worker_logs_once_and_degrades(kafka, workers):
    topic = kafka.create_topic(partitions=3)
    kafka.produce(topic, LINES[:1])
    worker = workers.start(UNGROUPED, topic=topic)
    workers.wait_committed(topic)
    kafka.produce(topic, LINES[1:])
    workers.wait_committed(topic)
    workers.wait_events("health", status="degraded")
    (line,) = [line for line in worker.log().splitlines() if "was written from" in line]
    assert "'counts'" in line
    assert "partitions 0 and 2" in line
    assert "group_by(" in line
    assert stored(workers, "counts")["is"] == 2
    reasons = workers.events("health", status="degraded")[-1]["reasons"]
    assert "'counts'" in reasons
    assert "Kafka" not in reasons


def test_a_setting_makes_the_write_fail(kafka, workers):
    topic = kafka.create_topic(partitions=3)
    kafka.produce(topic, LINES[:1])
    worker = workers.start(UNGROUPED, topic=topic, settings={"ext_table_guard": "raise"})
    workers.wait_committed(topic)
    kafka.produce(topic, LINES[1:])
    worker.wait_log("TableMisuse")
    assert worker.stop() == 0
    assert workers.committed(topic).get(2, 0) == 0
    assert stored(workers, "counts") == {"Hello": 1, "this": 1, "is": 1, "Kafka": 1}


def test_it_forgets_cold_keys_but_not_busy_ones():
    table = faust.App("unit").Table("t")
    guard = TableGuard("raise", {})
    guard.check(table, b"cold", 0)
    for number in range(150_000):
        guard.check(table, b"%d" % number, 0)
        if number % 40_000 == 0:
            guard.check(table, b"busy", 0)
    guard.check(table, b"cold", 1)
    with pytest.raises(TableMisuse, match="partitions 0 and 1"):
        guard.check(table, b"busy", 1)
