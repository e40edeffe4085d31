"""Records that go to Faust's conductor and are never committed: changelogs and replies."""

import time
from collections import deque
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

from faust.types import TP

from faust_ext.adapters.faust.relay import Relay
from faust_ext.consumer.ports import FetchedBatch, Room

#: Records of one partition that may wait for the conductor.
_WAITING_RECORDS = 2000


class _Backlog:
    """The batches of one topic that may still be in the relay or in a stream's queue."""

    def __init__(self) -> None:
        self.tps: set[TP] = set()
        self.batches: deque[Room] = deque()
        self.records = self.size = 0
        #: How many of the records had not been taken at the last look, and since when.
        self.untaken, self.since = 0, time.monotonic()

    def add(self, batch: FetchedBatch) -> None:
        self.tps.add(batch.tp)
        self.batches.append(Room(len(batch.records), batch.size))
        self.records += len(batch.records)
        self.size += batch.size

    def keep_newest(self, records: int) -> None:
        if records != self.untaken:
            self.untaken, self.since = records, time.monotonic()
        while self.batches and self.records - self.batches[0].records >= records:
            gone = self.batches.popleft()
            self.records -= gone.records
            self.size -= gone.size


class RelayedTopics:
    """Faust's queues and recovery buffers count only records, so their bytes are bounded here."""

    def __init__(self, app: Any, relay: Relay, max_bytes: int) -> None:
        self._app = app
        self._relay = relay
        self._max_bytes = max_bytes
        self._backlogs: dict[str, _Backlog] = {}
        self._unflushed_bytes = 0
        self._tails = _ChangelogTails(app)

    @property
    def size(self) -> int:
        return sum(backlog.size for backlog in self._backlogs.values())

    @property
    def topics(self) -> Collection[str]:
        """Those that have records waiting."""
        return self._backlogs.keys()

    def untaken_since(self, topic: str) -> float | None:
        """Since when records of the topic have waited with none being taken."""
        return self._backlogs[topic].since if topic in self._backlogs else None

    def room(self, tp: TP) -> Room | None:
        size = self._max_bytes // max(1, len(self._backlogs))
        if (backlog := self._backlogs.get(tp.topic)) is not None:
            size -= backlog.size
        has_room = size > 0 and self._relay.waiting[tp] < _WAITING_RECORDS
        return Room(_WAITING_RECORDS, size) if has_room else None

    def has_stream(self, tp: TP) -> bool:
        return bool(self._relay.channels(tp))

    def send(self, batch: FetchedBatch) -> None:
        self._pass_on(batch)
        if batch.tp.topic in self._app.tables.changelog_topics:
            self._tails.note(batch)

    def is_shared(self, tp: TP) -> bool:
        channels = self._relay.channels(tp)
        # Otherwise the plain agents' reader gives the records to all of them.
        return bool(channels) and not any(channel.acks for channel in channels)

    def share(self, batch: FetchedBatch) -> None:
        if self.is_shared(batch.tp):
            self._pass_on(batch)

    def forget_positions(self) -> None:
        self._tails.clear()

    def _pass_on(self, batch: FetchedBatch) -> None:
        if batch.records:
            self._relay.send(batch.tp, batch.records)
            self._backlogs.setdefault(batch.tp.topic, _Backlog()).add(batch)

    def update(self) -> None:
        """Note what the streams, and table recovery, have taken since the last call."""
        self._tails.pass_on()
        relay, tables = self._relay, self._app.tables
        for topic, backlog in list(self._backlogs.items()):
            queues = {channel.queue for tp in backlog.tps for channel in relay.channels(tp)}
            queued = max((queue.qsize() for queue in queues), default=0)
            before = backlog.size
            backlog.keep_newest(queued + sum(relay.waiting[tp] for tp in backlog.tps))
            if topic in tables.changelog_topics:
                self._unflushed_bytes += before - backlog.size
            if not backlog.batches:
                del self._backlogs[topic]
        if self._unflushed_bytes >= self._max_bytes:
            self._unflushed_bytes = 0
            tables.recovery.flush_buffers()


class _ChangelogTails:
    """Tells table recovery of the offsets at a changelog's end that hold no record for it.

    Faust waits for a record at the last offset. None comes if that is a transaction's marker, or
    was aborted, compacted away or deleted.
    """

    def __init__(self, app: Any) -> None:
        self._app = app
        self._last_record: dict[TP, int] = {}
        #: The last offset that has been read, where that is not a record's.
        self._tails: dict[TP, int] = {}

    def note(self, batch: FetchedBatch) -> None:
        if batch.records:
            self._last_record[batch.tp] = batch.records[-1].offset
        if batch.end - 1 > self._last_record.get(batch.tp, -1):
            self._tails[batch.tp] = batch.end - 1

    def clear(self) -> None:
        self._last_record.clear()
        self._tails.clear()

    def pass_on(self) -> None:
        tables = self._app.tables
        for tp, tail in list(self._tails.items()):
            recovery = tables.recovery
            if tp not in recovery.active_tps and tp not in recovery.standby_tps:
                del self._tails[tp]
                continue
            active = tp in recovery.active_tps
            offsets = recovery.active_offsets if active else recovery.standby_offsets
            # Recovery ignores records up to its offset, so those on their way must get there first.
            if (seen := offsets.get(tp)) is None or seen < self._last_record.get(tp, -1):
                continue
            del self._tails[tp]
            if seen < tail:
                offsets[tp] = tail
                if tables.changelog_queue.empty():
                    # It looks whether it is done after each event, even one that it ignores.
                    message = SimpleNamespace(tp=tp, offset=-1)
                    tables.changelog_queue.put_nowait(SimpleNamespace(message=message))
