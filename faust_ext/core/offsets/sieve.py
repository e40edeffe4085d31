"""Tells, from a record's offset and key alone, that no reader will run it.

After a restart behind a stuck key, millions of records that are done lie between the few that are
not. A sieve drops them as they are read, and lets through all that ``CatchUp`` must see: a record
that the checkpoint lists, and every later one with its key. It holds only where no two keys share
a lane.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from zlib import crc32

from faust_ext.core.offsets.progress import Progress
from faust_ext.core.record import Record

#: After compaction a few records can span more offsets than are worth listing.
_LONGEST_SPAN = 100_000


@dataclass(slots=True)
class Sieve:
    """For one fetch. It shares nothing that changes, so another thread may use it."""

    #: It may be used only on records that are read from this offset on, in order.
    start: int
    #: It drops nothing from here on.
    end: int
    checkpoints: Sequence[Progress]
    #: Keys with these hashes pass.
    hashes: set[int]
    #: Read it only once the fetch has returned.
    dropped: int = 0

    def widen(self, other: "Sieve") -> None:
        """Let through what another reader of the partition needs, too."""
        self.end = min(self.end, other.end)
        self.checkpoints = [*self.checkpoints, *other.checkpoints]
        self.hashes |= other.hashes

    def sift(self, records: Iterable[Record], first: int, stop: int) -> Iterator[Record]:
        """The records' offsets are from ``first`` to before ``stop``."""
        if stop > self.end or stop - first > _LONGEST_SPAN:
            self.end = first
            return iter(records)
        listed = {offset for each in self.checkpoints for offset in each.listed(first, stop)}
        return self._pass(records, listed)

    def _pass(self, records: Iterable[Record], listed: set[int]) -> Iterator[Record]:
        hashes = self.hashes
        for record in records:
            # Hot path: ``key_hash`` is written out.
            if crc32(record.key or b"") in hashes or (listed and record.offset in listed):
                hashes.add(crc32(record.key or b""))
                yield record
            else:
                self.dropped += 1
