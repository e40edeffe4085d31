"""The records that one reader was handed from one partition and has not finished.

Invariants:
- Every record below ``end`` is done, in ``pending``, or on disk. An offset that was never handed
  over (compaction, a transaction marker) counts as done.
- A record on disk is in one of ``spilled``, from which a summary's frontiers come, or *unlisted*.
- While ``inherited`` is set, the summary is its own, unchanged. Only ``exact`` can say what has
  been finished since, for the reason in ``catch_up.py``.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from faust_ext.core.offsets import pages
from faust_ext.core.offsets.catch_up import CatchUp
from faust_ext.core.offsets.crash_notes import CrashNotes
from faust_ext.core.offsets.failure_mark import FailureMark
from faust_ext.core.offsets.progress import MANY_RUNS, Progress, key_hash
from faust_ext.core.offsets.sieve import Sieve

#: How many of the newest offsets are always described one by one.
WINDOW = 10_000
#: A frontier costs about as much as this many single offsets.
_FRONTIER_WORTH = 3
_MAX_KEYS_OF_A_LANE = 64
#: With so few, one in 250 sets of a million other keys has a key with the same hash.
_SAFE_FRONTIERS = 16


class Keyed(Protocol):
    """A pending record, as far as the tracker is concerned."""

    @property
    def key(self) -> bytes | None: ...


Entry = TypeVar("Entry", bound=Keyed)


class Spilled:
    """What the tracker knows of one lane's records on disk. Its size does not grow with them."""

    __slots__ = ("count", "first", "keys", "unnamed_from")

    def __init__(self, first: int) -> None:
        self.first = first
        self.count = 0
        self.keys: dict[bytes | None, int] = {}
        self.unnamed_from: int | None = None

    def add(self, offset: int, key: bytes | None) -> None:
        self.count += 1
        if offset < self.first:
            self.first = offset
        known = self.keys.get(key)
        if known is not None:
            if offset < known:
                self.keys[key] = offset
        elif len(self.keys) < _MAX_KEYS_OF_A_LANE:
            self.keys[key] = offset
        elif self.unnamed_from is None or offset < self.unnamed_from:
            self.unnamed_from = offset

    def remove_oldest(self, offset: int) -> None:
        self.first = offset + 1
        self.count -= 1


