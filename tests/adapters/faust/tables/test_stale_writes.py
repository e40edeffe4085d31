"""An old value never lands on top of a table's newer one."""

import signal
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faust_ext.adapters.faust.tables.stale_changelog import StaleChangelogFilter
from tests.adapters.faust.tables.rig import HEAD, stored

QUICK = {"stream_recovery_delay": 0}


@pytest.mark.parametrize(
    "table",
    [
        "Table('totals', default=int, partitions=4, recovery_buffer_size=1)",
        "GlobalTable('totals', default=int, partitions=4, recovery_buffer_size=1)",
        "GlobalTable('totals', default=int, partitions=4, use_partitioner=True)",
    ],
    ids=["unbuffered", "global", "own partitioner"],
)
def test_a_changelog_that_is_read_back_undoes_no_write(kafka, workers, table):
    app = (
        HEAD
        + f"""
totals = app.{table}

@ext.agent(app.topic(TOPIC, key_type=str))
async def add(stream):
    async for key, amount in stream.items():
        totals[key] += amount
        await asyncio.sleep(0.005)
"""
    )
    topic = kafka.create_topic(partitions=4)
    keys = [f"k{n}" for n in range(10)]
    kafka.produce(topic, [(key, 1) for _ in range(200) for key in keys])
    workers.start(app, topic=topic, settings=QUICK)
    workers.wait_committed(topic)
    assert stored(workers, "totals") == dict.fromkeys(keys, 200)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["write", "store", "answer", "foreign", "fetch"]), max_size=30))
def test_any_interleaving_keeps_our_write_until_a_later_one_and_ends_on_the_last(steps):
    log, unsent, unanswered = [], [], []
    held = SimpleNamespace(value=None, ours=None, fetched=0)

    def apply(events):
        for event in events:
            assert held.ours is None or event.message.offset >= log.index(held.ours)
            held.value = event.value

    table = SimpleNamespace(apply_changelog_batch=apply)
    stale_filter = StaleChangelogFilter(table)
    for number, step in enumerate([*steps, *["store", "fetch", "answer"] * len(steps)]):
        if step == "write":
            held.value = held.ours = number
            unsent.append(number)
            stale_filter.sent(0, b"key")
        elif step == "foreign":
            log.append(number)
        elif step == "store" and unsent:
            unanswered.append(len(log))
            log.append(unsent.pop(0))
        elif step == "answer" and unanswered:
            stale_filter.written(0, b"key", unanswered.pop(0))
        elif step == "fetch" and held.fetched < len(log):
            message = SimpleNamespace(partition=0, key=b"key", offset=held.fetched)
            table.apply_changelog_batch([SimpleNamespace(message=message, value=log[held.fetched])])
            held.fetched += 1
    assert held.value == (log[-1] if log else None)
    assert not stale_filter._newest


def test_a_worker_frozen_between_read_and_write_does_not_write(kafka, workers):
    app = (
        HEAD
        + """
import contextlib, signal
totals = app.Table("totals", default=int, partitions=1)

@ext.agent(app.topic(TOPIC, key_type=str))
async def add(stream):
    async for key, amount in stream.items():
        before = totals[key]
        if not flag("go"):
            note("freezing")
            os.kill(os.getpid(), signal.SIGSTOP)
        with contextlib.suppress(Exception):
            totals[key] = before + amount
        note("went on")
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, [("account", 1)] * 10)
    frozen = workers.start(app, topic=topic, settings=QUICK)
    workers.wait_events("freezing")
    workers.wait_members(0)
    workers.set_flag("go")
    workers.start(app, topic=topic, settings=QUICK)
    workers.wait_committed(topic)
    frozen.signal(signal.SIGCONT)
    workers.wait_events("went on", pid=frozen.pid)
    frozen.stop()
    assert stored(workers, "totals") == {"account": 10}


def test_the_manuals_exact_total_survives_a_kill_before_the_changelog_has_it(kafka, workers):
    """RocksDB then holds a write that the changelog lacks."""
    app = (
        HEAD
        + """
totals = app.Table("totals", default=lambda: [0, -1], partitions=1)

@ext.agent(app.topic(TOPIC, key_type=str))
async def add(stream):
    async for account, payment in stream.items():
        total, newest = totals[account]
        if payment["number"] > newest:
            total, newest = total + payment["amount"], payment["number"]
        totals[account] = [total, newest]
        if newest == 1 and not flag("restarted"):
            os.kill(os.getpid(), 9)
"""
    )
    topic = kafka.create_topic()
    rocks = QUICK | {"store": "rocksdb://"}
    kafka.produce(topic, [("account", {"number": 0, "amount": 5})])
    killed = workers.start(app, topic=topic, settings=rocks)
    workers.wait_committed(topic)
    kafka.produce(topic, [("account", {"number": 1, "amount": 100})])
    assert killed.wait() == -9
    workers.set_flag("restarted")
    workers.start(app, topic=topic, settings=rocks, datadir=killed.datadir)
    workers.wait_committed(topic)
    assert stored(workers, "totals") == {"account": [105, 1]}
