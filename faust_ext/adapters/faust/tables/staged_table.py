"""Under exactly-once, shows each attempt a table as the uncommitted changes leave it.

The store itself has only what Kafka has committed. That is what other code sees, unless it can
write to the table.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import cast

from faust import Table, Topic
from faust.stores.base import Store
from faust.types import EventT

from faust_ext.adapters.faust.events import current_record
from faust_ext.adapters.faust.tables.key_cache import LONGEST_CACHED_KEY, cache_keys
from faust_ext.adapters.faust.tables.stale_changelog import is_read_back
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.core.transactions.staging import Staging
from faust_ext.core.transactions.writes import ABSENT, Change, Name

_Convert = Callable[[object], object]


class StagedTable:
    """One table's ``Store`` for the staging, and the steps between its values and stored ones."""

    def __init__(self, table: Table[Hashable, object], staging: Staging) -> None:
        self._table = table
        self._store = cast(Store[Hashable, object], table.data)
        self.staging = staging
        self._changelog = cast(Topic, table.changelog_topic)
        self._topic: str = table.changelog_topic_name
        self._encode_text = cache_keys(self._encode_key)
        #: For each partition, the last offset that has been read from the changelog into the store.
        self._read_to: dict[int, int] = {}
        #: Told of each commit's changes once the store has them.
        self.on_commit: Callable[[Sequence[Change]], None] = lambda changes: None
        self._stock_apply = self._store.apply_changelog_batch
        self._store.apply_changelog_batch = self._apply_read  # type: ignore[method-assign]

    def _encode_key(self, key: Hashable) -> bytes:
        data: bytes = self._changelog.prepare_key(key, self._table.key_serializer, None, {})[0]
        return data

    def encode_key(self, key: Hashable) -> bytes:
        """It is never None, which as a ``Name`` would stand for the whole table."""
        if type(key) is str and len(key) <= LONGEST_CACHED_KEY:
            return self._encode_text(key)
        return self._encode_key(key)

    def name(self, key: Hashable) -> Name:
        """Of the key that the running code means."""
        if type(key) is str and len(key) <= LONGEST_CACHED_KEY:  # saves a call
            return self._topic, None, self._encode_text(key)
        return self._topic, None, self.encode_key(key)

    def name_in(self, partition: int, key: bytes | None) -> Name:
        return self._topic, None, key

    def load(self, name: Name, key: Hashable) -> object:
        raise NotImplementedError

    def stored_form(self, value: bytes | None) -> object:
        """Of a changelog record's value."""
        raise NotImplementedError

    def value_of(self, stored: object) -> object:
        """A value that the body may change without changing the table."""
        raise NotImplementedError

    def committed_items(self) -> Iterator[tuple[Hashable, object]]:
        raise NotImplementedError

    def note_value(self, change: Change, value: object) -> None:
        """The changelog record came first, and this is the object that the body gave."""

    def _put(self, change: Change) -> None:
        raise NotImplementedError

    def _save_offsets(self, offsets: dict[int, int]) -> None:
        """Of the last change that was put into each partition."""

    # What an attempt does.

    def has(self, attempt: Attempt, key: Hashable) -> bool:
        if key is None:
            return False
        return self.staging.read(attempt, self, self.name(key), key) is not ABSENT

    def get(self, attempt: Attempt, key: Hashable) -> object:
        name = self.name(key)
        stored = ABSENT if key is None else self.staging.read(attempt, self, name, key)
        if stored is ABSENT:
            raise KeyError(key)
        return self.value_of(stored)

    def set(self, attempt: Attempt, key: Hashable, value: object) -> None:
        """``ABSENT`` deletes the key. Its changelog record has just been staged."""
        if (change := attempt.changes.get(self.name(key))) is None:
            raise TypeError("Under exactly-once, a table cannot be changed past its changelog.")
        self._complete(change, key, value)

    def _complete(self, change: Change, key: Hashable, value: object) -> None:
        change.item = key
        if value is not ABSENT:
            self.note_value(change, value)

    def items(self, attempt: Attempt) -> Iterator[tuple[Hashable, object]]:
        changes = self.staging.scan(attempt, self, self._topic)
        changed = {name[2] for name in changes}
        for key, value in self.committed_items():
            if not changed or self.encode_key(key) not in changed:
                yield key, value
        for change in changes.values():
            if change.stored is not ABSENT:
                yield self.key_of(change), self.value_of(change.stored)

    def count_added(self, attempt: Attempt) -> int:
        """How many more keys the attempt sees than the store has."""
        return sum(
            (each.stored is not ABSENT) - (self.load(each.name, self.key_of(each)) is not ABSENT)
            for each in self.staging.scan(attempt, self, self._topic).values()
        )

    def key_of(self, change: Change) -> Hashable:
        if change.item is ABSENT:  # it came through send_changelog() alone
            return cast(Hashable, self._table._to_key(self._store._decode_key(change.key)))
        return change.item

    # What other code does, such as a timer or a web view.

    def outside_view(self) -> Attempt | None:
        """Code that can write must read the latest values, or it would undo them."""
        can_write = self._table.use_partitioner or current_record() is not None
        return self.staging.begin() if can_write else None

    def set_outside(self, key: Hashable, value: object) -> bool:
        """As ``set``. False if the changelog record was not staged, so the store gets it now."""
        if (change := self.staging.uncommitted(self.name(key))) is not None:
            self._complete(change, key, value)
        return change is not None

    # What a commit does.

    def apply(self, changes: Sequence[Change]) -> None:
        table, offsets = self._table, {}
        read_back = {
            number: is_read_back(table, (self._topic, number))
            for number in {change.partition for change in changes}
        }
        for change in changes:
            number = change.partition
            if read_back[number]:
                stale = table.app.producer.changelogs.filter_of(table)  # type: ignore[attr-defined]
                if change.offset > self._read_to.get(number, -1):
                    stale.sent(number, change.key)
                    stale.written(number, change.key, change.offset)
                elif table.use_partitioner:
                    continue  # the fetch was quicker, and may have brought other workers' writes
                else:
                    stale.supersede(change.key)
                    self._put(change)
                    continue
            self._put(change)
            offsets[number] = change.offset
        self._save_offsets(offsets)
        self.on_commit(changes)

    def _apply_read(
        self, batch: Iterable[EventT[object]], to_key: _Convert, to_value: _Convert
    ) -> None:
        events = list(batch)
        self._read_to.update((each.message.partition, each.message.offset) for each in events)
        self._stock_apply(events, to_key, to_value)
