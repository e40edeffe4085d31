"""Random graphs, arrival orders, failures, spills, rebalances and kills on two workers."""

import asyncio
import itertools
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from faust_ext.core.offsets.checkpoint import read_checkpoint
from faust_ext.core.offsets.progress import Progress
from tests.engine.causal.model import PARTITIONS, graphs, is_finished, outcome
from tests.engine.rig import Cluster, causal
from tests.support.wait import in_loop


class Simulation:
    def __init__(self, directory, legs, rng, policy, release_failed):
        self.legs, self.rng = legs, rng
        self.by_place = {(leg.partition, leg.offset): leg for leg in legs}
        self.cluster = Cluster(
            directory,
            keys=lambda value: value["keys"],
            causal=causal(release_failed=release_failed),
            on_failure=policy,
        )
        for leg in legs:
            self.cluster.produce(leg.value, leg.partition, rng.choice([None, b"x", b"y", b"z"]))
        self.succeeding, self.skipped = outcome(
            legs, skip=policy == "skip", release_failed=release_failed
        )
        self.release_failed = release_failed
        #: Pairs of worker and job: in the body, and past it with output on its way.
        self.running, self.sending = [], []
        #: Progress that a dead worker had sent, which may still reach the broker.
        self.stray = []
        self.safe = set()
        self.last_success = {}
        self.clock = itertools.count()

    async def begin(self):
        self.workers = [await self.cluster.start(0, 1), await self.cluster.start(2)]

    def leg_of(self, job):
        return self.by_place[job.origin.partition, job.record.offset]

    async def fetch(self, worker):
        if worker.partitions:
            worker.fetch(self.rng.choice(list(worker.partitions)), self.rng.randint(1, 6))

    async def start(self, worker):
        if (job := worker.draw()) is None:
            return
        leg = self.leg_of(job)
        assert job.record.value == self.cluster.logs[leg.partition][leg.offset].value
        finished = self.safe | self.skipped if self.release_failed else self.safe
        for position in leg.after:
            assert is_finished(position, self.legs, finished), f"{leg} ran before {position}"
        for other in filter(leg.follows, self.legs):
            assert other in self.last_success or other in self.skipped, f"{leg} passed {other}"
        for _, busy in self.running:
            other = self.leg_of(busy)
            assert not (other is leg or leg.follows(other) or other.follows(leg))
        self.running.append((worker, job))

    async def end(self, _worker, *, may_fail=True):
        if not self.running:
            return
        worker, job = self.running.pop(self.rng.randrange(len(self.running)))
        poison = self.leg_of(job).kind == "poison"
        if poison or (may_fail and self.rng.random() < 0.15):
            worker.stage.failures.failed(job, ValueError("bad"), hopeless=poison)
            return
        self.last_success[self.leg_of(job)] = next(self.clock)
        job.hold()
        self.sending.append((worker, job))
        worker.stage.dispatcher.succeed(job, 0.0)

    async def deliver(self, _worker):
        if self.sending:
            _, job = self.sending.pop(self.rng.randrange(len(self.sending)))
            self.safe.add(self.leg_of(job))
            job.release()

    async def land(self, worker):
        if worker.progress.in_flight:
            worker.progress.land_one()

    async def land_stray(self, _worker):
        if self.stray:
            self.cluster.progress.append(self.stray.pop(0))

    async def read(self, worker):
        if worker.progress.behind:
            worker.progress.read_one()

    async def retry(self, worker):
        worker.retry_now()

    async def spill(self, worker):
        worker.stage.lanes.spill([])

    async def commit(self, worker):
        for number in worker.partitions:
            commit = worker.commit(number, self.rng.choice([0, 50, 4096, 4096]))
            saved = read_checkpoint(commit.offset, commit.metadata)
            progress = next(iter(saved.values()), Progress(commit.offset, commit.offset))
            for record in self.cluster.logs[number]:
                if progress.is_done(record.offset, record.key):
                    assert self.by_place[number, record.offset] in self.safe | self.skipped

    async def compact(self, _worker):
        while any([await worker.share_progress() for worker in self.workers]):
            pass
        self.cluster.compact()

    async def rebalance(self, worker):
        """The partition goes to either worker. Its output may outlast the drain."""
        if not worker.partitions:
            return
        number = self.rng.choice(list(worker.partitions))
        for _, job in self._remove(self.running, worker):
            worker.stage.lanes.ready.appendleft(job)
        if self.rng.random() < 0.5:
            await self.commit(worker)
        worker.revoke(number)
        await self.rng.choice(self.workers).assign(number)

    async def kill(self, worker):
        if self.rng.random() < 0.5:
            await self.commit(worker)
        self._remove(self.running, worker)
        self._remove(self.sending, worker)
        self.stray += [entry[:2] for entry in worker.progress.in_flight if self.rng.random() < 0.7]
        worker.kill()
        self.workers[self.workers.index(worker)] = await self.cluster.start(*worker.partitions)

    def _remove(self, pairs, worker):
        removed = [pair for pair in pairs if pair[0] is worker]
        pairs[:] = [pair for pair in pairs if pair[0] is not worker]
        return removed

    async def stir(self, steps):
        usual = [self.fetch, self.start, self.end, self.deliver, self.land, self.read]
        rare = [self.retry, self.spill, self.commit]
        rarest = [self.land_stray, self.compact, self.rebalance, self.kill]
        actions = usual * 10 + rare * 4 + rarest
        # Each run starves some actions, so that output or progress can fall far behind.
        pace = {action: self.rng.choice([0.1, 1, 1, 3]) for action in usual + rare + rarest}
        for action in self.rng.choices(actions, [pace[each] for each in actions], k=steps):
            await action(self.rng.choice(self.workers))
            await asyncio.sleep(0)

    async def run_out(self):
        for worker in self.workers:
            worker.retry_now()
            for number in worker.partitions:
                worker.fetch(number)
        while (
            any([await worker.share_progress() for worker in self.workers])
            or any(worker.stage.lanes.ready for worker in self.workers)
            or self.running
            or self.sending
        ):
            for worker in self.workers:
                await self.start(worker)
                await self.end(worker, may_fail=False)
                await self.deliver(worker)


