"""Notices one key being written from two partitions, which makes a table silently wrong."""

import logging

from faust.types import CollectionT

from faust_ext.common.text import printable
from faust_ext.errors import TableMisuse
from faust_ext.worker.waits import Notices

log = logging.getLogger("faust_ext.agents.table_guard")

#: Between this many and twice as many recent keys are remembered for each table.
_KEYS = 50_000


class TableGuard:
    """Remembers the partition that each recent key came from. ``mode`` is ``ext_table_guard``.

    With ``exact`` it checks global tables too.
    """

    def __init__(self, mode: str, notices: Notices, *, exact: bool = False) -> None:
        self._exact = exact
        self._mode = mode
        self._notices = notices
        #: For each table, the partitions of its recent keys and of those before, by key hash.
        self._seen: dict[str, tuple[dict[int, int], dict[int, int]]] = {}

    def check(self, table: CollectionT, key: bytes | None, partition: int) -> None:
        if self._mode == "off" or table.use_partitioner or (table.is_global and not self._exact):
            return
        recent, older = self._seen.get(table.name) or self._seen.setdefault(table.name, ({}, {}))
        name = hash(key)
        first = recent.get(name)
        if first is None:
            if len(recent) >= _KEYS:
                recent, older = self._seen[table.name] = {}, recent
            first = recent[name] = older.get(name, partition)
        if first != partition:
            self._report(table, key, first, partition)

    def _report(self, table: CollectionT, key: bytes | None, first: int, second: int) -> None:
        name = table.name
        source = f"table {name}"
        if source in self._notices and self._mode == "warn":
            return
        when = "it is recovered" if table.is_global else "they are on different workers"
        self._notices[source] = message = (
            f"one key of the table {name!r} was written from partitions {first} and {second}, so "
            f"its value is wrong as soon as {when}. Repartition by the "
            f"table's key first: stream.group_by(lambda value: <the key>, name={name!r})"
        )
        if self._mode == "raise":
            raise TableMisuse(message)
        log.error("%s. The key is %s", message, printable(repr(key), 200))
