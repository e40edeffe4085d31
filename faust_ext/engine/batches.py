"""``take()``: several records in one turn of the body."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from time import monotonic
from typing import Any, TypeVar

from faust_ext.core.scheduling.graph import Graph
from faust_ext.core.scheduling.job import UNDECODED, Job
from faust_ext.engine.actor import Actor, current_batch

T = TypeVar("T")


class Batch:
    """It holds the first few jobs of each of its lanes, in order."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.lane_firsts: list[Job] = []
        self.lane_ends: dict[Job, None] = {}
        self.filling = True
        #: Fetching has stopped, and will not go on until this batch has run.
        self.out_of_room = False
        #: Its turn ended without success, so each of its jobs runs again.
        self.given_back = False
        self._holds = 0

    def add(self, job: Job) -> None:
        self.jobs.append(job)
        self.lane_ends[job] = None
        # The jobs share one hold for all output, which may have begun before this one joined.
        if self._holds:
            job.hold()

    def hold(self) -> None:
        if not self._holds:
            for job in self.jobs:
                job.hold()
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            for job in self.jobs:
                job.release()


class Batches(AsyncIterator[list[T]]):
    """One actor's batches. ``present`` makes the values that the body sees of a batch's jobs."""

    def __init__(
        self,
        actor: Actor,
        size: int,
        within: float | None,
        present: Callable[[Sequence[Job]], Awaitable[list[T]]],
    ) -> None:
        self._actor = actor
        self._size = size
        self._within = within or math.inf
        self._present = present
        self._batch: Batch | None = None
        #: After ``flat_map`` one batch of records can fill several lists.
        self._left: deque[T] = deque()

    async def __anext__(self) -> list[T]:
        actor, left = self._actor, self._left
        actor.check_reader()
        if actor.interrupted or actor.error is not None or actor.batch is not self._batch:
            left.clear()
        while not left:
            try:
                self._batch = batch = await self._next_batch()
            except Exception as error:
                actor.broke(error)
                raise
            if actor.stage.stopping:
                raise StopAsyncIteration
            if actor.stage.lease.lapsed:
                actor.conclude(monotonic())  # gives it back, since it is still filling
                continue
            batch.filling = False
            current_batch.set(batch)
            actor.started = monotonic()
            left.extend(await self._present(batch.jobs))
        return [left.popleft() for _ in range(min(self._size, len(left)))]

    async def _next_batch(self) -> Batch:
        actor = self._actor
        if actor.batch and actor.filling and not actor.interrupted and actor.error is None:
            return actor.batch  # the body's last wait for it was cancelled, as by a time-out
        if actor.completion is not None and actor.conclude(monotonic()):
            await actor.stage.lingering.wait_for_room()
        await asyncio.sleep(0)
        # One copy fills at a time, or a trickle would be spread over many small batches.
        async with actor.stage.gathering:
            return await _fill(actor, self._size, self._within)


async def _fill(actor: Actor, size: int, within: float) -> Batch:
    stage = actor.stage
    ready = stage.lanes.ready
    batch = Batch()
    deadline = math.inf
    while len(batch.jobs) < size and not stage.stopping:
        actor.check_after_wait(batch if batch.jobs else None)
        if ready and stage.may_start:
            alone = ready[0].failure is not None
            if alone and batch.jobs:
                break
            job = ready.popleft()
            if actor.prepare(job):
                if not batch.jobs:
                    actor.completion = actor.batch = batch
                    deadline = monotonic() + within
                batch.add(job)
                batch.lane_firsts.append(job)
                if alone:
                    break
                # Few lanes to a batch leave the most for other copies.
                _extend_lanes(actor, batch, size, [job])
        elif not (stage.may_start and _extend_lanes(actor, batch, size, list(batch.lane_ends))):
            left = deadline - monotonic()
            if batch.jobs and (left <= 0 or not stage.open or stage.worker.ending):
                break
            if batch.out_of_room or stage.has_halted(batch.jobs):
                break
            # With keys= or causal=, what waits behind a job cannot join its batch.
            if isinstance(stage.lanes, Graph) and any(map(stage.lanes.holds_up, batch.jobs)):
                break
            if stage.key_extractor.keys_from_values and any(map(_holds_up_a_tombstone, batch.jobs)):
                break
            await stage.scheduler.idle(None if left == math.inf else left)
    return batch


def _holds_up_a_tombstone(job: Any) -> bool:
    """Or is a tombstone that holds up others. Neither kind can share a batch with the other."""
    return job.origin.tombstones is not None and job.origin.tombstones.holds_up(job)


def _extend_lanes(actor: Actor, batch: Batch, size: int, ends: list[Job]) -> bool:
    """Add what waits behind these jobs of the batch. Anything unusual is left for its turn."""
    stage, before = actor.stage, len(batch.jobs)
    controls = stage.controls
    for end in ends:
        while len(batch.jobs) < size:
            job: Any = stage.lanes.follower(end)
            if job is None or job.failure or job.origin.closed:
                break
            if stage.has_halted((job,)):
                break
            if controls and (controls.pauses(job) or controls.skips(job)):
                break
            if job.origin.tombstones is not None and job.origin.tombstones.is_early(job):
                break
            if job.value is UNDECODED:
                try:
                    job.value = job.origin.decode(job.record)
                except Exception:
                    break
            actor.prepare(job)
            del batch.lane_ends[end]
            batch.add(end := job)
    return len(batch.jobs) > before
