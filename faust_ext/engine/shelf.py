"""Keeps whole lanes on disk while their first record waits for another attempt.

Nothing of a shelved lane stays in memory but a bit in its tracker, so any number of stuck keys
leave the buffer to those that work. Its later records join it on disk as they are fetched.
"""

import marshal
import pickle
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, cast

from faust_ext.core.record import Record, flatten, record_size
from faust_ext.core.scheduling.job import FailureState, Job, Origin
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.core.scheduling.spilled_lane import SpilledLane
from faust_ext.engine.failure_policy import FailurePolicy, Standing
from faust_ext.engine.setbacks import Setback, Setbacks
from faust_ext.engine.shelf_table import Row, ShelfTable
from faust_ext.engine.spill_file import SpillFile

Kind = Literal["parked", "retrying", "delayed"]

#: Lanes that come back at one tick while their attempts go on failing.
_STEADY_WAKES = 100
_MOST_DISCARDED = 2000


class _State(NamedTuple):
    """What a shelved job has besides its record."""

    lane: Hashable
    failure: FailureState | None
    standing: Standing | None
    setback: Setback | None

    @property
    def kind(self) -> Kind:
        if self.standing is None:
            return "delayed"
        return "parked" if self.standing.parked else "retrying"


class _ClosedReader:
    """Stands for a reader that has gone, and whose records on disk are only to be dropped."""

    closed = True

    def __init__(self, partition: int) -> None:
        self.partition = partition


