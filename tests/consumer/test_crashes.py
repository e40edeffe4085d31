"""The search for a record that kills its worker, on the real consumer in simulated time."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.consumer import simulated_time
from tests.consumer.in_memory import Cluster

KAFKA = ("fetch", "lookup", "commit", "answer", "gate", "output")


class Fleet(Cluster):
    """One worker at a time. A commit that passes a record which never succeeded is a violation."""

    def __init__(self, directory, keys, seconds, concurrency, slow_every=1):
        super().__init__(directory, 2, concurrency, options={"on_failure": "skip"})
        self.seconds, self.poison, self.starts = seconds, set(), 0
        self._slow_every, self._began = slow_every, {}
        for number, key in enumerate(keys):
            self.produce(self.tps[number % 2], b"%d" % key)

    def poison_record(self, number):
        """It may be skipped, and the next of its key may then run."""
        place = self.tps[number % 2], number // 2
        for places in (self.poison, self.succeeded, self.delivered):
            places.add(place)

    async def run_a_worker(self, kill_after=float("inf")):
        """Says whether it committed everything, or else died."""
        clock, member = asyncio.get_running_loop().time, self.add_member()
        self.starts += 1
        self.assign(dict.fromkeys(self.tps, member))
        began = clock()
        try:
            while not self.has_committed(self.tps):
                assert clock() - began < 600, f"it is stuck at {self.commits}"
                if clock() - began >= kill_after:
                    return False
                for each in self.pending("body"):
                    is_quick = each.place[1] % self._slow_every
                    if is_quick or clock() - self._began.setdefault(each, clock()) >= self.seconds:
                        if each.place in self.poison:
                            return False
                        each.end()
                for each in self.pending(*KAFKA):
                    each.end()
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


@settings(max_examples=settings().max_examples // 2)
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
