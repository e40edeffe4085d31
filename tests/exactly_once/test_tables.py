"""Tables under exactly-once, on Apache Kafka."""

import json

import pytest

from tests.adapters.faust.tables.rig import changelog, long_ago, produce_at, stored
from tests.exactly_once.rig import HEAD, topics, values, wait_equal, wait_values

STORES = ["memory://", "rocksdb://"]

#: Each record is a statement. One that ends in "fail" raises after it, and is skipped.
STATEMENTS = """
lists = app.Table("lists", default=list, partitions=1)
shared = app.GlobalTable("shared", default=int, partitions=1, recovery_buffer_size=1)

def look():
    assert len(lists) == len([*lists]) == len([*lists.values()])
    return [dict(lists.items()), dict(shared.items())]

@ext.agent(source, retry=Retry(attempts=1), on_failure="skip", key=lambda event: 0)
async def run(stream):
    async for text in stream:
        exec(text)
        if text.endswith("fail"):
            raise ValueError
        await out.send(value=look())

@app.timer(0.02)
async def outside():
    if "never" in shared or [99] in dict(lists.items()).values():
        note("leaked")
"""
SCRIPT = [
    ("lists['a'] = [1]; shared['n'] += 1", [{"a": [1]}, {"n": 1}]),
    ("lists['a'].append(9); lists['a'] = lists['a']; shared['n'] += 5  # fail", None),
    ("lists['b'] = [99]; shared['never'] = 1; del lists['a']  # fail", None),
    ("lists['a'].append(2); lists['a'] = lists['a'][:1] + [2]", [{"a": [1, 2]}, {"n": 1}]),
    ("lists['b'] += [3]; assert lists.pop('a') == [1, 2]", [{"b": [3]}, {"n": 1}]),
    ("lists.clear()  # fail", None),
    ("look(); assert None not in lists and lists[None] == []", [{"b": [3]}, {"n": 1}]),
    ("lists[None] = [1]", None),
    ("lists.update(c=[4]); shared['n'] += 1", [{"b": [3], "c": [4]}, {"n": 2}]),
]


@pytest.mark.parametrize("store", STORES)
def test_an_attempt_sees_its_own_writes_and_a_failed_ones_are_seen_by_none(kafka, workers, store):
    topic, out = topics(kafka, partitions=1)
    options = {"topic": topic, "settings": {"store": store}}
    kafka.produce(topic, [(None, text) for text, _ in SCRIPT])
    first = workers.start(HEAD + STATEMENTS, **options)
    wanted = [seen for _, seen in SCRIPT if seen]
    assert wait_values(workers, out, len(wanted)) == wanted
    assert first.stop() == 0

    workers.start(HEAD + STATEMENTS, datadir=first.datadir, **options)
    kafka.produce(topic, [(None, "del lists['b']; shared['n'] += 1")])
    assert wait_values(workers, out, len(wanted) + 1)[-1] == [{"c": [4]}, {"n": 3}]
    assert not workers.events("leaked")


WINDOWS = """
tries = set()

async def closed(key, value):
    await out.send(key=key[0], value=[key[0], key[1][0], value])
    note("closing", key=key[0])
    if key[0] == "key1" and key not in tries:
        tries.add(key)
        raise ConnectionError("after its send")
    if key[0] == "key3":
        await until_flag("restarted")

counts = app.Table("counts", default=int, partitions=4, on_window_close=closed)
counts = counts.hopping(10, 5, expires=10)

@ext.agent(app.topic(TOPIC, key_type=str), retry=AT_ONCE)
async def count(stream):
    async for key, n in stream.items():
        counts[key] += 1
        if n not in tries:
            tries.add(n)
            raise ValueError("after its write")
"""


@pytest.mark.parametrize("store", STORES)
def test_each_window_is_counted_and_closed_once_through_a_kill(kafka, workers, store):
    (topic, out), start = topics(kafka, partitions=4), long_ago()
    keys = [f"key{n}" for n in range(20)]
    produce_at(kafka, topic, [(key, n, start + 1) for n, key in enumerate(keys * 3)])
    settings = {"store": store, "table_cleanup_interval": 0.2, "broker_session_timeout": 3}
    first = workers.start(HEAD + WINDOWS, topic=topic, settings=settings)
    workers.wait_events("closing", key="key3")
    first.kill()
    workers.set_flag("restarted")

    workers.start(HEAD + WINDOWS, topic=topic, settings=settings, datadir=first.datadir)
    wait_values(workers, out, 40)
    wait_equal(lambda: set(stored(workers, "counts").values()), {None})
    wanted = [[key, at, 3] for key in sorted(keys) for at in (start - 5, start)]
    assert sorted(values(kafka, out)) == wanted
    closings = [each for each in kafka.read(changelog(workers, "counts")) if each.value is None]
    assert [each.headers["faust-ext-closed"] for each in closings] == [b""] * 40


