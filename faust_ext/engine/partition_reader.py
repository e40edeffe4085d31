"""One stage's records from one partition, from their arrival until they are done."""

from __future__ import annotations

import time
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from faust_ext.core.offsets.failure_mark import FailureMark
from faust_ext.core.offsets.progress import Progress
from faust_ext.core.offsets.tracker import OffsetTracker
from faust_ext.core.scheduling.job import UNDECODED, Decoder, Job, Record
from faust_ext.core.scheduling.tombstones import TombstoneOrder
from faust_ext.worker.kafka import TP

if TYPE_CHECKING:
    from faust_ext.engine.stage import Stage


class PartitionReader:
    def __init__(
        self,
        stage: Stage,
        tp: TP,
        decoder: Decoder,
        start: Progress,
        *,
        first_reader: bool,
    ) -> None:
        self._stage = stage
        self.tp = tp
        self.topic, self.partition = tp
        self.decoder = decoder
        self.decode = decoder.value
        #: Of a partition's readers, the first one reports its messages to Faust's sensors.
        self.first_reader = first_reader
        self.tracker: OffsetTracker[Job] = OffsetTracker(start)
        self.failure_mark = self.tracker.failure_mark = FailureMark(start)
        self.tombstones: TombstoneOrder | None = None
        if stage.key_extractor.keys_from_values:
            most_keys = 2 * stage.settings.ext_max_buffered_records
            self.tombstones = TombstoneOrder(most_keys, stage.key_extractor.shares_tombstones_lane)
        self._opened_at = time.time()
        self._last_finished = -1
        self.closed = False
        self.size = 0
        self.shelved = 0
        #: Records whose body has ended for good, and of those the ones that are done.
        self.ran = 0
        self.finished = 0

    @property
    def buffered(self) -> int:
        return len(self.tracker.pending) - self.shelved

    def accept(self, records: Sequence[Record]) -> None:
        stage, tracker = self._stage, self.tracker
        if self.first_reader:
            stage.observers.records_arrived(self.tp, len(records), records[-1].offset)
        jobs = stage.key_extractor.jobs(self, records, self.decode, sized=bool(stage.topics))
        if tracker.inherited is not None:
            jobs = [job for job in jobs if not self._stays_done(job)]
        pending = tracker.pending
        size = 0
        for job in jobs:
            pending[job.record.offset] = job
            size += job.size
        self.size += size
        if self.tombstones is not None:
            self.tombstones.add(jobs)
            if self.tombstones.in_force:
                stage.tombstone_arrived()
        stage.add(self.partition, jobs)

    def _stays_done(self, job: Job) -> bool:
        tracker, failure = self.tracker, job.failure
        lanes = self._stage.key_extractor.lanes_of(job)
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
        causality = self._stage.causality
        if causality is None or not causality.takes_over(job):
            self.finish(job)

    def finish(self, job: Job) -> None:
        self._last_finished = offset = job.record.offset
        del self.tracker.pending[offset]
        self.size -= job.size
        self.finished += 1

    def failed_before(self, job: Job) -> bool:
        """Whether an earlier owner left it failing. That it fails here says nothing of the host."""
        stage, record = self._stage, job.record
        if record.offset < self.failure_mark.inherited:
            return True
        if stage.settings.ext_max_checkpoint_chars or not stage.body_successes:
            return False
        # With checkpoints off, the best sign is an old record that later ones have passed.
        is_old = (record.timestamp or 0) / 1000 < self._opened_at
        return is_old and record.offset < self._last_finished

    def event_for(self, job: Job) -> Any:
        value = self.decode(job.record) if job.value is UNDECODED else job.value
        return self.decoder.event(job.record, value)

    def timestamp_at(self, offset: int) -> int | None:
        job = self.tracker.pending.get(offset)
        return job.record.timestamp if job else None

    def close(self) -> None:
        self.closed = True
        self._stage.reader_closed(self)
