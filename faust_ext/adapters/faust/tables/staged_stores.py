"""A ``StagedTable`` for each kind of store that can give exactly-once."""

import copy
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, cast

from faust import Table, current_event
from faust.stores import memory
from faust.stores.base import Store
from faust.streams import _current_event
from faust.types import TP

from faust_ext.adapters.faust.tables.attempts_view import show_attempts
from faust_ext.adapters.faust.tables.staged_table import StagedTable
from faust_ext.adapters.faust.tables.stores import is_rocksdb, logs_steps
from faust_ext.core.scheduling.job import Job
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.core.transactions.staging import IMMUTABLE, Staging
from faust_ext.core.transactions.writes import ABSENT, Change, Name
from faust_ext.engine.exactly_once.current import open_attempt
from faust_ext.errors import ConfigurationError

if TYPE_CHECKING:
    from faust.stores import rocksdb


def refuse_inexact_table(table: Table[Hashable, object]) -> None:
    lead = 'processing_guarantee="exactly_once" cannot hold for the'
    if logs_steps(table):
        raise ConfigurationError(
            f"{lead} set table {table.name!r}, whose sets are changed in place and so cannot be "
            "kept from other records. Use a Table whose values are lists."
        )
    if not (isinstance(table.data, memory.Store) or is_rocksdb(table.data)):
        raise ConfigurationError(
            f"{lead} table {table.name!r}, whose store {table.data.url.scheme}:// may keep what "
            "Kafka has not committed. Use memory:// or rocksdb://."
        )


def stage_table(table: Table[Hashable, object], staging: Staging) -> StagedTable:
    staged = (_RocksDBTable if is_rocksdb(table.data) else _MemoryTable)(table, staging)
    show_attempts(cast(Store[Hashable, object], table.data), staged)
    return staged


class _MemoryTable(StagedTable):
    """It stores objects, and hands out copies of those that could be changed in place."""

    _store: memory.Store[Hashable, object]

    def __init__(self, table: Table[Hashable, object], staging: Staging) -> None:
        super().__init__(table, staging)
        self._stock_delete = table.on_key_del
        table.on_key_del = self._on_key_del  # type: ignore[method-assign]

    def load(self, name: Name, key: Hashable) -> object:
        return self._store.data.get(key, ABSENT)

    def stored_form(self, value: bytes | None) -> object:
        return ABSENT if value is None else _Undecoded(self._store, value)

    def value_of(self, stored: object) -> object:
        if type(stored) is _Undecoded:
            return stored.decode()
        return stored if type(stored) in IMMUTABLE else copy.deepcopy(stored)

    def get(self, attempt: Attempt, key: Hashable) -> object:
        name = self.name(key)
        stored = ABSENT if key is None else self.staging.read(attempt, self, name, key)
        if type(stored) in IMMUTABLE:
            return stored
        if name not in attempt.copies:
            attempt.copies[name] = super().get(attempt, key)
        return attempt.copies[name]

    def note_value(self, change: Change, value: object) -> None:
        change.stored = value if type(value) in IMMUTABLE else copy.deepcopy(value)

    def _on_key_del(self, key: Hashable) -> None:
        """The store would raise too late, with the changelog record already staged."""
        attempt = open_attempt()
        if (view := attempt or self.outside_view()) is not None and not self.has(view, key):
            raise KeyError(key)
        self._stock_delete(key)
        if attempt is not None:
            self.set(attempt, key, ABSENT)

    def _put(self, change: Change) -> None:
        stored, data = change.stored, self._store.data
        if stored is ABSENT:
            data.pop(self.key_of(change), None)
        else:
            data[self.key_of(change)] = stored.decode() if type(stored) is _Undecoded else stored

    def committed_items(self) -> Iterator[tuple[Hashable, object]]:
        return ((key, self.value_of(value)) for key, value in list(self._store.data.items()))


class _Undecoded:
    """A value for the memory store, until the object that the body gave takes its place."""

    __slots__ = ("_data", "_store")

    def __init__(self, store: memory.Store[Hashable, object], data: bytes) -> None:
        self._store = store
        self._data = data

    def decode(self) -> object:
        return self._store._decode_value(self._data)


class _RocksDBTable(StagedTable):
    """It stores bytes, in a database for each partition."""

    _store: "rocksdb.Store"

    def __init__(self, table: Table[Hashable, object], staging: Staging) -> None:
        super().__init__(table, staging)
        self._by_partition = not (table.is_global or table.use_partitioner)
        # A direct write's offset may lie beyond a transaction that the store has yet to get.
        table._on_changelog_sent = lambda fut: None  # type: ignore[method-assign]

    def name(self, key: Hashable) -> Name:
        partition = None
        if self._by_partition:
            job: object = _current_event.get(None)
            if isinstance(job, Job):
                partition = job.origin.partition
            elif (event := current_event()) is not None:
                partition = event.message.partition
        return self._topic, partition, self.encode_key(key)

    def name_in(self, partition: int, key: bytes | None) -> Name:
        return self._topic, partition if self._by_partition else None, key

    def load(self, name: Name, key: Hashable) -> object:
        _, partition, data = name
        assert data is not None
        if partition is None:
            found = self._store._get_bucket_for_key(data)
            return ABSENT if found is None else found.value
        value = self._store._db_for_partition(partition).get(data)
        return ABSENT if value is None else value

    def stored_form(self, value: bytes | None) -> object:
        return ABSENT if value is None else value

    def value_of(self, stored: object) -> object:
        return self._store._decode_value(cast(bytes, stored))

    def _put(self, change: Change) -> None:
        store = self._store
        assert change.key is not None
        if self._table.use_partitioner:
            store._del(change.key) if change.value is None else store._set(change.key, change.value)
        elif change.value is None:
            store._db_for_partition(change.partition).delete(change.key)
        else:
            store._db_for_partition(change.partition).put(change.key, change.value)
            if not self._by_partition:
                store._key_index[change.key] = change.partition

    def _save_offsets(self, offsets: dict[int, int]) -> None:
        if not self._table.use_partitioner:  # other workers write to those partitions too
            for number, offset in offsets.items():
                self._store.set_persisted_offset(TP(self._topic, number), offset)

    def committed_items(self) -> Iterator[tuple[Hashable, object]]:
        store = self._store
        return ((store._decode_key(k), store._decode_value(v)) for k, v in store._iteritems())
