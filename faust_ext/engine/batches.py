"""``take()``: several records in one attempt of the body."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from time import monotonic
from typing import TypeVar

from faust_ext.core.scheduling.graph import Graph
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.actor import Actor
from faust_ext.engine.batch import Batch, OpenLanes
from faust_ext.engine.dispatcher import Dispatcher

T = TypeVar("T")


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
                actor.scheduling_failed(error)
                raise
            if actor.dispatcher.stopping:
                raise StopAsyncIteration
            if actor.dispatcher.lease.lapsed or _is_held(actor.dispatcher):
                actor.end_attempt(monotonic())  # gives it back, since it is still filling
                continue
            actor.start_batch(batch)
            left.extend(await self._present(batch.jobs))
        return [left.popleft() for _ in range(min(self._size, len(left)))]

    async def _next_batch(self) -> Batch:
        actor = self._actor
        if actor.batch and actor.filling and not actor.interrupted and actor.error is None:
            return actor.batch  # the body's last wait for it was cancelled, as by a time-out
        await actor.check_output()
        if actor.completion is not None and actor.end_attempt(monotonic()):
            await actor.wait_for_room()
        await asyncio.sleep(0)
        # One actor fills at a time, or a trickle would be spread over many small batches.
        scheduler, batch = actor.dispatcher.scheduler, Batch()
        async with scheduler.batch_lock:
            with scheduler.filling(batch) as lanes:
                await _fill(actor, batch, lanes, self._size, self._within)
        return batch


async def _fill(actor: Actor, batch: Batch, lanes: OpenLanes, size: int, within: float) -> None:
    dispatcher = actor.dispatcher
    ready = dispatcher.lanes.ready
    deadline = math.inf
    while len(batch.jobs) < size and not dispatcher.stopping:
        actor.check_after_wait(batch if batch.jobs else None)
        if batch.jobs and _is_held(dispatcher):
            break
        if ready and dispatcher.may_start and (batch.jobs or _may_begin(dispatcher)):
            alone = _runs_alone(dispatcher, ready[0])
            if alone and batch.jobs:
                break
            # Hot path: the job is taken straight from the lanes' queue.
            job = ready.popleft()
            if actor.prepare(job):
                if not batch.jobs:
                    actor.hold_batch(batch)
                    # What has met a setback has had its wait, and a probe should not linger.
                    again = job in dispatcher.setbacks.jobs or dispatcher.flow.outage.is_open
                    deadline = monotonic() + (0 if again else within)
                batch.add(job)
                if alone:
                    break
                # Few lanes to a batch leave the most for other actors.
                _extend_lanes(actor, batch, size, [job])
        elif not (dispatcher.may_start and _extend_lanes(actor, batch, size, lanes.ends())):
            left = deadline - monotonic()
            if batch.jobs and (left <= 0 or dispatcher.draining):
                break
            if batch.out_of_room or dispatcher.has_halted(batch.jobs):
                break
            if _holds_up_others(dispatcher, batch):
                break
            await dispatcher.scheduler.idle(None if left == math.inf else left)


def _may_begin(dispatcher: Dispatcher) -> bool:
    return not dispatcher.paced or dispatcher.flow.lets_next_start(monotonic())


def _is_held(dispatcher: Dispatcher) -> bool:
    """An outage, a refusal or a pause can come while a batch fills, and then it must not run."""
    return dispatcher.paced and not dispatcher.flow.room(monotonic())


def _runs_alone(dispatcher: Dispatcher, job: Job) -> bool:
    """One that has failed does, so that an error can be pinned on one record."""
    if job.failure is not None or dispatcher.guard.runs_alone(job):
        return True
    return dispatcher.paced and dispatcher.flow.outage.runs_alone(job, monotonic())


def _holds_up_others(dispatcher: Dispatcher, batch: Batch) -> bool:
    """Whether jobs wait for it that cannot join it, as any does with ``keys=`` or ``causal=``."""
    lanes = dispatcher.lanes
    if isinstance(lanes, Graph) and lanes.has_blocked and any(map(lanes.holds_up, batch.jobs)):
        return True
    return dispatcher.has_had_tombstones and any(map(_holds_up_a_tombstone, batch.jobs))


def _holds_up_a_tombstone(job: Job) -> bool:
    """Or is a tombstone that holds up others. Neither kind can share a batch with the other."""
    return job.origin.tombstones is not None and job.origin.tombstones.holds_up(job)


def _extend_lanes(actor: Actor, batch: Batch, size: int, ends: list[Job]) -> bool:
    """Add what waits behind these jobs of the batch. Anything unusual is left for ``admit``."""
    lanes, before = actor.dispatcher.lanes, len(batch.jobs)
    for end in ends:
        while len(batch.jobs) < size:
            job = lanes.follower(end)
            if job is None or not actor.prepare_follower(job):
                break
            batch.add(job, end)
            end = job
    return len(batch.jobs) > before