@settings(max_examples=3 * settings.default.max_examples)
@given(
    legs=graphs(),
    seed=st.integers(0, 2**32),
    steps=st.sampled_from([100, 300, 800]),
    policy=st.sampled_from(["park", "skip"]),
    release_failed=st.booleans(),
)
@in_loop
async def test_no_record_starts_before_its_parents_and_all_that_can_run_does(
    tmp_path_factory, legs, seed, steps, policy, release_failed
):
    directory = tmp_path_factory.getbasetemp()
    run = Simulation(directory, legs, random.Random(seed), policy, release_failed)
    try:
        await run.begin()
        await run.stir(steps)
        await run.run_out()
        assert run.safe == run.succeeding
        for later, earlier in itertools.permutations(run.succeeding, 2):
            if later.follows(earlier):
                assert run.last_success[later] > run.last_success[earlier]
        for worker in run.workers:
            assert not worker.faults
            await run.commit(worker)
        stuck = set(legs) - run.succeeding - run.skipped
        for number in set(range(PARTITIONS)) - {leg.partition for leg in stuck}:
            assert run.cluster.commits[number].offset == len(run.cluster.logs[number])
        for worker in run.workers if not stuck else ():
            stage = worker.stage
            assert (stage.lanes.size, stage.lanes.spilled, worker.engine.spill.rows) == (0, 0, 0)
            assert not any(reader.size or reader.buffered for reader in stage.readers.values())
            assert not stage.causality.index.waiting

        # A worker that has only the compacted topic knows how far every chain has come.
        await run.compact(None)
        newcomer = await run.cluster.start()
        finished = run.safe | run.skipped if release_failed else run.safe
        expected = {leg.at[0]: leg.at[1] for leg in legs if leg.at and leg in finished}
        assert newcomer.stage.causality.index.reached == expected
    finally:
        run.cluster.close()
