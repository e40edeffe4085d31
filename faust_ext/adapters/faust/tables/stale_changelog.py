"""Keeps a changelog that is read back from undoing this worker's newer writes.

Faust goes on reading the changelog that it writes for a standby partition, and for a table with
``recovery_buffer_size=1``, and applies each old record over whatever the key holds by then.
Here a record is passed over while a later write of ours to its key is still to come back. The
last record of a key in one partition is always applied, so all workers still end on the same value.
"""

from collections.abc import Iterable
from typing import Any

from faust.types import EventT

from faust_ext.adapters.faust.tables.stores import logs_steps


class _Newest:
    """This worker's last write to one key."""

    __slots__ = ("offset", "passed_over", "superseded", "unanswered")

    def __init__(self) -> None:
        #: Writes to the key that Kafka has yet to answer for.
        self.unanswered = 0
        self.offset = -1
        #: The last record that was skipped, in case it turns out to be the newest after all.
        self.passed_over: EventT[Any] | None = None
        #: The key has since been written to another partition, as a global table's can be.
        self.superseded = False


class StaleChangelogFilter:
    """Wraps one table's ``apply_changelog_batch``, to skip records older than our last write."""

    def __init__(self, table: Any) -> None:
        self._apply = table.apply_changelog_batch
        self._newest: dict[tuple[int, bytes | None], _Newest] = {}
        #: Of each key's entries there, that of its last write.
        self._last: dict[bytes | None, _Newest] = {}
        table.apply_changelog_batch = self._apply_unless_stale

    def sent(self, partition: int, key: bytes | None) -> None:
        self.supersede(key)
        newest = self._last[key] = self._newest.setdefault((partition, key), _Newest())
        newest.unanswered += 1
        newest.superseded = False

    def supersede(self, key: bytes | None) -> None:
        """The store has a newer value than any write of ours that is still to come back."""
        if (before := self._last.pop(key, None)) is not None:
            before.superseded = True

    def written(self, partition: int, key: bytes | None, offset: int) -> None:
        newest = self._newest[partition, key]
        newest.unanswered -= 1
        newest.offset = offset
        # The fetch can be quicker than the answer that gives the offset.
        if newest.passed_over is not None and not newest.unanswered:
            self._apply_unless_stale([newest.passed_over])

    def _apply_unless_stale(self, events: Iterable[EventT[Any]]) -> None:
        if fresh := list(filter(self._is_fresh, events)):
            self._apply(fresh)

    def _is_fresh(self, event: EventT[Any]) -> bool:
        message = event.message
        newest = self._newest.get((message.partition, message.key))
        if newest is None:
            return True
        if newest.unanswered or message.offset < newest.offset:
            newest.passed_over = event
            return False
        del self._newest[message.partition, message.key]
        if not newest.superseded:
            del self._last[message.key]
        return not (newest.superseded and message.offset == newest.offset)


def is_read_back(table: Any, place: tuple[str, int]) -> bool:
    """Whether a write to that changelog partition will come back and overwrite its key."""
    read_back = table.recovery_buffer_size == 1 or place in table.app.tables.recovery.standby_tps
    return read_back and not logs_steps(table)
