"""Puts a stage's actors to sleep, wakes them, and shares the event loop with everything else.

While jobs are ready and may start, some actor is always running, waking or about to be woken.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager

from faust_ext.core.scheduling.job import Job
from faust_ext.engine.batch import Batch, OpenLanes

#: How long actors whose bodies never wait may keep the event loop.
_TURN_SECONDS = 0.005
_WAKES_A_TURN = 256


class ActorScheduler:
    """Runs actors in turns: stretches of a few milliseconds within one pass of the event loop.

    ``startable`` says how many of the ``ready`` jobs may start just now.
    """

    def __init__(self, ready: Sized, startable: Callable[[], int]) -> None:
        self._ready = ready
        self._startable = startable
        self._loop = asyncio.get_running_loop()
        #: Actors that have been woken and have not run yet.
        self._waking = 0
        #: An actor has used up the turn without waiting, so more actors would add nothing.
        self._giving_way = False
        self.idlers: deque[asyncio.Future[None]] = deque()
        #: When the present turn of the event loop should end. None between turns.
        self.ends: float | None = None
        #: Held by the one actor that is filling a batch.
        self.batch_lock = asyncio.Lock()
        self._open_lanes: OpenLanes | None = None

    def begin(self, now: float) -> float:
        self.ends = now + _TURN_SECONDS
        self._loop.call_soon(self._end)
        return self.ends

    def _end(self) -> None:
        self.ends = None
        if not self._giving_way:
            self._wake(min(self._startable(), _WAKES_A_TURN) - self._waking)

    async def give_way(self) -> None:
        """Let the event loop turn."""
        if self._giving_way:
            await self.idle()
            return
        self._giving_way = True
        try:
            await asyncio.sleep(0)
        finally:
            self._giving_way = False

    async def idle(self, timeout: float | None = None) -> None:
        """Wait until there may be something to start."""
        idler = self._loop.create_future()
        self.idlers.append(idler)
        timer = None if timeout is None else self._loop.call_later(timeout, self.wake_all)
        try:
            await idler
        finally:
            if not idler.cancelled():
                self._waking -= 1
            elif idler in self.idlers:
                self.idlers.remove(idler)
            if timer is not None:
                timer.cancel()

    def wake_one(self) -> None:
        """One actor is enough while bodies do not wait. The end of its turn wakes the rest."""
        if self._ready and not self._waking and not self._giving_way:
            self._wake(1)

    @contextmanager
    def filling(self, batch: Batch) -> Iterator[OpenLanes]:
        """For the holder of ``batch_lock``, to learn which of its lanes grow."""
        self._open_lanes = OpenLanes(batch)
        try:
            yield self._open_lanes
        finally:
            self._open_lanes = None

    def jobs_arrived(self, partition: int, jobs: Sequence[Job]) -> None:
        if self._open_lanes is not None:
            self._open_lanes.jobs_arrived(partition, jobs)
        self.wake_batch_filler()

    def wake_batch_filler(self) -> None:
        """It sleeps among the idlers, so if there is one they are all woken."""
        if self.batch_lock.locked():
            self.wake_all()

    def wake_all(self) -> None:
        self._wake(len(self.idlers))

    def _wake(self, count: int) -> None:
        while count > 0 and self.idlers:
            idler = self.idlers.pop()
            if not idler.done():
                idler.set_result(None)
                self._waking += 1
                count -= 1
