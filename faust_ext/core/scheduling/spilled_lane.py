"""The far end of a long lane, kept on disk.

Its records are, oldest first: those on disk, then unwritten ones. A record is in its tracker's
``pending`` until its row is written, and again from when the row is read.

Each row on disk names the next, so memory holds only the two ends however many rows there are.
The last row names one that is reserved but not yet written, so appending changes no old row.
"""

from collections.abc import Hashable, Sequence
from typing import final

from faust_ext.core.record import Record, flatten, record_size
from faust_ext.core.scheduling.job import Job, Origin
from faust_ext.core.scheduling.spill import SpillStore

_ROW_RECORDS = 64
_ROW_BYTES = 64 * 1024


@final
class SpilledLane:
    """Stands in a lane for all the jobs behind some point. They are made anew when read."""

    __slots__ = ("_end", "_first", "_listed", "_origins", "_store", "_unwritten", "lane")

    def __init__(self, store: SpillStore, lane: Hashable, *, listed: bool = True) -> None:
        self._store = store
        #: Whether its records' trackers keep a summary of it.
        self._listed = listed
        self._origins: dict[Origin, int] = {}
        self._first = self._end = store.reserve(1).start
        self.lane = lane
        self._unwritten: list[Job] = []

    @classmethod
    def between(
        cls, store: SpillStore, lane: Hashable, first: int, end: int, origins: Sequence[Origin]
    ) -> "SpilledLane":
        """An unlisted one, made again from its ``ends``."""
        spilled = cls(store, lane, listed=False)
        spilled._first, spilled._end = first, end
        spilled._origins = {origin: index for index, origin in enumerate(origins)}
        return spilled

    @property
    def ends(self) -> tuple[int, int, list[Origin]]:
        """All that memory has of the records that are on disk."""
        return self._first, self._end, list(self._origins)

    @property
    def is_written(self) -> bool:
        return not self._unwritten

    def unlist(self) -> None:
        for origin in self._origins if self._listed else ():
            origin.tracker.unlist(self)
        self._listed = False

    def __bool__(self) -> bool:
        return self._first != self._end or bool(self._unwritten)

    @property
    def has_a_row_to_write(self) -> bool:
        return len(self._unwritten) >= _ROW_RECORDS

    def append(self, job: Job) -> None:
        self._unwritten.append(job)

    def take_unwritten(self) -> list[Job]:
        jobs, self._unwritten = self._unwritten, []
        return jobs

    def push_front(self, jobs: list[Job]) -> bool:
        """Put older jobs before the rest. False, with nothing changed, if the disk refuses."""
        if jobs := _still_owned(jobs):
            first = self._store.reserve(1).start
            if not self._write(jobs, first, self._first):
                return False
            self._first = first
        return True

    def write_out(self) -> int:
        """Move the unwritten jobs to disk if they fit, and say how many jobs left memory."""
        if jobs := _still_owned(self._unwritten):
            end = self._store.reserve(1).start
            if not self._write(jobs, self._end, end):
                return 0
            self._end = end
        count, self._unwritten = len(self._unwritten), []
        return count

    def _write(self, jobs: list[Job], first: int, then: int) -> bool:
        origins = self._origins
        values: list[list[tuple[int, tuple[object, ...]]]] = [[]]
        size = 0
        for job in jobs:
            if len(values[-1]) >= _ROW_RECORDS or size >= _ROW_BYTES:
                values.append([])
                size = 0
            values[-1].append((origins.setdefault(job.origin, len(origins)), flatten(job.record)))
            size += job.size
        if not self._store.write_chain(values, first, then):
            return False
        for job in jobs:
            job.origin.tracker.spill(self if self._listed else None, job.record.offset)
            job.origin.add_size(-job.size)
            job.next = None
        return True

    def read(self) -> list[Job]:
        """Bring the oldest row that still has live records back. Empty if none is on disk."""
        origins = list(self._origins)
        if all(origin.closed for origin in origins):
            self._store.discard_chain(self._first)
            self._first = self._end
            self._origins.clear()
        jobs: list[Job] = []
        while self._first != self._end and not jobs:
            row, self._first = self._store.take_link(self._first)
            for index, fields in row:
                origin, record = origins[index], Record(*fields)
                if not origin.closed:
                    job = Job(origin, record, self.lane, 0, record_size(record))
                    origin.tracker.unspill(self if self._listed else None, record.offset, job)
                    origin.add_size(job.size)
                    jobs.append(job)
        return jobs


def _still_owned(jobs: list[Job]) -> list[Job]:
    return [job for job in jobs if not job.origin.closed]
