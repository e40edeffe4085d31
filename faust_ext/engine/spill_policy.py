"""Decides which waiting records go to disk when the buffer is full."""

from collections.abc import Callable, Collection, Iterator

from faust_ext.core.scheduling.job import Job
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.partition_reader import PartitionReader

#: How often a busy stage looks for a partition that it has nothing to run from.
_BUSY_SECONDS = 0.25


class SpillPolicy:
    """Spills what waits behind a stuck job, so that fetching can go on to records that can run.

    ``in_hand`` gives the last job of each lane that an attempt holds.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        readers: Collection[PartitionReader],
        in_hand: Callable[[], list[Job]],
    ) -> None:
        self._dispatcher = dispatcher
        self._readers = readers
        self._in_hand = in_hand
        self._next_look = 0.0

    def make_room(self, now: float, *, shared: bool) -> None:
        """``shared`` says that another agent needs the buffer to have room too."""
        dispatcher = self._dispatcher
        lanes, failures, paused = dispatcher.lanes, dispatcher.failures, dispatcher.paused
        flow = dispatcher.flow
        # A partition with a ready job makes room by running it, so none of its records spill.
        moving: Collection[int] = ()
        held: Collection[Job] = ()
        if lanes.ready or not dispatcher.scheduler.idlers:
            if now < self._next_look:
                return
            self._next_look = now + _BUSY_SECONDS
            held = self._held(shared)
            moving = {job.origin.partition for job in lanes.ready if job not in held}
            if all(reader.partition in moving or not reader.buffered for reader in self._readers):
                return
        running = self._in_hand()
        detained = sum(reader.tombstones.waiting for reader in self._readers if reader.tombstones)
        stuck = len(running) + len(failures) + len(paused) + detained
        stuck += len(held) + flow.detained_count
        # Unless it frees a fair part of what it scans, this would be a rescan on every fetch.
        if lanes.size - stuck > stuck // 8:
            heads = (*running, *failures.backoffs, *paused, *self.detained())
            heads += (*held, *flow.detained())
            lanes.spill([job for job in heads if job.origin.partition not in moving])

    def _held(self, shared: bool) -> Collection[Job]:
        """Ready jobs that will not make room soon. Keys that work may lie further on in the log."""
        ready, flow = self._dispatcher.lanes.ready, self._dispatcher.flow
        if not (flow.is_slowed if shared else flow.stopped):
            return ()
        return {job for job in ready if shared or job in flow.outage.waiting}

    def detained(self) -> Iterator[Job]:
        """Jobs that wait for a tombstone, and tombstones that wait for their Kafka key."""
        for reader in self._readers:
            if reader.tombstones is not None:
                yield from reader.tombstones.detained()
