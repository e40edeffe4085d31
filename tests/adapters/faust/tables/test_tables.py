"""Tables under many keys at once, through rebalances, and as their windows expire."""

import json

import pytest

from tests.adapters.faust.tables.rig import HEAD, changelog, stored

TABLES = (
    HEAD
    + """
totals = app.Table("totals", default=int)
latest = app.GlobalTable("latest", partitions=4, recovery_buffer_size=1)
windows = app.Table("windows", default=int).tumbling(10**9, expires=10**9, key_index=True)

@ext.agent(app.topic(TOPIC, key_type=str), concurrency=50)
async def add(stream):
    async for key, amount in stream.items():
        before = totals[key]
        await asyncio.sleep(0.01)
        totals[key] = latest[key] = before + amount
        windows[key] += amount
        note("total", key=key, total=totals[key], window=windows[key].value())

@app.timer(0.2)
async def look():
    if not app.rebalancing:
        standbys = [tp.partition for tp in app.assignor.assigned_standbys() if "totals" in tp.topic]
        note("global", sum=sum(latest.values()), standbys=bool(standbys))
"""
)


@pytest.mark.parametrize("store", ["memory://", "rocksdb://"])
def test_state_follows_partitions_that_stay_leave_and_come_back(kafka, workers, store):
    topic = kafka.create_topic(partitions=4)
    options = {"topic": topic, "settings": {"store": store, "broker_session_timeout": 30}}
    keys = [f"key{n}" for n in range(20)]

    def send_round():
        kafka.produce(topic, [(key, 1) for _ in range(50) for key in keys])

    first = workers.start(TABLES, **options)
    send_round()
    workers.wait_events("total", timeout=120)
    second = workers.start(TABLES, **options)
    second.wait_log("Joined group", 120)
    send_round()
    for worker in (first, second):
        workers.wait_events("global", pid=worker.pid, sum=2000, standbys=True, timeout=120)
    send_round()
    workers.wait_events("total", pid=second.pid, total=101)
    assert second.stop() == 0
    send_round()
    workers.wait_committed(topic, timeout=120)
    for key in keys:
        seen = [(event["total"], event["window"]) for event in workers.events("total", key=key)]
        assert seen == [(n, n) for n in range(1, 201)]
    assert stored(workers, "totals") == stored(workers, "latest") == dict.fromkeys(keys, 200)


def test_a_record_that_outlasts_its_rebalance_cannot_overwrite_newer_state(kafka, workers):
    app = (
        HEAD
        + """
totals = app.Table("totals", default=int)

@ext.agent(app.topic(TOPIC, key_type=str))
async def add(stream):
    async for key, amount in stream.items():
        before = totals[key]
        stubborn = not flag("quick")
        note("read", key=key)
        while stubborn and not flag("wake"):
            try:
                await until_flag("wake")
            except asyncio.CancelledError:
                note("cancelled")
        try:
            totals[key] = before + amount
        finally:
            note("wrote", key=key, late=stubborn)
"""
    )
    topic = kafka.create_topic(partitions=2)
    options = {"topic": topic, "settings": {"ext_drain_timeout": 0.2, "broker_session_timeout": 30}}
    kafka.produce(topic, [(key, 1, n) for n, key in enumerate("ab") for _ in range(3)])
    workers.start(app, **options)
    workers.wait_events("read", 2, timeout=120)
    workers.set_flag("quick")
    second = workers.start(app, **options)
    moved = workers.wait_events("wrote", 3, pid=second.pid, timeout=120)[0]["key"]
    workers.wait_committed(topic, {"ab".index(moved): 3})
    workers.set_flag("wake")
    workers.wait_events("wrote", 2, late=True)
    workers.wait_committed(topic)
    assert stored(workers, "totals")[moved] == 3
    assert stored(workers, "totals")["b" if moved == "a" else "a"] >= 3


def test_a_window_does_not_expire_while_a_lagging_key_needs_it(kafka, workers):
    app = (
        HEAD
        + """
def closed(key, value):
    note("closed", key=key[0], value=value)

counts = app.Table("counts", default=int, on_window_close=closed).tumbling(1, expires=1)
clock = app.Table("clock", default=int, on_window_close=closed).tumbling(1, expires=2)

@ext.agent(app.topic(TOPIC, key_type=str))
async def count(stream):
    async for key, value in stream.items():
        if value == "late":
            await until_flag("go")
        counts[key] += 1
        note("count", count=counts[key].value())

@ext.agent(app.topic(TOPIC))
async def tick(stream):
    async for value in stream:
        clock["clock"] += 1

@app.task
async def feed():
    await until_flag("ready")
    now = time.time() + 2
    for value in ("early", "late"):
        await app.topic(TOPIC).send(key="slow", value=value, timestamp=now)
"""
    )
    topic = kafka.create_topic()
    workers.start(app, topic=topic, settings={"table_cleanup_interval": 0.2}).wait_ready(120)
    workers.set_flag("ready")
    workers.wait_events("closed", key="clock")
    assert not workers.events("closed", key="slow")
    workers.set_flag("go")
    assert workers.wait_events("closed", key="slow")[0]["value"] == 2
    assert [event["count"] for event in workers.events("count")] == [1, 2]
    assert json.loads(kafka.read(changelog(workers, "counts"))[-1].value) == 2
