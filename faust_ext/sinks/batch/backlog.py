"""The values that a ``BatchSink`` has not stored yet, and which of them the next call carries.

No I/O and no clock. An entry is in exactly one place: ``queue``, a batch in ``retries``, a call,
or ``_in_doubt``. Retries go before the queue, which keeps the order.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from faust_ext.worker.scope import Claim, TrackedOutput


@dataclass(slots=True, eq=False)
class Entry:
    """One value."""

    number: int
    #: As it was given, and as ``write`` gets it.
    value: object
    data: object
    output: TrackedOutput
    #: The trace context of its record.
    trace: object = None
    #: Calls in which it failed on its own account: alone, or named by ``write``.
    failures: int = 0
    #: It was stored out of turn, to see whether the destination works.
    stored_early: bool = False


@dataclass(slots=True, eq=False)
class Batch:
    """The entries of one call."""

    entries: list[Entry]
    #: If a bad value may have made it fail, or the batch that it is part of: how many calls had
    #: succeeded by then.
    failing_since: int | None = None
    #: Whether this batch itself has failed in that way, and not only one that it was split from.
    has_failed: bool = False


def claims_on(entries: Iterable[Entry]) -> dict[TrackedOutput, Claim]:
    """Each output is asked once, since that of a ``take()`` batch looks at all of its records."""
    return {output: output.claim() for output in {entry.output for entry in entries}}


class Backlog:
    """A sink's buffer. ``settle`` hears of entries that leave it without another call."""

    def __init__(self, max_records: int, limit: int, settle: Callable[[list[Entry]], None]) -> None:
        self.queue: deque[Entry] = deque()
        self.retries: deque[Batch] = deque()
        #: The number of the newest entry.
        self.newest = 0
        self.full = False
        self._max_records = max_records
        self._limit = limit
        self._settle = settle
        self._unsettled: OrderedDict[int, Entry] = OrderedDict()
        #: Their records may be another worker's by now, whose newer values they would overwrite.
        self._in_doubt: list[Entry] = []
        self._lanes_in_doubt: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._unsettled)

    @property
    def in_doubt(self) -> int:
        return len(self._in_doubt)

    @property
    def has_batch(self) -> bool:
        return len(self.queue) >= self._max_records

    @property
    def oldest(self) -> Entry | None:
        return next(iter(self._unsettled.values()), None)

    def settled_through(self, number: int) -> bool:
        oldest = self.oldest
        return oldest is None or oldest.number > number

    def add(self, value: object, data: object, output: TrackedOutput, trace: object) -> bool:
        """True if that began the queue, completed a batch or filled up."""
        self.newest = number = self.newest + 1
        self._unsettled[number] = entry = Entry(number, value, data, output, trace)
        self.queue.append(entry)
        if len(self._unsettled) >= self._limit:
            self.full = True
        return self.full or len(self.queue) in (1, self._max_records)

    def remove(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            del self._unsettled[entry.number]
        # Room for a batch at a time lets agents fill it while the next call is under way.
        if self._limit - len(self._unsettled) >= min(self._max_records, self._limit / 4):
            self.full = False

    def waiting(self) -> Iterator[Entry]:
        """Those that wait for a call, in order."""
        for batch in self.retries:
            yield from batch.entries
        yield from self.queue

    def take(self) -> Batch | None:
        """The next call's entries, or None if all that was next needs no call now."""
        if self.retries:
            batch = self.retries.popleft()
        else:
            count = min(len(self.queue), self._max_records)
            batch = Batch([self.queue.popleft() for _ in range(count)])
        batch.entries = self._writable(batch.entries)
        return batch if batch.entries else None

    def review_doubts(self) -> None:
        """Call it before ``take``. What is no longer in doubt goes first."""
        entries, self._in_doubt = sorted(self._in_doubt, key=lambda entry: entry.number), []
        self._lanes_in_doubt.clear()
        entries, size = self._writable(entries), self._max_records
        batches = [Batch(entries[at : at + size]) for at in range(0, len(entries), size)]
        self.retries.extendleft(reversed(batches))

    def _writable(self, entries: list[Entry]) -> list[Entry]:
        writable, settled, lanes = [], [], self._lanes_in_doubt
        claims = claims_on(entries)
        for entry in entries:
            claim = claims[entry.output]
            if claim == "moved":
                settled.append(entry)
            elif claim == "in doubt" or (lanes and entry.output.lane in lanes):
                self._in_doubt.append(entry)
                lanes.add(entry.output.lane)
            elif entry.stored_early:
                settled.append(entry)
            else:
                writable.append(entry)
        if settled:
            self._settle(settled)
        return writable
