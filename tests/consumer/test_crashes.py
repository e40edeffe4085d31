"""The search for a record that kills its worker, on the real consumer in simulated time."""

import asyncio
import random
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from faust_ext import Causal
from tests.consumer import in_memory, simulated_time
from tests.consumer.in_memory import Cluster
from tests.consumer.simulated_time import simulated

KAFKA = ("fetch", "lookup", "commit", "answer", "gate", "output")


class Fleet(Cluster):
    """One worker at a time. A commit that passes a record which never succeeded is a violation."""

    def __init__(self, directory, keys, seconds, concurrency, slow_every=1, options=(), **settings):
        super().__init__(
            directory, 2, concurrency, {"on_failure": "skip", **dict(options)}, **settings
        )
        #: How many of a poison record's attempts on each worker fail before one kills.
        self.failures_first = 0
        self.seconds, self.poison, self.starts = seconds, set(), 0
        self.last_workers_commits = 0
        random.seed(1)  # for the order of suspects
        self._slow_every, self._began = slow_every, {}
        for number, key in enumerate(keys):
            self.produce(self.tps[number % 2], b"%d" % key)

    def wait(self, member, kind, place=None):
        """Kafka answers promptly, however seldom the slow bodies are looked at."""
        if kind in KAFKA:
            asyncio.get_running_loop().call_later(0.01, self._answer)
        return super().wait(member, kind, place)

    def _answer(self):
        for each in self.pending(*KAFKA):
            each.end()

    def store(self, commits):
        self.last_workers_commits += 1
        super().store(commits)

    def poison_record(self, number):
        """It may be skipped, and the next of its key may then run."""
        place = self.tps[number % 2], number // 2
        for places in (self.poison, self.succeeded, self.delivered):
            places.add(place)

    async def run_a_worker(self, kill_after=float("inf"), until=lambda: False):
        """Says whether it committed everything, or else died."""
        clock, member = asyncio.get_running_loop().time, self.add_member()
        self.starts += 1
        self.last_workers_commits = 0
        self.assign(dict.fromkeys(self.tps, member))
        began, failures = clock(), Counter()
        try:
            while not (self.has_committed(self.tps) or until()):
                assert clock() - began < 600, f"it is stuck at {self.commits}"
                if clock() - began >= kill_after:
                    return False
                for each in self.pending("body"):
                    is_quick = each.place[1] % self._slow_every
                    if is_quick or clock() - self._began.setdefault(each, clock()) >= self.seconds:
                        if each.place in self.poison:
                            if failures[each.place] == self.failures_first:
                                return False
                            failures[each.place] += 1
                        each.end(succeeds=each.place not in self.poison)
                await asyncio.sleep(0.01 + self.seconds / 20)
            return True
        finally:
            member.kill()
            assert not self.violations


KEYS = st.lists(st.integers(0, 9), min_size=12, max_size=40)
CONCURRENCY = st.sampled_from([1, 3, 100])


