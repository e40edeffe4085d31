"""Finds and removes one partition's windows in each kind of store, with no changelog write."""

from collections.abc import Hashable, Iterable
from typing import Any

from faust_ext.adapters.faust.tables.sets import SetStore, unchanged_record
from faust_ext.adapters.faust.tables.stores import is_rocksdb

MISSING = object()


class WindowStore:
    """Access to a table's windows, as written for a store that is one mapping.

    A key is ``(the user's key, (start, end))``.
    """

    def __init__(self, table: Any) -> None:
        self._table = table

    def name(self, key: Hashable) -> Hashable:
        """What tells this key from the others in the store."""
        return key

    def key_of(self, event: Any) -> Any:
        """The key that a changelog record is about."""
        return self._table._to_key(event.key)

    def unchanged_record(self, key: Hashable, value: object) -> tuple[object, object]:
        """The key and value of a changelog record that leaves the window as it is."""
        return key, value

    def saved_keys(self, partition: int) -> Iterable[Any]:
        """Those that recovery does not read, because they are on disk."""
        return ()

    def get(self, partition: int, name: Hashable) -> object:
        return self._table.data.get(name, MISSING)

    def drop(self, partition: int, name: Hashable) -> None:
        self._table.data.pop(name, None)
        getattr(self._table.data, "_key_partition", {}).pop(name, None)


class _RocksDBWindows(WindowStore):
    """Windows in RocksDB, which has a database for each partition.

    Outside a record, Faust's own methods would take the key from any partition's database.
    """

    def name(self, key: Hashable) -> Hashable:
        name: bytes = self._table.data._encode_key(key)
        return name

    def saved_keys(self, partition: int) -> Iterable[Any]:
        store = self._table.data
        names = store._visible_keys(store._db_for_partition(partition))
        return [self._table._to_key(store._decode_key(name)) for name in names]

    def get(self, partition: int, name: Hashable) -> object:
        db = self._table.data._dbs.get(partition)
        value = None if db is None else db.get(name)
        return MISSING if value is None else self._table.data._decode_value(value)

    def drop(self, partition: int, name: Hashable) -> None:
        if (db := self._table.data._dbs.get(partition)) is not None:
            db.delete(name)


class _SetWindows(WindowStore):
    """The windows of a set table, each of which is a set in its ``SetStore``."""

    def __init__(self, table: Any, sets: SetStore) -> None:
        super().__init__(table)
        self._sets = sets

    def key_of(self, event: Any) -> Any:
        return self._table._to_key(event.key[1])

    def unchanged_record(self, key: Hashable, value: object) -> tuple[object, object]:
        return unchanged_record(key)

    def saved_keys(self, partition: int) -> Iterable[Any]:
        return self._sets.keys_in(partition)

    def get(self, partition: int, name: Hashable) -> object:
        found = self._table.data.data.get(name)
        return MISSING if found is None else set(found.data)

    def drop(self, partition: int, name: Hashable) -> None:
        self._sets.drop(partition, name)


def window_store(table: Any, sets: SetStore | None) -> WindowStore:
    """``sets`` is given for a set table."""
    if sets is not None:
        return _SetWindows(table, sets)
    return _RocksDBWindows(table) if is_rocksdb(table.data) else WindowStore(table)
