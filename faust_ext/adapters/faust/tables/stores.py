"""Mends what Faust's stores of plain values get wrong in recovery."""

import sys
from collections.abc import Iterable
from typing import Any

from faust.tables.sets import SetTable
from faust.types import TP

#: An empty file in a database's directory, which marks its saved offset as ours and so exact.
#: RocksDB and Faust ignore it.
_TRUSTED = "faust_ext-offset-is-exact"


def logs_steps(table: object) -> bool:
    """Whether its changelog holds additions and removals, as a set's does, and not values."""
    return isinstance(table, SetTable)


def apply_only_last_values(table: Any) -> None:
    """Have recovery apply only each key's last record of a batch.

    The memory store would drop a key that one batch deletes and then sets to 0 or the like.
    """
    stock = table.apply_changelog_batch

    def apply(events: Iterable[Any]) -> None:
        last: dict[tuple[int, bytes | None], Any] = {}
        for event in events:
            name = event.message.partition, event.message.key
            last.pop(name, None)  # so that the order stays that of the batch
            last[name] = event
        stock(last.values())

    table.apply_changelog_batch = apply


def is_rocksdb(store: object) -> bool:
    # Importing the class would load RocksDB into apps that do not use it.
    module = sys.modules.get("faust.stores.rocksdb")
    return module is not None and isinstance(store, module.Store)


def distrust_old_offset(store: Any, partition: int) -> bool:
    """Have a RocksDB database that Faust's own code filled read its changelog again, once.

    Such a database can lack writes that its saved offset covers. Returns whether it had one.
    """
    db = store._db_for_partition(partition)
    mark = store.partition_path(partition) / _TRUSTED
    if mark.exists():
        return False
    had_offset = db.get(store.offset_key) is not None
    db.delete(store.offset_key)
    mark.touch()
    return had_offset


def store_by_partitioner(table: Any) -> None:
    if table.use_partitioner and is_rocksdb(table.data):
        _PartitionerStore(table)


class _PartitionerStore:
    """Keeps each key of a ``use_partitioner`` table in the database of its changelog partition.

    Faust writes it to that of the source record, while recovery fills the changelog's, and after
    a restart a read finds either copy.
    """

    def __init__(self, table: Any) -> None:
        self._table = table
        self._store = store = table.data
        self._has_old_copies = False
        self._stock_apply = store.apply_changelog_batch
        self._stock_offset = store.persisted_offset
        store._set, store._del = self._set, self._delete
        store.apply_changelog_batch = self._apply
        store.persisted_offset = self._persisted_offset
        # Every worker writes to every partition. Saving the offset of our own write would make
        # the next recovery pass over the other workers' writes before it.
        table._on_changelog_sent = lambda future: None

    def _persisted_offset(self, tp: TP) -> int | None:
        self._has_old_copies |= distrust_old_offset(self._store, tp.partition)
        offset: int | None = self._stock_offset(tp)
        return offset

    def _set(self, key: bytes, value: bytes | None) -> None:
        table = self._table
        partition = table.app.producer.key_partition(table.changelog_topic_name, key).partition
        self._store._db_for_partition(partition).put(key, value)
        self._keep_only_in(partition, key)

    def _delete(self, key: bytes) -> None:
        for db in self._store._dbs.values():
            db.delete(key)

    def _apply(self, batch: Iterable[Any], to_key: Any, to_value: Any) -> None:
        events = list(batch)
        self._stock_apply(events, to_key, to_value)
        if self._has_old_copies:
            # A key that moved when partitions were added keeps the copy that was read last.
            for key, partition in {e.message.key: e.message.partition for e in events}.items():
                self._keep_only_in(partition, key)

    def _keep_only_in(self, partition: int, key: bytes) -> None:
        self._store._key_index[key] = partition
        if self._has_old_copies:
            for number, db in self._store._dbs.items():
                if number != partition:
                    db.delete(key)
