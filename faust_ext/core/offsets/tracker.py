"""The records that one reader was handed from one partition and has not finished.

Invariants:
- Every record below ``end`` is done, in ``pending``, or covered by one of ``spilled``.
  An offset that was never handed over (compaction, a transaction marker) counts as done.
- While ``inherited`` is set, it is reported unchanged. Until the reader has read to its end,
  a rerun record may still have later records of its lane ahead that must run again too.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from faust_ext.core.offsets.failure_mark import FailureMark
from faust_ext.core.offsets.progress import Progress, key_hash

#: How many of the newest offsets are always described one by one.
WINDOW = 10_000
#: A frontier costs about as much as this many single offsets.
_FRONTIER_WORTH = 3
_MAX_KEYS_OF_A_LANE = 64
_MAX_RERUN_LANES = 200_000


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
    """Knows at any instant which of a reader's records are done, and gives that as ``Progress``."""

    def __init__(self, start: Progress, failure_mark: FailureMark | None = None) -> None:
        self.pending: dict[int, Entry] = {}
        self.spilled: dict[Hashable, Spilled] = {}
        self.end = start.low
        self.inherited = start if start.end > start.low else None
        self.failure_mark = failure_mark
        self._rerun_lanes: set[Hashable] = set()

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
        rerun = self._rerun_lanes
        if self.inherited is None or len(rerun) >= _MAX_RERUN_LANES:
            return False
        undisturbed = rerun.isdisjoint(lanes) and rerun.isdisjoint(follows)
        if undisturbed and self.inherited.is_done(offset, key):
            return True
        rerun.update(lanes, leads)
        return False

    @property
    def tried_to(self) -> int:
        """The offset after the newest record that is known to fail."""
        return 0 if self.failure_mark is None else self.failure_mark.offset

    @property
    def surrendered(self) -> bool:
        return self.failure_mark is not None and self.failure_mark.surrendered()

    @property
    def reruns_lanes(self) -> bool:
        return bool(self._rerun_lanes)

    def advance(self, end: int) -> None:
        """Note that every record below ``end`` has been handed over."""
        self.end = max(self.end, end)
        if self.inherited is not None and self.end >= self.inherited.end:
            self.inherited = None
            self._rerun_lanes = set()

    def spill(self, lane: Hashable, offset: int) -> None:
        """Stop tracking a pending record singly: it now waits on disk in ``lane``."""
        summary = self.spilled.get(lane)
        if summary is None:
            summary = self.spilled[lane] = Spilled(offset)
        summary.add(offset, self.pending.pop(offset).key)

    def unspill(self, lane: Hashable, offset: int, entry: Entry) -> None:
        """Track the oldest record of ``lane`` singly again."""
        self.pending[offset] = entry
        summary = self.spilled[lane]
        summary.remove_oldest(offset)
        if not summary.count:
            del self.spilled[lane]

    @property
    def unfinished(self) -> int:
        return len(self.pending) + sum(summary.count for summary in self.spilled.values())

    @property
    def low(self) -> int:
        on_disk = min((summary.first for summary in self.spilled.values()), default=self.end)
        return min(min(self.pending, default=self.end), on_disk)

    def progress(self, *, by_key: bool = False) -> Progress:
        """What is done now. ``by_key`` is shorter for long-stuck keys, but may repeat more."""
        return replace(self.inherited or self._own_progress(by_key), surrendered=self.surrendered)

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
        progress = Progress(whole.low, whole.end, whole.holes, whole.frontiers, unfinished)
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
