"""One stage's records from one partition, from their arrival until they are done."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from faust_ext.core.offsets.failure_mark import FailureMark
from faust_ext.core.offsets.progress import Progress
from faust_ext.core.offsets.tracker import OffsetTracker
from faust_ext.core.record import Record
from faust_ext.core.scheduling.job import UNDECODED, Decoder, Job
from faust_ext.core.scheduling.tombstones import TombstoneOrder
from faust_ext.engine.causality import Causality
from faust_ext.engine.key_extractor import KeyExtractor
from faust_ext.engine.ports import Observers
from faust_ext.worker.kafka import TP


class ReaderOwner(Protocol):
    """The stage that a reader makes jobs for."""

    def jobs_arrived(self, reader: PartitionReader, jobs: Sequence[Job]) -> None: ...

    def reader_closed(self, reader: PartitionReader) -> None: ...

    def shelved_timestamp(self, reader: PartitionReader, offset: int) -> int | None: ...


class PartitionReader:
    """The consumer's ``Reader``, and the ``Origin`` of the jobs that it makes of the records.

    Only a partition's first reader has ``observers``, so that each record's arrival counts once.
    ``sized`` is false for an in-memory channel, whose items are not bytes.
    """

    def __init__(
        self,
        owner: ReaderOwner,
        tp: TP,
        start: Progress,
        *,
        decoder: Decoder,
        key_extractor: KeyExtractor,
        causality: Causality | None,
        observers: Observers | None,
        sized: bool,
        max_buffered: int,
        surrendered: Callable[[], bool],
        exactly_once: bool,
    ) -> None:
        self._owner = owner
        self._key_extractor = key_extractor
        self._causality = causality
        self._observers = observers
        self._sized = sized
        self.tp = tp
        self.topic, self.partition = tp
        self.decoder = decoder
        self.decode = decoder.value
        self.first_reader = observers is not None
        self.failure_mark = FailureMark(start, surrendered)
        self.tracker: OffsetTracker[Job] = OffsetTracker(
            start,
            self.failure_mark,
            lanes_follow_keys=key_extractor.lanes_follow_keys,
            keys_share_no_lane=key_extractor.keys_share_no_lane,
            exactly_once=exactly_once,
        )
        self.tombstones: TombstoneOrder | None = None
        if key_extractor.keys_from_values:
            self.tombstones = TombstoneOrder(2 * max_buffered, key_extractor.shares_tombstones_lane)
        self._opened_at = time.time()
        self._last_finished = -1
        self.closed = False
        self.size = 0
        #: Jobs in ``tracker.pending`` whose payload is on disk.
        self._pending_on_disk = 0
        self.ran = 0
        #: Of the records that ``ran``, those whose output is safe too.
        self.finished = 0

    @property
    def buffered(self) -> int:
        return len(self.tracker.pending) - self._pending_on_disk

    def accept(self, records: Sequence[Record]) -> None:
        tracker = self.tracker
        if self._observers is not None:
            self._observers.records_arrived(self.tp, len(records), records[-1].offset)
        jobs = self._key_extractor.jobs(self, records, self.decode, sized=self._sized)
        if tracker.inherited is not None:
            jobs = [job for job in jobs if not self._stays_done(job)]
        # Hot path: ``pending`` is changed here and in ``finish`` to save two calls.
        pending = tracker.pending
        size = 0
        for job in jobs:
            pending[job.record.offset] = job
            size += job.size
        self.size += size
        if self.tombstones is not None:
            self.tombstones.add(jobs)
        self._owner.jobs_arrived(self, jobs)

    def _stays_done(self, job: Job) -> bool:
        """Whether the checkpoint of an earlier owner spares it from running here."""
        tracker, failure = self.tracker, job.failure
        lanes = self._key_extractor.lanes_of(job)
        follows: list[Hashable] = []
        leads: list[Hashable] = []
        if self.tombstones is not None and job.key is not None:
            # A tombstone runs again after the other records of its Kafka key, and they after it.
            tombstone = job.value is None or job.record.value is None
            follows, leads = [(self, job.key, not tombstone)], [(self, job.key, tombstone)]
        if not tracker.was_done(job.record.offset, job.key, lanes, follows=follows, leads=leads):
            return False
        if failure and failure.undecoded and tracker.reruns_lanes:
            failure.done_before = True
            return False
        return True

    def done(self, job: Job) -> None:
        causality = self._causality
        if causality is None or not causality.takes_over(job):
            self.finish(job)

    def finish(self, job: Job) -> None:
        self._last_finished = offset = job.record.offset
        # Hot path: see ``accept``.
        del self.tracker.pending[offset]
        self.size -= job.size
        self.finished += 1

    def note_ran(self, count: int = 1) -> None:
        self.ran += count

    def add_size(self, change: int) -> None:
        self.size += change

    def add_pending_on_disk(self, change: int) -> None:
        self._pending_on_disk += change

    def was_overtaken(self, job: Job) -> bool:
        record = job.record
        is_old = (record.timestamp or 0) / 1000 < self._opened_at
        return is_old and record.offset < self._last_finished

    def event_for(self, job: Job) -> object:
        value = self.decode(job.record) if job.value is UNDECODED else job.value
        return self.decoder.event(job.record, value)

    def timestamp_at(self, offset: int) -> int | None:
        job = self.tracker.pending.get(offset)
        if job is None and self.tracker.is_unfinished(offset):
            return self._owner.shelved_timestamp(self, offset)
        return job.record.timestamp if job else None

    def close(self) -> None:
        self.closed = True
        self._owner.reader_closed(self)
        self.tombstones = None
