"""Keeps a tombstone in its place among the records of its Kafka key, whatever their lanes.

With ``key=`` or ``keys=`` a lane comes from the value, and a tombstone has none. So the unfinished
records of one Kafka key are counted in runs: ordinary records, then tombstones, then ordinary
records again. Only the oldest run may start. Within it lanes decide as usual, so a Kafka key with
no tombstone loses no parallelism. Every wait is for an earlier offset, so none can deadlock.

Counts need no job in memory, so they stay true while a lane is on disk.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from zlib import crc32

from faust_ext.core.scheduling.job import Job

#: Kafka keys beyond ``most_keys`` share this many counts. That may delay but never reorder.
_SHARED_COUNTS = 4096

#: A Kafka key, or the number of a shared count.
Slot = bytes | int


@dataclass(slots=True)
class _Run:
    """Consecutive records of one slot that are all tombstones, or all ordinary."""

    of_tombstones: bool
    last_offset: int
    unfinished: int


@dataclass(slots=True)
class _Runs:
    """One slot's runs, oldest first."""

    runs: deque[_Run] = field(default_factory=deque)
    #: A heap of the jobs that are first in their lanes, but not in the oldest run.
    waiting: list[tuple[int, Job]] = field(default_factory=list)


class TombstoneOrder:
    """For one partition. ``shares_lane`` tells a job that its lanes already order."""

    def __init__(self, most_keys: int, shares_lane: Callable[[Job], bool]) -> None:
        self._most_keys = most_keys
        self._shares_lane = shares_lane
        #: A slot is in one or the other: in the first until a tombstone comes.
        self._counts: dict[Slot, int] = {}
        self._runs: dict[Slot, _Runs] = {}
        #: Offsets of unfinished records that have a value but decode to None, as JSON's null does.
        self._nulls: set[int] = set()
        self._was_crowded = False
        self.waiting = 0

    @property
    def in_force(self) -> bool:
        """False while no job can be early."""
        return bool(self._runs)

    def _slot(self, key: bytes) -> Slot:
        counts, runs = self._counts, self._runs
        if key in counts or key in runs:
            return key
        crowded = len(counts) + len(runs) >= self._most_keys
        if not (crowded or self._was_crowded):
            return key
        self._was_crowded = True
        shared = crc32(key) % _SHARED_COUNTS
        return shared if crowded or shared in counts or shared in runs else key

    def _slot_of(self, job: Job) -> Slot | None:
        """None for a job that is not counted."""
        record = job.record
        if (key := record.key) is None:
            return None
        if record.value is not None and record.offset not in self._nulls and self._shares_lane(job):
            return None
        return key if key in self._counts else self._slot(key)

    def add(self, jobs: Sequence[Job]) -> None:
        """Take newly placed jobs, in log order."""
        counts = self._counts
        for job in jobs:
            record = job.record
            if job.value is None and record.value is not None and record.key is not None:
                self._nulls.add(record.offset)
            if (slot := self._slot_of(job)) is None:
                continue
            tombstone = record.value is None or job.value is None
            if slot not in self._runs:
                if not tombstone:
                    counts[slot] = counts.get(slot, 0) + 1
                    continue
                self._runs[slot] = _Runs()
                if earlier := counts.pop(slot, 0):
                    self._runs[slot].runs.append(_Run(False, record.offset - 1, earlier))
            runs = self._runs[slot].runs
            if not runs or runs[-1].of_tombstones != tombstone:
                runs.append(_Run(tombstone, record.offset, 0))
            runs[-1].last_offset = record.offset
            runs[-1].unfinished += 1

    def _runs_of(self, job: Job) -> _Runs | None:
        slot = self._slot_of(job) if self._runs else None
        return None if slot is None else self._runs.get(slot)

    def is_early(self, job: Job) -> bool:
        """Whether an earlier run of its Kafka key is unfinished."""
        found = self._runs_of(job)
        return found is not None and job.record.offset > found.runs[0].last_offset

    def holds_up(self, job: Job) -> bool:
        """Whether a later run of its Kafka key waits for it."""
        found = self._runs_of(job)
        return found is not None and len(found.runs) > 1

    def detain(self, job: Job) -> bool:
        """Keep the job if it may not start yet. ``finish`` gives it back."""
        found = self._runs_of(job)
        if found is None or job.record.offset <= found.runs[0].last_offset:
            return False
        heappush(found.waiting, (job.record.offset, job))
        self.waiting += 1
        return True

    def finish(self, job: Job) -> Sequence[Job]:
        """Its body has ended for good. Returns the jobs that may now start."""
        if (slot := self._slot_of(job)) is None:
            return ()
        if count := self._counts.pop(slot, 0):
            if count > 1:
                self._counts[slot] = count - 1
            return ()
        self._nulls.discard(job.record.offset)
        runs, waiting = self._runs[slot].runs, self._runs[slot].waiting
        runs[0].unfinished -= 1
        if runs[0].unfinished:
            return ()
        runs.popleft()
        freed = []
        while waiting and waiting[0][0] <= runs[0].last_offset:
            freed.append(heappop(waiting)[1])
        self.waiting -= len(freed)
        if not runs:
            del self._runs[slot]
        return freed

    def detained(self) -> Iterator[Job]:
        """The jobs that ``detain`` is keeping."""
        if self.waiting:
            yield from (job for found in self._runs.values() for _, job in found.waiting)