COUNT = """
import os
import faust
from tests.support.app import *
app = make_app(stream_recovery_delay=0, topic_partitions=1)
agent = app.agent if os.environ.get("STOCK") else faust_ext.install(app).agent
counts = app.Table("counts", default=int)

@agent(app.topic(TOPIC))
async def count(stream):
    async for word in stream:
        counts[word] += 1
        if os.environ.get("STOCK"):
            # Stock Faust's transaction can commit this offset and leave the write in its buffer.
            app.producer.buffer.message_sent.clear()
            await app.producer.buffer.message_sent.wait()
"""


@pytest.mark.parametrize("store", STORES)
def test_deploys_from_stock_faust_and_between_the_guarantees_keep_the_counts(kafka, workers, store):
    topic, datadir = kafka.create_topic(), workers.directory / "data"
    deploys = [
        ("stock", "at_least_once"),
        ("", "exactly_once"),
        ("stock", "exactly_once"),
        ("", "exactly_once"),
        ("", "at_least_once"),
    ]
    for number, (stock, guarantee) in enumerate(deploys, 1):
        # So short that commits race with the writes.
        racing = {"broker_commit_interval": 0.001}
        settings = {"store": store, "processing_guarantee": guarantee, **racing}
        options = {"settings": settings, "env": {"STOCK": stock}, "datadir": datadir}
        worker = workers.start(COUNT, topic=topic, **options)
        if stock:
            # After a recovery it fetches before it seeks, and so may count a backlog twice.
            worker.wait_log("Recovery]: Worker ready")
        kafka.produce(topic, [(word, word) for word in "aab"])
        workers.wait_committed(topic)
        wait_equal(lambda: stored(workers, "counts"), {"a": 2 * number, "b": number})
        worker.stop()
        ghost = json.dumps("a"), 1000
        kafka.produce(changelog(workers, "counts"), [ghost], transaction="abort")


SHARED_WITH_A_TIMER = """
tally = app.Table("tally", default=int, partitions=1, use_partitioner=True)
flushed = 0

@ext.agent(source)
async def count(stream):
    async for key in stream:
        seen = tally[key]
        await asyncio.sleep(0.003)
        tally[key] = seen + 1

@app.timer(0.013)
async def flush():
    global flushed
    if not app.tables.recovery.completed.is_set():
        return
    for key, n in list(tally.items()):
        flushed += n
        if key == "deleted":
            del tally[key]
        elif n:
            tally[key] = 0
    if flag("all counted"):
        note("totals", flushed=flushed, left=dict(tally.items()))
"""


@pytest.mark.parametrize("store", STORES)
def test_a_timer_and_the_records_do_not_undo_each_others_writes(kafka, workers, store):
    topic, _ = topics(kafka, partitions=1)
    kafka.produce(topic, [(key, key) for key in ("zeroed", "deleted") * 150])
    workers.start(HEAD + SHARED_WITH_A_TIMER, topic=topic, settings={"store": store})
    workers.wait_committed(topic)
    workers.set_flag("all counted")
    totals = workers.wait_events("totals")[-1]
    assert (totals["flushed"], totals["left"]) == (300, {"zeroed": 0})
    wait_equal(lambda: stored(workers, "tally"), {"zeroed": 0, "deleted": None})


FROM_EVERY_PARTITION = """
shared = app.GlobalTable("shared", default=int, partitions=4, recovery_buffer_size=1)

@ext.agent(source, sink=[out], concurrency=1)
async def count(stream):
    async for _ in stream:
        await asyncio.sleep(0.005)
        shared["total"] += 1
        yield shared["total"]
"""


def test_a_global_key_that_several_partitions_write_is_not_undone_and_is_named(kafka, workers):
    topic, out = topics(kafka, partitions=4)
    worker = workers.start(HEAD + FROM_EVERY_PARTITION, topic=topic).wait_ready()
    for _ in range(20):
        kafka.produce(topic, [(None, n, n % 4) for n in range(12)])
    assert sorted(wait_values(workers, out, 240)) == list(range(1, 241))
    assert "is wrong as soon as it is recovered" in worker.log()
