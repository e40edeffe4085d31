"""One reader's done records on one partition, as a value.

Every change made here only ever moves records from done to not done, so the worst it can
cause is repeated work.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import merge
from typing import NamedTuple
from zlib import crc32

from faust_ext.core.offsets import pages
from faust_ext.core.offsets.crash_notes import CrashNotes

#: A frontier with a higher number is no key's, but a mark.
KEY_HASHES = 2**32
#: Runs of unfinished records in a summary that has no detail behind it.
MANY_RUNS = 20_000


def key_hash(key: bytes | None) -> int:
    return crc32(key or b"")


class Redone(NamedTuple):
    """Records that ran again under an owner that read no further than ``checked``.

    The later records of their lanes, from there on, have yet to run again after them.
    """

    checked: int
    offsets: pages.Pages


@dataclass(frozen=True)
class Progress:
    """What a checkpoint stores for one reader."""

    #: Every record below this offset is done.
    low: int
    #: No record at or above this offset is done.
    end: int
    #: Rising offsets in pairs: each ``[start, stop)`` is a run of records that are not done.
    holes: Sequence[int] = ()
    #: Key hash to the offset from which that key's records are not done.
    frontiers: Mapping[int, int] = field(default_factory=dict)
    #: How many records below ``end`` are not done. For reports only.
    unfinished: int = 0
    #: An owner gave up because its records failed, and none has succeeded since.
    surrendered: bool = False
    #: More records that are not done. These and the rest have no place in a ``summary``.
    missing: pages.Pages = field(default_factory=dict)
    #: The one that was checked furthest comes first.
    redone: Sequence[Redone] = ()
    crashes: CrashNotes | None = None

    @property
    def page_count(self) -> int:
        return len(self.missing) + sum(len(each.offsets) for each in self.redone)

    def is_done(self, offset: int, key: bytes | None) -> bool:
        if offset < self.low:
            return True
        if offset >= self.end or bisect_right(self.holes, offset) % 2:
            return False
        if self.missing and pages.has(self.missing, offset):
            return False
        return offset < self.frontiers.get(key_hash(key), self.end)

    def listed(self, start: int, stop: int) -> Iterator[int]:
        """The offsets in ``[start, stop)`` that it names singly, as not done or as redone."""
        before = bisect_right(self.holes, start) // 2 * 2
        holes = self.holes[before : bisect_right(self.holes, stop) + 1]
        runs = list(zip(holes[::2], holes[1::2], strict=False))
        for bitmap in (self.missing, *(each.offsets for each in self.redone)):
            runs += pages.runs(pages.between(bitmap, start, stop))
        for first, last in runs:
            yield from range(max(first, start), min(last, stop))

    def count_not_done(self, start: int, stop: int) -> int:
        """At least so many offsets in ``[start, stop)`` are not done. A frontier hides some."""
        beyond = max(0, stop - max(start, self.end))
        runs = zip(self.holes[::2], self.holes[1::2], strict=True)
        listed = sum(max(0, min(stop, last) - max(start, first)) for first, last in runs)
        firsts = (first for key, first in self.frontiers.items() if key < KEY_HASHES)
        listed += sum(start <= first < stop for first in firsts)
        listed += pages.count(self.missing, start) - pages.count(self.missing, max(start, stop))
        outside = max(0, start - self.low) + max(0, self.end - stop)
        return max(listed, self.unfinished - outside) + beyond

    def summary(self, most_runs: int) -> "Progress":
        """With holes in place of pages, as far as so many go."""
        if not self.page_count:
            return self
        own = zip(self.holes[::2], self.holes[1::2], strict=True)
        holes: list[int] = []
        end = self.end
        redone = (pages.runs(each.offsets) for each in self.redone)
        for start, stop in merge(own, pages.runs(self.missing), *redone):
            if holes and start <= holes[-1]:
                holes[-1] = max(holes[-1], stop)
            elif len(holes) < 2 * most_runs:
                holes += (start, stop)
            else:
                end = start
                break
        whole = Progress(
            self.low, self.end, holes, self.frontiers, self.unfinished, self.surrendered
        )
        return whole.cut_at(end)

    @property
    def facts(self) -> int:
        return len(self.holes) // 2 + len(self.frontiers)

    def cut_at(self, end: int) -> "Progress":
        """Forget what is done from ``end`` on."""
        end = max(self.low, min(end, self.end))
        holes = list(self.holes[: bisect_right(self.holes, end)])
        if len(holes) % 2:
            end = holes.pop()
        elif holes and holes[-1] == end:
            end = holes[-2]
            del holes[-2:]
        frontiers = {key: start for key, start in self.frontiers.items() if start < end}
        unfinished = min(self.unfinished, end - self.low)
        return Progress(self.low, end, holes, frontiers, unfinished, self.surrendered)

    def keep_oldest(self, facts: int) -> "Progress":
        """Cut where describing it would take more than ``facts`` holes and frontiers."""
        if facts >= self.facts:
            return self
        return self.cut_at(sorted([*self.holes[::2], *self.frontiers.values()])[facts])