class OffsetTracker(Generic[Entry]):
    """Knows at any instant which of a reader's records are done, and gives that as ``Progress``.

    ``lanes_follow_keys`` says that a Kafka key's records are all in one lane, and
    ``keys_share_no_lane`` that no other key's are.
    With ``exactly_once``, a record that is done never runs again, whatever becomes of its lane.
    """

    def __init__(
        self,
        start: Progress,
        failure_mark: FailureMark | None = None,
        *,
        lanes_follow_keys: bool = True,
        keys_share_no_lane: bool = False,
        exactly_once: bool = False,
    ) -> None:
        self.pending: dict[int, Entry] = {}
        self.spilled: dict[Hashable, Spilled] = {}
        self.end = start.low
        self.failure_mark = failure_mark
        self._lanes_follow_keys = lanes_follow_keys
        self._keys_share_no_lane = keys_share_no_lane
        self._exactly_once = exactly_once
        self._catch_up = CatchUp(start) if start.end > start.low else None
        self._on_disk: dict[int, int] = {}
        #: How many records are on disk, and how many of those are in none of ``spilled``.
        self._on_disk_count = self._unlisted = 0
        self._crash_notes: Callable[[], CrashNotes | None] = lambda: None

    @property
    def inherited(self) -> Progress | None:
        """The checkpoint that it started from, until it has read to the end of that."""
        return None if self._catch_up is None else self._catch_up.inherited

    def was_done(
        self,
        offset: int,
        key: bytes | None,
        lanes: Iterable[Hashable],
        *,
        follows: Iterable[Hashable] = (),
        leads: Iterable[Hashable] = (),
    ) -> bool:
        """Whether an earlier owner's work on this record stands. Ask in log order.

        Once a record runs again so does the rest of its lanes, whatever the checkpoint says.
        So does each later record that ``follows`` something that it ``leads``.
        """
        if self._catch_up is None:
            return False
        if self._exactly_once:
            return self._catch_up.was_done(offset, key, (), ())
        return self._catch_up.was_done(offset, key, (*lanes, *follows), (*lanes, *leads))

    def sieve(self, start: int) -> Sieve | None:
        """For a fetch from ``start``, if some of its records will be of no use here."""
        if self._catch_up is not None and self._keys_share_no_lane:
            return self._catch_up.sieve(start)
        return Sieve(start, self.end, (), set()) if start < self.end else None

    @property
    def tried_to(self) -> int:
        """The offset after the newest record that is known to fail."""
        return 0 if self.failure_mark is None else self.failure_mark.offset

    @property
    def surrendered(self) -> bool:
        return self.failure_mark is not None and self.failure_mark.surrendered()

    @property
    def reruns_lanes(self) -> bool:
        return self._catch_up is not None and self._catch_up.reruns_lanes

    def take_crash_notes_from(self, source: Callable[[], CrashNotes | None]) -> None:
        self._crash_notes = source

    def crash_notes(self) -> CrashNotes | None:
        return self._crash_notes()

    def advance(self, end: int) -> None:
        """Note that every record below ``end`` has been handed over."""
        self.end = max(self.end, end)
        if self._catch_up is not None and self.end >= self._catch_up.inherited.end:
            self._catch_up = None

    def spill(self, lane: Hashable | None, offset: int) -> None:
        """Stop tracking a pending record singly: it now waits on disk, in ``lane`` or unlisted."""
        key = self.pending.pop(offset).key
        pages.add(self._on_disk, (offset,))
        self._on_disk_count += 1
        if lane is None:
            self._unlisted += 1
            return
        summary = self.spilled.get(lane)
        if summary is None:
            summary = self.spilled[lane] = Spilled(offset)
        summary.add(offset, key)

    def unspill(self, lane: Hashable | None, offset: int, entry: Entry) -> None:
        """Track the oldest record of ``lane``, or any unlisted one, singly again."""
        self.pending[offset] = entry
        pages.remove(self._on_disk, offset)
        self._on_disk_count -= 1
        if lane is None:
            self._unlisted -= 1
            return
        summary = self.spilled[lane]
        summary.remove_oldest(offset)
        if not summary.count:
            del self.spilled[lane]

    def unlist(self, lane: Hashable) -> None:
        """Keep nothing in memory for that lane. Its records are unlisted from now on."""
        if (summary := self.spilled.pop(lane, None)) is not None:
            self._unlisted += summary.count

    def is_unfinished(self, offset: int) -> bool:
        """Of a record that has been handed over."""
        return offset in self.pending or pages.has(self._on_disk, offset)

    def count_unfinished(self, start: int) -> int:
        return pages.count(self._on_disk, start) + sum(offset >= start for offset in self.pending)

    @property
    def unfinished(self) -> int:
        return len(self.pending) + self._on_disk_count

    @property
    def low(self) -> int:
        if self._unlisted:
            on_disk = pages.lowest(self._on_disk, self.end)
        else:
            on_disk = min((summary.first for summary in self.spilled.values()), default=self.end)
        return min(min(self.pending, default=self.end), on_disk)

    @property
    def summary_is_exact(self) -> bool:
        """Whether ``progress()`` has every finished record as done, but for a hash collision."""
        if (catch_up := self._catch_up) is not None:
            return not (catch_up.inherited.page_count or catch_up.has_finished_any(self.unfinished))
        if not self._on_disk_count:
            return True
        if self._exactly_once:  # a hash collision would make a duplicate
            return False
        if self._unlisted or not self._lanes_follow_keys or len(self.spilled) > _SAFE_FRONTIERS:
            return False
        # An empty key has the same hash as none.
        return all(len(each.keys) == 1 and all(each.keys) for each in self.spilled.values())

    def exact(self) -> Progress:
        """What is done now, with nothing left out."""
        missing, catch_up = dict(self._on_disk), self._catch_up
        pages.add(missing, self.pending)
        if catch_up is None:
            whole = Progress(self.low, self.end, unfinished=self.unfinished, missing=missing)
            progress = self._marked(whole)
        elif catch_up.has_finished_any(self.unfinished):
            progress = catch_up.progress(self.end, missing, self.unfinished)
        else:
            progress = catch_up.inherited
        return replace(progress, surrendered=self.surrendered, crashes=None)

    def progress(self, *, by_key: bool = False, most_runs: int = MANY_RUNS) -> Progress:
        """A summary. ``by_key`` is shorter for long-stuck keys, but may repeat more."""
        if (inherited := self.inherited) is not None:
            summary = inherited.summary(most_runs)
        else:
            summary = (
                self.exact().summary(most_runs) if self._unlisted else self._own_progress(by_key)
            )
        return replace(summary, surrendered=self.surrendered, crashes=None)

    def _own_progress(self, by_key: bool) -> Progress:
        end = self.end
        frontiers: dict[int, int] = {}
        for summary in self.spilled.values():
            for key, first in summary.keys.items():
                _lower(frontiers, key_hash(key), max(first, summary.first))
            if summary.unnamed_from is not None:
                end = min(end, max(summary.unnamed_from, summary.first))
        offsets = sorted(self.pending)
        if by_key:
            offsets = _fold_old_keys(offsets, self.pending, self.end - WINDOW, frontiers)
        whole = Progress(self.low, self.end, _runs(offsets), frontiers).cut_at(end)
        # What the cut dropped is counted by the lag beyond the end.
        unfinished = max(0, self.unfinished - (self.end - whole.end))
        return self._marked(replace(whole, unfinished=unfinished))

    def _marked(self, progress: Progress) -> Progress:
        if self.failure_mark is None or progress.low == self.end:
            return progress
        return self.failure_mark.added_to(progress)


def _lower(frontiers: dict[int, int], key: int, offset: int) -> None:
    frontiers[key] = min(offset, frontiers.get(key, offset))


def _fold_old_keys(
    offsets: list[int], pending: Mapping[int, Keyed], before: int, frontiers: dict[int, int]
) -> list[int]:
    """Give keys with several old records a frontier, and return the offsets left to list."""
    old = Counter(pending[offset].key for offset in offsets if offset < before)
    rest = []
    for offset in offsets:
        key = pending[offset].key
        if key is not None and old[key] >= _FRONTIER_WORTH:
            _lower(frontiers, key_hash(key), offset)
        else:
            rest.append(offset)
    return rest


def _runs(offsets: list[int]) -> list[int]:
    if not offsets:
        return []
    stop = offsets[0]
    bounds = [stop]
    for offset in offsets:
        if offset != stop:
            bounds += (stop, offset)
        stop = offset + 1
    bounds.append(stop)
    return bounds
