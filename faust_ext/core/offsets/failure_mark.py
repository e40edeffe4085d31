"""Tells a partition's next owner how far its records were already failing.

Many keys that begin to fail look like a broken host. Keys that were parked before a restart must
not, or each successor would surrender in turn. For the same reason the next owner learns that an
owner has surrendered over its failures. docs/internals/formats.md specifies how both are stored.
"""

from collections.abc import Callable
from dataclasses import replace

from faust_ext.core.offsets.progress import KEY_HASHES, Progress

#: No key has a CRC-32 this high, so a reader that does not know the mark passes over it.
MARK_BASE = KEY_HASHES


class FailureMark:
    """The offset below which one reader's unfinished records are known to have failed."""

    def __init__(self, start: Progress, surrendered: Callable[[], bool] = lambda: False) -> None:
        #: Gives ``Progress.surrendered``, which is the same for all the readers of a stage.
        self.surrendered = surrendered
        marks = (start.low + key - MARK_BASE for key in start.frontiers if key >= MARK_BASE)
        #: Unfinished records below it were failing under an earlier owner. With no mark, that
        #: is assumed of all that the owner left behind while later ones succeeded.
        self.inherited = next(marks, start.end)
        #: Offsets of the records that are failing here.
        self._failing: set[int] = set()
        self._shelved_to = 0

    def add(self, offset: int) -> None:
        self._failing.add(offset)

    def discard(self, offset: int) -> None:
        self._failing.discard(offset)

    def note_shelved(self, offset: int) -> None:
        """It goes on failing on disk. There may be millions, so only the newest is remembered."""
        self._failing.discard(offset)
        self._shelved_to = max(self._shelved_to, offset + 1)

    @property
    def offset(self) -> int:
        return max(self.inherited, self._shelved_to, max(self._failing, default=-1) + 1)

    def added_to(self, progress: Progress) -> Progress:
        low, end, holes = progress.low, progress.end, progress.holes
        unfinished = progress.unfinished
        distance = max(0, self.offset - low)
        if end == low:
            if not distance:
                return progress
            # A checkpoint that reaches no further than its offset is not stored.
            end, holes, unfinished = low + 1, [low, low + 1], 1
        frontiers = {MARK_BASE + distance: low, **progress.frontiers}
        return replace(progress, end=end, holes=holes, frontiers=frontiers, unfinished=unfinished)
