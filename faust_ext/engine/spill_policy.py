"""Decides which waiting records go to disk when the buffer is full."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice

from faust_ext.core.scheduling.graph import Graph
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.partition_reader import PartitionReader
from faust_ext.settings import Settings

#: How often a busy stage looks for a partition that it has nothing to run from.
_BUSY_SECONDS = 0.25
#: A lane that has waited so long for room in a sink counts as stuck.
_SINK_WAIT_SECONDS = 1.0
#: Jobs that wait for another attempt may have this part of the buffer before they go to disk.
_STUCK_SHARE = 1 / 4
#: So many of the oldest stay in memory, for the status page.
_SHOWN = 10
#: Bounds the time for which the event loop is kept.
_MOST_AT_ONCE = 5000


class SpillPolicy:
    """Spills what waits behind a stuck job, so that fetching can go on to records that can run.

    ``in_hand`` gives the last job of each lane that an attempt holds, but for attempts that have
    begun to wait for room in a sink since the given time. More records would only wait there too.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        readers: Collection[PartitionReader],
        in_hand: Callable[[float], list[Job]],
        settings: Settings,
    ) -> None:
        self._most_stuck = int(settings.ext_max_buffered_records * _STUCK_SHARE)
        self._most_stuck_bytes = int(settings.ext_max_buffered_bytes * _STUCK_SHARE)
        self._next_shelving = 0.0
        self._dispatcher = dispatcher
        self._readers = readers
        self._in_hand = in_hand
        self._next_look = 0.0

    def make_room(self, now: float, *, shared: bool) -> None:
        """``shared`` says that another agent needs the buffer to have room too."""
        dispatcher = self._dispatcher
        lanes, failures, paused = dispatcher.lanes, dispatcher.failures, dispatcher.admission.paused
        flow = dispatcher.flow
        if now >= self._next_shelving:
            self._next_shelving = now + (0 if self._shelve() else _BUSY_SECONDS)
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
        if isinstance(lanes, Graph):  # it knows which jobs are blocked, so there is no scan
            lanes.spill(())
            return
        running = self._in_hand(now - _SINK_WAIT_SECONDS)
        detained = sum(reader.tombstones.waiting for reader in self._readers if reader.tombstones)
        stuck = len(running) + len(failures) + len(paused) + detained
        stuck += len(held) + flow.detained_count
        # Unless it frees a fair part of what it scans, this would be a rescan on every fetch.
        if lanes.size - stuck > stuck // 8:
            heads = (*running, *failures.backoffs, *paused, *self.detained())
            heads += (*held, *flow.detained())
            lanes.spill([job for job in heads if job.origin.partition not in moving])

    def _shelve(self) -> bool:
        """Move stuck jobs themselves to disk, if they crowd the buffer. Says whether any went."""
        dispatcher = self._dispatcher
        failures, setbacks = dispatcher.failures, dispatcher.setbacks.jobs
        delayed = [job for job, setback in setbacks.items() if setback.kind == "delayed"]
        stuck = {job for job in (*failures.failing, *delayed) if _is_in_memory(job)}
        if len(stuck) <= self._most_stuck and sum(j.size for j in stuck) <= self._most_stuck_bytes:
            return False
        shown = min(_SHOWN, self._most_stuck // 4, len(stuck) // 8)
        for jobs in (failures.failing, failures.parked, delayed):
            stuck.difference_update(islice(jobs, shown))
        waiting = [
            (due, job)
            for due, job in failures.backoffs.latest_first()
            if job in stuck and self._may_shelve(job)
        ]
        if isinstance(graph := dispatcher.lanes, Graph):
            before = graph.spilled
            graph.spill_heads(job for _, job in waiting)
            return graph.spilled > before
        taken = dispatcher.shelf.put(waiting[:_MOST_AT_ONCE])
        return bool(failures.recall(taken.__contains__))

    def _may_shelve(self, job: Job) -> bool:
        """Not while its output is on its way, or an outage or a quarantine has it in mind."""
        dispatcher = self._dispatcher
        setback = dispatcher.setbacks.jobs.get(job)
        if job.holds != 1 or (setback is not None and setback.kind != "delayed"):
            return False
        return not (dispatcher.quarantine.has_case(job) or dispatcher.controls.skips(job))

    def wake_shelved(self, now: float) -> None:
        dispatcher = self._dispatcher
        if not dispatcher.shelf:
            return
        # Those that fail again stay in memory until the buffer is full, which it may never be.
        if now >= self._next_shelving:
            self._next_shelving = now + (0 if self._shelve() else _BUSY_SECONDS)
        room = max(1, self._most_stuck // 2) if dispatcher.may_start else 0
        dispatcher.shelf.wake(now, records=room, size=max(1, self._most_stuck_bytes // 2))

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


def _is_in_memory(job: Job) -> bool:
    return not job.origin.closed and job.record.offset in job.origin.tracker.pending
