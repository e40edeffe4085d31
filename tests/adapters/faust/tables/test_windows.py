"""Every key's window closes, once, with all of its records in it."""

import json
from collections import Counter

import pytest
from confluent_kafka import Producer

from tests.adapters.faust.tables.rig import HEAD, QUICK, changelog, closings, long_ago, produce_at
from tests.e2e.apps import REPORT, wait_reason

KEYS = [f"key{n}" for n in range(40)]

CLOSING = (
    HEAD
    + """
def noting(table):
    def closed(key, value):
        note("closed", table=table, key=key[0], start=key[1][0], value=value)
    return closed

def windowed(name, closed=None):
    return app.Table(name, default=int, partitions=4, on_window_close=closed or noting(name))
"""
)


def test_every_key_closes_whatever_its_partition_and_its_callback_do(kafka, workers):
    app = (
        CLOSING
        + REPORT
        + """
async def awkward(key, value):
    if key[0] == "key1" and not flag("mended"):
        raise ConnectionError
    if key[0] == "key2":
        note("awaiting")
        await until_flag("written")
    noting("awkward")(key, value)

tables = [
    windowed("tumbling").tumbling(10, expires=10),
    windowed("hopping").hopping(10, 5, expires=10),
    windowed("awkward", awkward).tumbling(10, expires=10),
]

@ext.agent(app.topic(TOPIC, key_type=str))
async def count(stream):
    async for key, _ in stream.items():
        for table in tables:
            table[key] += 1
"""
    )
    topic, start = kafka.create_topic(partitions=4), long_ago()
    produce_at(kafka, topic, [(key, 1, start + 1) for key in KEYS])
    worker = workers.start(app, topic=topic, settings=QUICK)
    workers.wait_events("closed", 40, table="tumbling")
    workers.wait_events("closed", 80, table="hopping")
    assert closings(workers, "hopping") == [
        (key, at, 1) for key in sorted(KEYS) for at in (start - 5, start)
    ]

    workers.wait_events("awaiting")
    produce_at(kafka, topic, [("key2", 1, start + 2), ("late2", 1, start + 3)])
    workers.wait_committed(topic)
    workers.set_flag("written")
    wait_reason(workers, "on_window_close of the table 'awkward' raised ConnectionError")
    workers.wait_events("closed", 41, table="awkward")
    workers.set_flag("mended")
    workers.wait_events("closed", table="awkward", key="key1", value=1)
    workers.wait_events("closed", table="tumbling", key="late2")
    assert closings(workers, "tumbling") == [(key, start, 1) for key in sorted([*KEYS, "late2"])]
    assert closings(workers, "awkward", key="key2") == [("key2", start, 1), ("key2", start, 2)]
    assert worker.stop() == 0


@pytest.mark.parametrize("store", ["memory://", "rocksdb://"])
def test_recovered_windows_close_once_and_after_their_backlog(kafka, workers, tmp_path, store):
    app = (
        CLOSING
        + """
counts = windowed("counts").tumbling(10, expires=10)
seen = app.SetTable("seen", partitions=4, on_window_close=lambda key, members:
    noting("seen")(key, len(members))).tumbling(10, expires=10)

@ext.agent(app.topic(TOPIC, key_type=str))
async def count(stream):
    async for key, n in stream.items():
        await asyncio.sleep(0.5)  # time enough to close it too early
        counts[key] += 1
        seen[key].add(n)
"""
    )
    topic, start = kafka.create_topic(partitions=4), long_ago()
    options = {"topic": topic, "datadir": tmp_path / "data"}
    settings = QUICK | {"store": store}
    produce_at(kafka, topic, [(key, 1, start + 1) for key in KEYS])
    first = workers.start(app, settings=settings | {"table_cleanup_interval": 999}, **options)
    workers.wait_committed(topic)
    assert first.stop() == 0

    produce_at(kafka, topic, [("key0", 2, start + 2)])
    second = workers.start(app, settings=settings, **options)
    workers.wait_events("closed", 80)
    logs = [changelog(workers, table) for table in ("counts", "seen")]
    # Each partition's changelog also gets a record that says how far its windows are closed.
    workers.wait_until(lambda: all(len(kafka.read(log)) >= 41 + 4 for log in logs))
    assert second.stop() == 0

    produce_at(kafka, topic, [(f"last{n}", 1, start + 11) for n in range(4)])
    workers.start(app, settings=settings, topic=topic)  # on another host
    workers.wait_events("closed", 8, start=start + 10)
    whole = [(key, start, 1 + (key == "key0")) for key in sorted(KEYS)]
    assert closings(workers, "counts", start=start) == whole
    assert closings(workers, "seen", start=start) == whole


