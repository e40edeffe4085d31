"""Counts words through kills, freezes and joins, and compares the table with a Counter."""

import random
import signal
import time
from collections import Counter

import pytest

from tests.adapters.faust.tables.rig import changelog, repartition, stored, wait_through
from tests.adapters.faust.tables.text import text, totals

APP = """
import random
from tests.support.app import *
app = make_app(
    broker_session_timeout=3,
    ext_transaction_timeout=3,
    stream_recovery_delay=0,
    table_standby_replicas=1,
)
ext = faust_ext.install(app)
counts = app.Table("counts", default=int)

@ext.agent(app.topic(TOPIC), retry=faust_ext.Retry(attempts=10, initial=0.01))
async def count(stream):
    async for word in stream.flat_map(str.split).group_by(str, name="word", partitions=8):
        counts[word] += 1
        if random.random() < 0.001:
            note("raised")
            raise ValueError("after its write")
"""


class Fleet:
    """Two or three workers, and the faults that they can be dealt."""

    def __init__(self, workers, choose, **options):
        self._workers, self._choose, self._options = workers, choose, options
        self._alive = [workers.start(APP, **options) for _ in range(2)]

    def kill(self):
        """Its successor finds its RocksDB files."""
        self._alive.remove(victim := self._choose(self._alive))
        victim.kill()
        self._alive.append(self._workers.start(APP, datadir=victim.datadir, **self._options))

    def freeze(self):
        """It wakes once the group has gone on without it."""
        (victim := self._choose(self._alive)).process.send_signal(signal.SIGSTOP)
        self._workers.wait_members(len(self._alive) - 1, timeout=120)
        victim.process.send_signal(signal.SIGCONT)

    def join(self):
        """The oldest of three makes room."""
        if len(self._alive) == 3 and (code := self._alive.pop(0).stop()):
            raise RuntimeError(f"A worker that was told to stop exited with code {code}.")
        self._alive.append(self._workers.start(APP, **self._options))

    def settle(self):
        self._workers.wait_until(lambda: all("Worker]: Ready" in w.log() for w in self._alive), 120)
        self._workers.wait_members(len(self._alive), timeout=120)


def count_through_faults(workers, *, words, faults, store, guarantee):
    """The counts that are too high and those that are too low, as two Counters."""
    kafka, draw = workers.broker, random.Random(1)
    topic, lines = kafka.create_topic(partitions=4), text(words)
    settings = {"store": store, "processing_guarantee": guarantee}
    fleet = Fleet(workers, draw.choice, topic=topic, settings=settings)

    def written():
        return sum(kafka.end_offsets(changelog(workers, "counts")).values())

    for number, fault in enumerate(faults):
        # Each fault finds work under way, however fast the machine is.
        fleet.settle()
        before = written()
        kafka.produce(topic, [(None, line) for line in lines[number :: len(faults)]])
        workers.wait_until(lambda: written() > before, 120, "counting to go on")  # noqa: B023
        time.sleep(draw.uniform(0, 0.1))  # to any step of a commit
        fault(fleet)
    fleet.settle()
    wait_through(workers, topic, repartition(topic, "word", "count"), timeout=600)
    kafka.wait_for_transactions(changelog(workers, "counts"))
    counted, wanted = Counter(stored(workers, "counts")), totals(lines)
    return counted - wanted, wanted - counted


@pytest.mark.parametrize("store", ["memory://", "rocksdb://"])
def test_counts_are_exact_through_a_kill_a_freeze_and_a_join(kafka, workers, store):
    faults = [Fleet.kill, Fleet.freeze, Fleet.join]
    options = {"words": 45_000, "faults": faults, "store": store, "guarantee": "exactly_once"}
    assert count_through_faults(workers, **options) == ({}, {})
    assert workers.events("raised")


def test_at_least_once_counts_too_many_when_bodies_raise_after_their_write(kafka, workers):
    options = {"words": 15_000, "store": "memory://", "guarantee": "at_least_once"}
    too_high, _ = count_through_faults(workers, faults=[lambda fleet: None], **options)
    assert too_high