class Shelf:
    """One stage's. ``most_awake`` bounds the lanes that are back for an attempt and still fail.

    ``stays`` tells a job whose lane must remain in memory. ``on_return`` is called when lanes have
    come back, perhaps with setbacks.
    """

    def __init__(
        self,
        file: SpillFile,
        lanes: Lanes,
        failures: FailurePolicy,
        setbacks: Setbacks,
        *,
        most_awake: int,
        stays: Callable[[Job], bool],
        on_return: Callable[[], None],
    ) -> None:
        self._file = file
        self._table = ShelfTable(file)
        self._lanes = lanes
        self._failures = failures
        self._setbacks = setbacks
        self._stays = stays
        self._on_return = on_return
        self._most_awake = min(most_awake, _STEADY_WAKES)
        self._numbers: dict[Origin, int] = {}
        #: Open readers by number, and the partitions of closed ones that still have rows.
        self._readers: dict[int, Origin] = {}
        self._closed: dict[int, int] = {}
        self._counts: Counter[tuple[Origin, Kind]] = Counter()
        self._rows = 0
        #: Jobs that have come back, and how many attempts each had had.
        self._awake: dict[Job, int] = {}

    def __bool__(self) -> bool:
        return self._rows > 0

    def count(self, kind: Kind) -> int:
        return sum(count for (_, each), count in self._counts.items() if each == kind)

    def kinds_by_reader(self) -> dict[Origin, Kind]:
        return {origin: kind for (origin, kind), count in self._counts.items() if count}

    def timestamp_at(self, origin: Origin, offset: int) -> int | None:
        rows = self._table.at(self._numbers[origin], offset) if origin in self._numbers else []
        return rows[0].timestamp if rows else None

    def put(self, waiting: Sequence[tuple[float, Job]]) -> set[Job]:
        """Take jobs that wait until these times, with their lanes. Returns those that it took."""
        self._lanes.spill(job for _, job in waiting)
        movable = (job for _, job in waiting if not self._stays(job))
        states = {job: self._state_of(job) for job in movable if self._lanes.is_on_disk(job)}
        packed = {job: data for job, state in states.items() if (data := _pack(state))}
        chosen = [(due, job) for due, job in waiting if job in packed]
        payloads = self._file.write([flatten(job.record) for _, job in chosen]) if chosen else None
        if payloads is None:
            return set()
        rows = [
            Row(
                *(payload, self._number(job.origin), job.record.offset, _hash(job), due),
                *(job.record.timestamp, packed[job], self._freeze(job.next)),
            )
            for (due, job), payload in zip(chosen, payloads, strict=True)
        ]
        if not self._table.insert(rows):
            self._file.discard(payloads)
            return set()
        self._rows += len(rows)
        for job in packed:
            self._counts[job.origin, states[job].kind] += 1
            self._failures.shelve(job)
            self._setbacks.forget(job)
            self._lanes.detach(job)
        return set(packed)

    def _state_of(self, job: Job) -> _State:
        standing, setback = self._failures.standing_of(job), self._setbacks.jobs.get(job)
        return _State(job.lane, job.failure, standing, setback)

    def _number(self, origin: Origin) -> int:
        if origin not in self._numbers:
            self._numbers[origin] = number = self._file.reserve(1).start
            if not origin.closed:
                self._readers[number] = origin
        return self._numbers.pop(origin) if origin.closed else self._numbers[origin]

    def _freeze(self, rest: object) -> bytes | None:
        if not isinstance(rest, SpilledLane):
            return None
        first, end, origins = rest.ends
        return marshal.dumps((first, end, [self._number(origin) for origin in origins]))

    def _thaw(self, row: Row, lane: Hashable, partition: int) -> SpilledLane:
        if row.rest is None:
            return SpilledLane(self._file, lane, listed=False)
        first, end, numbers = marshal.loads(row.rest)
        origins = [self._reader(number, partition) for number in numbers]
        return SpilledLane.between(self._file, lane, first, end, origins)

    def _reader(self, number: int, partition: int) -> Origin:
        return self._readers.get(number) or cast(Origin, _ClosedReader(partition))

    def divert(self, partition: int, jobs: Sequence[Job]) -> Sequence[Job]:
        """Put new jobs behind their lanes here, and return those whose lane is not shelved."""
        rows = self._table.of_lanes({found for job in jobs if (found := _hash(job)) is not None})
        shelved = {
            pickle.loads(row.state).lane: row
            for row in rows
            if self._partition_of(row) == partition
        }
        if not shelved:
            return jobs
        others: list[Job] = []
        joining: dict[Hashable, list[Job]] = {}
        for job in jobs:
            (joining.setdefault(job.lane, []) if job.lane in shelved else others).append(job)
        for lane, arrivals in joining.items():
            row = shelved[lane]
            if row.reader in self._closed:
                self._take([row])
                others += arrivals
                continue
            rest = self._thaw(row, lane, partition)
            for job in arrivals:
                rest.append(job)
            written, frozen = rest.write_out(), self._freeze(rest)
            if not (written and frozen and self._table.set_rest(row, frozen)):
                others += rest.take_unwritten()  # the disk is full, so the lane comes back
                self._take([row._replace(rest=frozen)])
        return others

    def _partition_of(self, row: Row) -> int:
        origin = self._readers.get(row.reader)
        return self._closed[row.reader] if origin is None else origin.partition

    def wake(self, now: float, *, records: int, size: int) -> None:
        """Bring back lanes that are due, up to so many records and bytes.

        A million parked keys would otherwise take every actor. Each that gets past its record
        makes way for two more, so that they all come back quickly once the cause is mended.
        """
        for number in list(self._closed)[:1]:
            if rows := self._table.of_reader(number, _MOST_DISCARDED):
                self._take(rows)
            else:
                del self._closed[number]
        awake = {job: tries for job, tries in self._awake.items() if not job.origin.closed}
        passed = {job for job in awake if not (job.holds and self._tries(job))}
        self._awake = {j: n for j, n in awake.items() if j not in passed and self._tries(j) == n}
        most = min(records, self._most_awake - len(self._awake) + 2 * len(passed))
        if most > 0 and self._rows:
            for job in self._take(self._table.due(now, most), most_bytes=size):
                self._awake[job] = self._tries(job)

    def _tries(self, job: Job) -> int:
        setback = self._setbacks.jobs.get(job)
        return (job.failure.attempts if job.failure else 0) + (setback.count if setback else 0)

    def wake_record(self, origin: Origin, offset: int) -> None:
        if origin in self._numbers:
            self._take(self._table.at(self._numbers[origin], offset))

    def _take(self, rows: Sequence[Row], most_bytes: float = float("inf")) -> list[Job]:
        """Put their lanes back, each with its first job ready. Returns those jobs."""
        jobs, taken = [], []
        for row in rows:
            if most_bytes <= 0:
                break
            taken.append(row)
            state: _State = pickle.loads(row.state)
            origin = self._reader(row.reader, partition := self._partition_of(row))
            record = Record(*self._file.read(row.id))
            job = Job(origin, record, state.lane, 0, record_size(record))
            self._lanes.attach(job, self._thaw(row, state.lane, partition) if row.rest else None)
            if origin.closed:
                self._lanes.finish(job)
                continue
            most_bytes -= job.size
            job.failure = state.failure
            self._counts[origin, state.kind] -= 1
            self._failures.unshelve(job, state.standing)
            self._setbacks.restore(job, state.setback)
            jobs.append(job)
        self._table.delete(taken)
        self._file.discard([row.id for row in taken])
        self._rows -= len(taken)
        self._lanes.requeue(jobs)
        self._on_return()
        return jobs

    def origin_closed(self, origin: Origin) -> None:
        """Its rows go a few at each tick, since there may be millions."""
        if (number := self._numbers.pop(origin, None)) is not None:
            del self._readers[number]
            self._closed[number] = origin.partition
            self._counts = Counter({k: n for k, n in self._counts.items() if k[0] is not origin})


def _hash(job: Job) -> int | None:
    return None if job.lane is None else hash((job.origin.partition, job.lane))


def _pack(state: _State) -> bytes | None:
    """None for a lane that would not come back as itself, which then stays in memory."""
    failure = state.failure
    if failure is not None and failure.unplaced is not None:
        # The next attempt works the error out again, and only needs to know that there was one.
        failure = replace(failure, unplaced=LookupError())
    try:
        data = pickle.dumps(state._replace(failure=failure))
        plain = type(state.lane) in (bytes, int, type(None))
        return data if plain or pickle.loads(data).lane == state.lane else None
    except Exception:  # a key of the user's may raise anything
        return None