def test_windows_that_stock_faust_closed_do_not_close_again(kafka, workers):
    app = (
        CLOSING
        + """
counts = windowed("counts").tumbling(10, expires=10)

@ext.agent(app.topic(TOPIC))
async def idle(stream):
    async for _ in stream:
        pass
"""
    )
    topic, start = kafka.create_topic(partitions=4), long_ago()
    log = kafka.create_topic(name=changelog(workers, "counts"), partitions=4)
    producer = Producer({"bootstrap.servers": kafka.address})
    for at in (start, start + 100):
        key = json.dumps(["key", [at, at + 9.9]])
        producer.produce(log, "7", key, partition=0, timestamp=int(at * 1000))
    assert producer.flush(30) == 0
    workers.start(app, topic=topic, settings=QUICK)
    workers.wait_events("closed", start=start + 100)
    assert closings(workers, "counts") == [("key", start + 100, 7)]


def test_a_table_that_start_up_cannot_see_waits_for_a_lagging_key(kafka, workers):
    app = (
        CLOSING
        + """
class Service:
    def __init__(self, name):
        self.table = windowed(name).tumbling(10, expires=10)

    def add(self, key):
        self.table[key] += 1

written, read, declared, clock = map(Service, ["written", "read", "declared", "clock"])
topic = app.topic(TOPIC, key_type=str)

@ext.agent(topic, tables=[declared.table])
async def lag(stream):
    async for key, value in stream.items():
        if value == "late":
            await until_flag("go")
            read.add(key), declared.add(key)
        written.add(key)
        app.tables["read"].get((key, (0, 1)))

@ext.agent(topic)
async def prompt(stream):
    async for key, value in stream.items():
        if value == "early":
            await asyncio.sleep(0.1)  # after the other agent's first use
            read.add(key), declared.add(key)
        clock.add(key + value)

@app.timer(0.2)
async def tick():
    if flag("tick"):
        note("tick")
"""
    )
    topic, start = kafka.create_topic(partitions=4), long_ago()
    produce_at(kafka, topic, [("key0", value, start + 1) for value in ("early", "late")])
    workers.start(app, topic=topic, settings=QUICK)
    workers.wait_events("closed", table="clock")
    workers.set_flag("tick")
    workers.wait_events("tick", 3)
    assert not workers.events("closed", key="key0")
    workers.set_flag("go")
    closed = workers.wait_events("closed", 3, key="key0")
    assert Counter(event["value"] for event in closed) == {2: 3}


def test_a_declared_table_gets_the_partitions_of_the_repartition_topic(kafka, workers):
    app = (
        HEAD
        + """
app.Table("counts", default=int)

@ext.agent(app.topic(TOPIC), tables=[app.tables["counts"]])
async def count(stream):
    async for word in stream.group_by(str, name="word", partitions=3):
        app.tables["counts"][word] += 1
        note("counted")
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", "word")])
    workers.start(app, topic=topic, settings=QUICK)
    workers.wait_events("counted")
    assert kafka.partitions(changelog(workers, "counts")) == [0, 1, 2]
