"""One owned partition: its readers, where fetching stands, and what to commit."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from faust_ext.consumer.partition_state import TRANSITIONS, PartitionEvent, PartitionState
from faust_ext.core.offsets.chain import Chain
from faust_ext.core.offsets.checkpoint import Commit, UnusableCheckpoint, read_checkpoint
from faust_ext.core.offsets.draft import Draft, Saved, Source, draft_commit
from faust_ext.core.offsets.extension import Detail, Pointer, assemble, read_extension
from faust_ext.core.offsets.progress import Progress
from faust_ext.core.offsets.recount import Recount
from faust_ext.core.offsets.sieve import Sieve
from faust_ext.core.offsets.tracker import OffsetTracker
from faust_ext.core.record import Record
from faust_ext.worker.kafka import TP

log = logging.getLogger("faust_ext.transport.partition")


class Reader(Protocol):
    """One ``@ext.agent`` on one partition, or all the plain agents on it."""

    tracker: OffsetTracker[Any]
    #: Records and bytes in memory, and records done so far.
    size: int
    finished: int

    @property
    def buffered(self) -> int: ...

    def accept(self, records: Sequence[Record]) -> None:
        """Take records, none of which it has had before, in log order."""

    def timestamp_at(self, offset: int) -> int | None: ...

    def close(self) -> None: ...


#: Makes a reader, given its progress so far.
Opener = Callable[[Progress], Reader]


class Partition:
    """Hands each fetched batch to every reader, and joins their progress into one commit."""

    def __init__(self, tp: TP, openers: Mapping[bytes, Opener], owned_since: int = 0) -> None:
        self.tp = tp
        self.state = PartitionState.OPENED
        #: The generation of the group in which it was opened.
        self.owned_since = owned_since
        self.openers = openers
        self.readers: dict[bytes, Reader] = {}
        #: Inherited progress of readers that have unfinished records and are not here. An agent
        #: that a service makes may still come, so commits include it until ``drop_unclaimed``.
        self._unclaimed: dict[bytes, Progress] = {}
        #: The next offset to fetch. None while a new group waits to learn where it starts.
        self.position: int | None = None
        #: Until there is a position, where the first batch that had to be dropped began.
        self._dropped_from: int | None = None
        #: While set, a batch that arrives was asked for from an old position.
        self.must_seek = False
        #: How far the inherited checkpoint reaches, until a fetch shows that the log does too.
        self._checkpoint_end = 0
        #: Cleared once there can be no ``sieve``, until a reader is opened.
        self.catching_up = False
        self.highwater: int | None = None
        self.committed: Commit | None = None
        self.chain = Chain(*tp)
        #: The Kafka timestamp, in seconds, of the oldest unfinished record at the last commit.
        self.oldest_timestamp: float | None = None
        #: That record's offset, and since when it has been the oldest, by the monotonic clock.
        self.oldest_offset: int | None = None
        self.oldest_since = 0.0
        #: Records that Kafka deleted before they ran, since the last ``take_deleted``.
        self.deleted = 0
        self._recounts: list[Recount] = []
        self._topic_id: object = None

    def handle(self, event: PartitionEvent) -> None:
        self.state = TRANSITIONS[self.state].get(event, self.state)

    def restore(
        self, committed: Commit, pointer: Pointer | None = None, detail: Detail | None = None
    ) -> None:
        """Resume from the group's last commit, and from what it names in the checkpoint topic."""
        self.committed = committed
        self.chain.note_committed(pointer)
        try:
            saved = _saved_progress(committed, detail)
        except UnusableCheckpoint as reason:
            self._ignore_checkpoint(committed.offset, reason)
            return
        self.start(committed.offset, saved)
        self._checkpoint_end = max((progress.end for progress in saved.values()), default=0)
        self._unclaimed = {
            name: progress
            for name, progress in saved.items()
            if name not in self.readers and progress.low < self._checkpoint_end
        }

    def drop_unclaimed(self) -> None:
        """Take their agents for removed or renamed, so that the commit can move on."""
        if self._unclaimed:
            log.warning(
                "The checkpoint of %s[%d] has unfinished records from offset %d for an agent that "
                "has not started within ext_slow_record_timeout. It is taken for removed or "
                "renamed, and the commit moves on. If it is only late, make it sooner or raise "
                "that setting.",
                *(*self.tp, min(progress.low for progress in self._unclaimed.values())),
            )
            self._unclaimed = {}

    def _ignore_checkpoint(self, offset: int, reason: object) -> None:
        log.warning(
            "Ignoring the checkpoint of %s[%d], because %s. Every record from offset %d runs.",
            *(*self.tp, reason, offset),
        )
        self.start(offset, {})

    def start(self, offset: int, saved: Mapping[bytes, Progress]) -> None:
        """Open every reader afresh: from its ``saved`` progress, or else from ``offset``."""
        self._close_readers()
        self._checkpoint_end = 0
        self._open(offset, saved)

    def reread(self, name: bytes) -> None:
        """Give one reader all that it has not finished again."""
        if name in self.readers:
            reader = self.readers.pop(name)
            notes = reader.tracker.crash_notes()
            progress = replace(reader.tracker.exact(), crashes=notes and notes.at_rest())
            reader.close()
            self._open(progress.low, {name: progress})

    def reopen(self, openers: Mapping[bytes, Opener]) -> None:
        """Carry on after a rebalance, with the readers that there now are."""
        self.handle(PartitionEvent.OPEN)
        self.openers = openers
        if self.readers:
            low = min([self.low, *(progress.low for progress in self._unclaimed.values())])
            for name in self.readers.keys() - openers.keys():
                self.readers.pop(name).close()
            claimed = self._unclaimed.keys() & openers.keys()
            self._open(low, {name: self._unclaimed.pop(name) for name in claimed})

    def _open(self, offset: int, saved: Mapping[bytes, Progress]) -> None:
        for name, opener in self.openers.items():
            if name not in self.readers:
                self.readers[name] = opener(saved.get(name, Progress(offset, offset)))
        self.position = min(reader.tracker.end for reader in self.readers.values())
        self.must_seek = self.catching_up = True
        self._recounts = []

    def seek_again(self) -> None:
        """A fetch may have been dropped, or the Kafka client has forgotten where it was."""
        self.must_seek = True

    def note_dropped(self, start: int) -> None:
        """The Kafka client has moved past a batch that did not reach ``accept``."""
        if self._dropped_from is None:
            self._dropped_from = start
        self.must_seek = True

    def take_seek(self) -> int | None:
        """Where the fetch that is about to be made must start, if not where the last ended."""
        must_seek, self.must_seek = self.must_seek, False
        if not must_seek:
            return None
        return self._dropped_from if self.position is None else self.position

    def sieve(self) -> Sieve | None:
        """For the fetch that is about to be made, while every reader is catching up or ahead."""
        if (start := self.position) is None or self._recounts:
            return None
        joined = None
        for reader in self.readers.values():
            if (sieve := reader.tracker.sieve(start)) is None:
                self.catching_up = False
                return None
            if joined is not None:
                sieve.widen(joined)
            joined = sieve
        return joined

    def take_deleted(self) -> int:
        deleted, self.deleted = self.deleted, 0
        return deleted

    def is_same_topic(self, topic_id: object) -> bool:
        """If the topic was deleted and made again, its offsets mean nothing, so start afresh."""
        before, self._topic_id = self._topic_id, topic_id or self._topic_id
        if before in (None, self._topic_id):
            return True
        log.warning("%s[%d] was deleted and made again, so it is read from its start", *self.tp)
        self._start_again(0, lost_from=0)
        self.committed = None  # Kafka has dropped it
        return False

    def _start_again(self, offset: int, *, lost_from: int) -> None:
        """Unfinished records from ``lost_from`` on are not in the log, so they will never run."""
        lost = (each.tracker.count_unfinished(lost_from) for each in self.readers.values())
        self.deleted += max(lost, default=0)
        self.start(offset, {})

    def accept(self, start: int, end: int, records: Sequence[Record], highwater: int) -> None:
        """Take the log's records from ``start`` to before ``end``, less any that were sifted."""
        self.highwater = highwater
        if self.committed is not None and self._checkpoint_end > highwater:
            self._ignore_checkpoint(self.committed.offset, "it reaches past the end of the log")
            return
        self._checkpoint_end = 0
        if self.position not in (None, start):
            log.warning(
                "Kafka no longer has offset %d of %s[%d], so reading goes on at %d",
                *(self.position, *self.tp, start),
            )
        if self.position is None or start < self.position:
            self._start_again(start, lost_from=highwater)
            self.must_seek = False
        elif start > self.position:
            self._count_deleted(start)
        if self._recounts:
            self._recount(records, end)
        self.position = end
        for reader in self.readers.values():
            seen = reader.tracker.end
            fresh = records if start >= seen else [r for r in records if r.offset >= seen]
            if fresh:
                reader.accept(fresh)
            reader.tracker.advance(end)

    def _count_deleted(self, log_start: int) -> None:
        trackers = [each.tracker for each in self.readers.values()]
        known = max(_not_done(tracker, log_start) for tracker in trackers)
        self.deleted += known
        self._recounts = [
            Recount(saved, known)
            for tracker in trackers
            if (saved := tracker.inherited) and tracker.end == saved.low < log_start < saved.end
        ]

    def _recount(self, records: Sequence[Record], end: int) -> None:
        for recount in self._recounts:
            recount.see(records)
        if all(recount.end <= end for recount in self._recounts):
            self.deleted += max(0, *(recount.missing for recount in self._recounts))
            self._recounts = []

    @property
    def low(self) -> int:
        return min(reader.tracker.low for reader in self.readers.values())

    @property
    def stamp(self) -> list[object]:
        """A cheap value that differs from the last one whenever the next commit might."""
        stamp: list[object] = [
            (each, each.tracker.end, each.tracker.tried_to, each.tracker.surrendered, each.finished)
            for each in self.readers.values()
        ]
        stamp += (each.tracker.crash_notes() for each in self.readers.values())
        stamp += self._unclaimed
        return stamp

    def draft(self, limit: int, *, may_overflow: bool) -> Draft:
        sources: dict[bytes, Source] = {name: each.tracker for name, each in self.readers.items()}
        sources |= {name: Saved(progress) for name, progress in self._unclaimed.items()}
        draft = draft_commit(sources, limit, may_overflow=may_overflow)
        self._note_oldest(draft.summary.offset)
        return draft

    def _note_oldest(self, low: int) -> None:
        """Find the record that holds the commit back, for health."""
        readers = self.readers
        if self._unclaimed:  # health is about the readers that are here
            low = min((each.tracker.inherited or each.tracker).low for each in readers.values())
        stamps = [reader.timestamp_at(low) for reader in readers.values()]
        self.oldest_timestamp = next((ms / 1000 for ms in stamps if ms and ms > 0), None)
        oldest = low if any(each.tracker.unfinished for each in readers.values()) else None
        if oldest != self.oldest_offset:
            self.oldest_offset, self.oldest_since = oldest, time.monotonic()

    def note_committed(self, commit: Commit) -> list[bytes]:
        """Returns the keys in the checkpoint topic that it has made needless."""
        self.committed = commit
        return self.chain.note_committed(read_extension(commit).pointer)

    def note_commit_in_doubt(self) -> None:
        """The broker may or may not have stored the last one, so the next must differ from it."""
        if self.committed is not None:
            self.committed = Commit(self.committed.offset, "unknown")

    def close(self) -> None:
        self.handle(PartitionEvent.CLOSE)
        self._close_readers()

    def _close_readers(self) -> None:
        for reader in self.readers.values():
            reader.close()
        self.readers, self._unclaimed = {}, {}


def _saved_progress(commit: Commit, detail: Detail | None) -> dict[bytes, Progress]:
    """By reader: from the detail if there is one, and otherwise from the summary."""
    saved, extension = read_checkpoint(commit.offset, commit.metadata), read_extension(commit)
    if extension.sections is not None:
        detail = assemble([extension.sections])
    saved = saved if detail is None else dict(detail)
    for name, notes in extension.crashes.items():
        progress = saved.get(name, Progress(commit.offset, commit.offset))
        saved[name] = replace(progress, crashes=progress.crashes or notes)
    return saved


def _not_done(tracker: OffsetTracker[Any], stop: int) -> int:
    """How many offsets below ``stop`` the reader has not been handed, and are not known as done."""
    progress = tracker.inherited or Progress(tracker.end, tracker.end)
    return progress.count_not_done(tracker.end, stop)