@settings(max_examples=settings().max_examples // 2)
@given(
    keys=KEYS,
    at=st.integers(0, 11),
    seconds=st.sampled_from([0, 0.3, 1.5]),
    concurrency=CONCURRENCY,
)
def test_a_record_that_kills_its_worker_goes_alone_within_eight_starts(
    tmp_path_factory, keys, at, seconds, concurrency
):
    async def main():
        # One key is sure not to wait behind it.
        fleet = Fleet(tmp_path_factory.getbasetemp(), [*keys, 10], seconds, concurrency)
        fleet.poison_record(at)
        while not await fleet.run_a_worker():
            assert fleet.starts < 8

    simulated_time.run(main())


@pytest.mark.parametrize(
    ("keys", "seconds", "slow_every", "failures_first", "settings"),
    [
        (12, 36, 1000, 0, {}),
        (12, 150, 1000, 0, {}),
        (12, 0, 1, 1, {}),
        (600, 0, 1, 0, {}),
        (600, 0, 1, 0, {"ext_max_checkpoint_chars": 300}),
    ],
    ids=["after 36 s", "after 150 s", "on its retry", "among many", "with little room"],
)
@simulated
async def test_one_that_kills_in_a_less_direct_way_is_found_too(
    tmp_path, keys, seconds, slow_every, failures_first, settings
):
    fleet = Fleet(tmp_path, range(keys), seconds, keys, slow_every, **settings)
    fleet.poison_record(0)
    fleet.failures_first = failures_first
    while not await fleet.run_a_worker():
        assert fleet.starts < 8


@pytest.mark.parametrize("options", [{}, {"keys": lambda key: [key]}], ids=["key", "keys"])
@simulated
async def test_after_a_death_a_keys_backlog_needs_no_commit_for_each_record(
    tmp_path, monkeypatch, options
):
    monkeypatch.setattr(in_memory._Source, "value", lambda self, record: record.key)
    fleet, backlog, apart = Fleet(tmp_path, [], 0, 10, options=options), 60, 20
    tp = fleet.tps[0]
    for number in range(backlog * apart):
        fleet.produce(tp, b"%d" % (number % apart))

    def all_but_one_key_have_run():
        for each in fleet.pending("body"):
            if each.place != (tp, 0):
                each.end()
        return len(fleet.delivered) == backlog * (apart - 1)

    first = fleet.add_member()
    fleet.assign(dict.fromkeys(fleet.tps, first))
    assert await fleet.settle(all_but_one_key_have_run, KAFKA, seconds=60)
    await fleet.settle(kinds=KAFKA, seconds=1)
    first.kill()

    assert await fleet.run_a_worker()
    assert fleet.last_workers_commits < backlog / 2


@simulated
async def test_after_a_death_a_chain_across_partitions_needs_no_commit_for_each_record(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(in_memory._Source, "value", lambda self, record: int(record.key))
    chain = Causal(
        position=lambda number: ("chain", number),
        after=lambda number: [("chain", number - 1)] if number > 1 else [],
    )
    length = 200
    fleet = Fleet(tmp_path, range(1, length + 1), 0, 10, options={"causal": chain})
    await fleet.run_a_worker(until=lambda: fleet.pending("body"))
    assert not fleet.delivered

    assert await fleet.run_a_worker()
    assert fleet.last_workers_commits < length / 2


@simulated
async def test_more_parked_ones_than_a_commit_can_list_stay_in_quarantine(tmp_path):
    options = {"on_failure": "park", "max_crashes": 1}
    fleet = Fleet(tmp_path, range(202), 0, 1, options=options, ext_max_checkpoint_chars=300)
    for number in range(2, 200, 2):
        fleet.poison_record(number)

    def rests():
        held = fleet.members[0].stage.quarantine.held()
        return len(held) == len(fleet.poison) and len(fleet.delivered) == 202

    while not await fleet.run_a_worker(until=rests):
        assert fleet.starts < 3 * len(fleet.poison)
    assert fleet.commits[fleet.tps[0]].offset <= 1


@settings(max_examples=settings().max_examples // 2)
@example(keys=[0] * 12, seconds=10, concurrency=3, slow_every=1, lifetime=6, deaths=5)
@example(keys=[*range(12)], seconds=1.5, concurrency=1, slow_every=5, lifetime=1, deaths=12)
@given(
    keys=KEYS,
    seconds=st.sampled_from([0.3, 1.5, 10]),
    concurrency=CONCURRENCY,
    slow_every=st.sampled_from([1, 5]),
    lifetime=st.floats(0.05, 2) | st.floats(2, 12),
    deaths=st.integers(1, 12),
)
def test_workers_that_are_killed_after_a_fixed_time_blame_no_record(
    tmp_path_factory, keys, seconds, concurrency, slow_every, lifetime, deaths
):
    async def main():
        fleet = Fleet(tmp_path_factory.getbasetemp(), keys, seconds, concurrency, slow_every)
        for _ in range(deaths):
            await fleet.run_a_worker(kill_after=lifetime)
        assert await fleet.run_a_worker()

    simulated_time.run(main())
