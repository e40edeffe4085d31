"""Decides which records run again while a reader goes through the checkpoint that it inherited.

Once a record runs again, so must the later records of its lanes, or its old value would end up on
top of theirs. That must still hold if this owner stops before it has read as far as those. So its
checkpoint lists what it has run as ``redone``, and the next owner works their lanes out again.
"""

from bisect import bisect_right
from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import reduce

from faust_ext.core.offsets import pages
from faust_ext.core.offsets.failure_mark import MARK_BASE
from faust_ext.core.offsets.lane_set import LaneSet
from faust_ext.core.offsets.progress import Progress, Redone, key_hash
from faust_ext.core.offsets.sieve import Sieve

#: With more keys to run than this there is no sieve, which bounds the memory that it takes.
_MOST_SIEVED_KEYS = 20_000


class CatchUp:
    """One reader's way from the start of an inherited checkpoint to its end."""

    def __init__(self, inherited: Progress) -> None:
        self.inherited = inherited
        #: Lanes in which a record runs here, and in which each earlier owner redid one.
        self._rerun_lanes = LaneSet()
        self._redone = [(each, LaneSet()) for each in inherited.redone]
        #: The hashes of the keys that are in any of those lanes, or have a frontier.
        self._open_keys = set(inherited.frontiers)
        self._rerun: dict[int, int] = {}
        #: Records that run here, and how many of those the checkpoint had as unfinished.
        self._reruns = self._unfinished_seen = 0

    @property
    def reruns_lanes(self) -> bool:
        return bool(self._rerun_lanes) or any(lanes for _, lanes in self._redone)

    def was_done(
        self,
        offset: int,
        key: bytes | None,
        waits_in: Collection[Hashable],
        holds_up: Collection[Hashable],
    ) -> bool:
        """Ask in log order, with the lanes whose order it depends on and those that it affects."""
        inherited = self.inherited
        if not inherited.is_done(offset, key):
            self._unfinished_seen += offset < inherited.end
        elif not self._is_disturbed(offset, waits_in):
            for redone, lanes in self._redone:
                if pages.has(redone.offsets, offset):
                    lanes.update(holds_up)
                    self._note_open(key)
            return True
        self._rerun_lanes.update(holds_up)
        self._note_open(key)
        pages.add(self._rerun, (offset,))
        self._reruns += 1
        return False

    def _note_open(self, key: bytes | None) -> None:
        if len(self._open_keys) <= _MOST_SIEVED_KEYS:
            self._open_keys.add(key_hash(key))

    def sieve(self, start: int) -> Sieve | None:
        """What it drops, ``was_done`` would have said yes to and noted nothing of."""
        if len(self._open_keys) > _MOST_SIEVED_KEYS:
            return None
        return Sieve(start, self.inherited.end, [self.inherited], set(self._open_keys))

    def _is_disturbed(self, offset: int, lanes: Collection[Hashable]) -> bool:
        if self._rerun_lanes.has_any(lanes):
            return True
        return any(
            offset >= each.checked and theirs.has_any(lanes) for each, theirs in self._redone
        )

    def has_finished_any(self, unfinished: int) -> bool:
        return self._reruns > unfinished

    def progress(self, read_to: int, missing: pages.Pages, unfinished: int) -> Progress:
        """This owner's own below ``read_to``, and the inherited one from there on."""
        inherited = self.inherited
        further = [each for each in inherited.redone if each.checked > read_to]
        passed = (each.offsets for each in inherited.redone[len(further) :])
        index = bisect_right(inherited.holes, read_to)
        return replace(
            inherited,
            holes=[*[read_to] * (index % 2), *inherited.holes[index:]],
            frontiers={
                key: max(start, read_to) if key < MARK_BASE else start
                for key, start in inherited.frontiers.items()
            },
            unfinished=unfinished + max(0, inherited.unfinished - self._unfinished_seen),
            missing=pages.union(pages.from_offset(inherited.missing, read_to), missing),
            redone=(*further, Redone(read_to, reduce(pages.union, passed, dict(self._rerun)))),
        )
