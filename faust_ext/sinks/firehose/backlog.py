"""The events that Firehose has not accepted yet, and how they form records and batches.

No I/O and no clock. An entry is one Firehose record. From ``add`` until ``settle`` it is in
exactly one place: queued, taken for a call, or deferred. Only a queued entry that was never
taken may still grow.
"""

import heapq
from collections import OrderedDict, deque
from collections.abc import Iterable

from faust_ext.sinks.firehose.limits import (
    MAX_CALL_BYTES,
    MAX_CALL_RECORDS,
    MAX_PACKED_EVENTS,
    MAX_RECORD_BYTES,
    billed_size,
)
from faust_ext.worker.scope import Completion

#: Past this, waiting for a bigger batch saves nothing.
BATCH_BYTES = 1_000_000
#: A packed record stops at a billing step if it uses this share of what is billed.
GOOD_FILL = 0.95


class Entry:
    """One Firehose record, with one completion (or ``None``) for each event in it."""

    __slots__ = ("completions", "data", "failures", "number")

    def __init__(self, number: int, data: bytes | bytearray, completion: Completion | None) -> None:
        self.number = number
        self.data = data
        self.completions = [completion]
        self.failures = 0

    def count_failure(self) -> int:
        self.failures += 1
        return self.failures


class Backlog:
    """A sink's buffer: queues events, hands them out in batches, and knows when it is full."""

    def __init__(self, *, pack: bool, max_events: int, max_bytes: int) -> None:
        #: Undelivered events and their bytes, wherever they are.
        self.events = 0
        self.bytes = 0
        #: The number of the newest entry.
        self.newest = 0
        self.full = False
        #: Whether enough is queued for a call that need not linger.
        self.has_batch = False
        self.queue: deque[Entry] = deque()
        self._queued_bytes = 0
        self._pack = pack
        self._max_events = max_events
        self._max_bytes = max_bytes
        # To find its first entry, a plain dict would scan past all that were deleted before it.
        self._undelivered: OrderedDict[int, Entry] = OrderedDict()
        self._deferred: list[tuple[float, int, list[Entry]]] = []
        #: With ``pack``, the entry that the next event may join, and its billed size so far.
        self._open: Entry | None = None
        self._open_billed = 0

    def add(self, data: bytes, completion: Completion | None) -> bool:
        """Queue an event. True if that began the queue, completed a batch or filled up."""
        queue = self.queue
        size = len(data)
        changed = not queue
        if self._open is None or not self._join(self._open, data, completion):
            self.newest = number = self.newest + 1
            if self._pack:
                self._open = entry = Entry(number, bytearray(data), completion)
                self._open_billed = billed_size(size)
            else:
                entry = Entry(number, data, completion)
            self._undelivered[number] = entry
            queue.append(entry)
        self.events += 1
        self.bytes += size
        self._queued_bytes += size
        if not self.has_batch and (
            len(queue) >= MAX_CALL_RECORDS or self._queued_bytes >= BATCH_BYTES
        ):
            self.has_batch = changed = True
        if self.events >= self._max_events or self.bytes >= self._max_bytes:
            self.full = changed = True
        return changed

    def _join(self, entry: Entry, data: bytes, completion: Completion | None) -> bool:
        if len(entry.completions) >= MAX_PACKED_EVENTS:
            return False
        joined = len(entry.data) + len(data)
        if joined > self._open_billed:
            well_filled = len(entry.data) >= GOOD_FILL * self._open_billed > 0
            if well_filled or joined > MAX_RECORD_BYTES:
                return False
            self._open_billed = billed_size(joined)
        # Hot path: a method of Entry would add a call for each packed event.
        entry.data += data
        entry.completions.append(completion)
        return True

    def take(self, budget: float = MAX_CALL_BYTES) -> list[Entry]:
        """The next call's entries: within ``budget`` bytes, but at least one if any is queued."""
        queue = self.queue
        budget = min(budget, MAX_CALL_BYTES)
        batch: list[Entry] = []
        total = 0
        for _ in range(min(len(queue), MAX_CALL_RECORDS)):
            size = len(queue[0].data)
            if total + size > budget and batch:
                break
            total += size
            batch.append(queue.popleft())
        if not queue:
            self._open = None
        self._count_queued(-total)
        return batch

    def settle(self, entries: Iterable[Entry]) -> None:
        """Forget taken entries that Firehose accepted, or never will."""
        undelivered = self._undelivered
        events, size = self.events, self.bytes
        for entry in entries:
            del undelivered[entry.number]
            events -= len(entry.completions)
            size -= len(entry.data)
        self.events, self.bytes = events, size
        # Stay full until a quarter is free, or each accepted batch would wake every waiting agent.
        if events <= self._max_events * 0.75 and size <= self._max_bytes * 0.75:
            self.full = False

    def take_all(self) -> list[Entry]:
        """Every entry that is not in a call."""
        self.requeue(float("inf"))
        entries, self._open = list(self.queue), None
        self.queue.clear()
        self._count_queued(-self._queued_bytes)
        return entries

    def defer(self, entries: list[Entry], until: float) -> None:
        """Set taken entries aside. The rest of the queue goes on without them."""
        heapq.heappush(self._deferred, (until, entries[0].number, entries))

    def requeue(self, now: float) -> bool:
        """Put the deferred entries that are due at the front. True if there were any."""
        due: list[Entry] = []
        while self._deferred and self._deferred[0][0] <= now:
            due += heapq.heappop(self._deferred)[2]
        self.queue.extendleft(reversed(due))
        self._count_queued(sum(len(entry.data) for entry in due))
        return bool(due)

    @property
    def next_due(self) -> float:
        return self._deferred[0][0] if self._deferred else float("inf")

    @property
    def oldest(self) -> Entry | None:
        return next(iter(self._undelivered.values()), None)

    def delivered_through(self, number: int) -> bool:
        oldest = self.oldest
        return oldest is None or oldest.number > number

    def _count_queued(self, change: int) -> None:
        self._queued_bytes += change
        self.has_batch = len(self.queue) >= MAX_CALL_RECORDS or self._queued_bytes >= BATCH_BYTES
