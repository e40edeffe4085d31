"""Keeps a set table's sets over a restart.

The sets live in memory, and the changelog holds additions and removals. Faust saves a set to
RocksDB before changing it, saves nothing that recovery reads, and after each recovery puts the
saved sets on top of the recovered ones. Here a partition is loaded before its recovery, and a set
is saved once Kafka has all its changes. The saved offset never passes a change that is not saved.
Reading a change again is harmless, since a member's last change decides.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from faust.models import maybe_model
from faust.stores import memory
from faust.streams import current_event
from faust.tables.sets import OPERATION_UPDATE
from faust.types import TP, FutureMessage

from faust_ext.adapters.faust.tables.stores import distrust_old_offset, is_rocksdb


def mend_set_table(table: Any) -> "SetStore | None":
    """Take over its storage. None for any other store than Faust's memory and RocksDB ones."""
    # Faust compacts a windowed set's changelog, which would keep one addition for each set.
    if table.window is not None:
        table.changelog_topic.compacting = False
    storage = getattr(table.data, "storage", None)
    if not (isinstance(storage, memory.Store) or is_rocksdb(storage)):
        return None
    return SetStore(table)


def _hashable(value: Any) -> Any:
    """JSON gives a tuple back as a list, and a model as a dict."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else maybe_model(value)


@dataclass(eq=False)
class _Partition:
    """``SetStore``'s record of one changelog partition."""

    #: The changelog offset of the change that was made or read last.
    newest: int = -1
    #: The keys that it has a set for.
    keys: set[Hashable] = field(default_factory=set)
    #: For each key, its changes that Kafka has yet to answer for.
    unanswered: Counter[Hashable] = field(default_factory=Counter)
    #: For each key, the offset of its first change that is not saved. Lowest first.
    unsaved: dict[Hashable, int] = field(default_factory=dict)


class SetStore:
    """Loads, logs and saves one table's sets, in place of its ``ChangeloggedSetManager``."""

    def __init__(self, table: Any) -> None:
        self._table = table
        self._sets = sets = table.data
        self._disk = sets.storage if is_rocksdb(sets.storage) else None
        self._partitions: dict[int, _Partition] = {}
        self._stock_rebalance = sets.on_rebalance
        sets.send_changelog_event = self._send
        sets.apply_changelog_batch = self._apply
        sets.persisted_offset = self._persisted_offset
        sets.on_rebalance = self._on_rebalance
        sets.set_persisted_offset = lambda tp, offset: None
        sets.sync_from_storage = self._save_all  # called when recovery has ended

    def keys_in(self, number: int) -> list[Hashable]:
        return list(self._open(number).keys)

    def drop(self, number: int, key: Hashable) -> None:
        """Forget a set here, without writing to the changelog."""
        self._sets.data.pop(key, None)
        if (partition := self._partitions.get(number)) is not None:
            partition.keys.discard(key)
            if self._disk is not None:
                self._disk._db_for_partition(number).delete(self._disk._encode_key(key))

    def _open(self, number: int) -> _Partition:
        """The first call for a partition loads its saved sets from disk."""
        if (partition := self._partitions.get(number)) is not None:
            return partition
        partition = _Partition()
        if (disk := self._disk) is not None:
            distrust_old_offset(disk, number)
            loads = partial(disk.app.serializers.loads_value, None)
            for name, members in disk._visible_items(disk._db_for_partition(number)):
                key = _hashable(disk._decode_key(name))
                partition.keys.add(key)
                self._sets[key].data.update(
                    map(_hashable, loads(members, serializer=disk.value_serializer))
                )
        self._partitions[number] = partition
        return partition

    def _persisted_offset(self, tp: TP) -> int | None:
        self._open(tp.partition)
        offset: int | None = self._sets.storage.persisted_offset(tp)
        return offset

    async def _on_rebalance(self, assigned: set[TP], revoked: set[TP], *rest: object) -> None:
        topic = self._table.changelog_topic_name
        gone = [self._partitions.pop(tp.partition, None) for tp in revoked if tp.topic == topic]
        for key in set().union(*(partition.keys for partition in gone if partition)):
            if not any(key in partition.keys for partition in self._partitions.values()):
                self._sets.data.pop(key, None)
        if not self._table.app.consumer.assignments.carrying_on:
            for partition in self._partitions.values():
                # Recovery reads these changes back if they arrive, and they may never be answered.
                partition.unanswered = Counter()
        await self._stock_rebalance(assigned, revoked, *rest)

    def _send(self, key: Hashable, operation: int, value: object) -> None:
        """Faust calls it just before it changes the set."""
        if (event := current_event()) is None:
            raise RuntimeError("Cannot modify table outside of agent/stream.")
        number = event.message.partition
        partition = self._open(number)
        future = self._table.send_changelog(number, (operation, key), value)
        partition.keys.add(key)
        partition.unanswered[key] += 1
        future.add_done_callback(partial(self._answered, number, partition.unanswered, key))
        self._table._maybe_set_key_ttl(key, number)

    def _answered(
        self, number: int, unanswered: Counter[Hashable], key: Hashable, future: FutureMessage
    ) -> None:
        partition = self._partitions.get(number)
        if partition is None or partition.unanswered is not unanswered:
            return  # a rebalance came between
        if future.cancelled() or future.exception() is not None:
            return
        unanswered[key] -= 1
        if not unanswered[key]:
            del unanswered[key]
        partition.newest = max(partition.newest, offset := future.result().offset)
        partition.unsaved.setdefault(key, offset)
        self._save(number, [key])

    def _apply(
        self, batch: Iterable[Any], to_key: Callable[[Any], Any], to_value: Callable[[Any], Any]
    ) -> None:
        app = self._table.app
        running = app.tables.recovery.active_tps if app.consumer.assignments.flowing else ()
        changed: dict[int, set[Hashable]] = {}
        for event in batch:
            message = event.message
            partition = self._open(message.partition)
            operation, key = event.key
            key, change = _hashable(to_key(key)), _hashable(to_value(event.value))
            own = message.offset <= partition.newest or key in partition.unanswered
            if own and message.tp in running:
                continue  # read back, it would undo this worker's newer changes for a while
            self._sets[key].apply_changelog_event(operation, change)
            partition.keys.add(key)
            partition.newest = message.offset
            partition.unsaved.setdefault(key, message.offset)
            changed.setdefault(message.partition, set()).add(key)
        for number, keys in changed.items():
            self._save(number, keys)

    def _save_all(self) -> None:
        for number, partition in self._partitions.items():
            if partition.unsaved:
                self._save(number, partition.unsaved)

    def _save(self, number: int, keys: Iterable[Hashable]) -> None:
        partition, disk = self._partitions[number], self._disk
        # A change that Kafka may yet lose must not be saved: when its record ran again, it would
        # find nothing to change, and the changelog would never get it.
        for key in [key for key in keys if key not in partition.unanswered]:
            del partition.unsaved[key]
            if disk is not None and key in self._sets.data:
                name, members = disk._encode_key(key), disk._encode_value(self._sets[key].data)
                # Several partitions may hold this key. Loading takes the union of their sets, so a
                # stale one would undo a removal.
                for other, holder in self._partitions.items():
                    if key in holder.keys:
                        disk._db_for_partition(other).put(name, members)
        if disk is not None:
            first_unsaved = next(iter(partition.unsaved.values()), math.inf)
            offset = max(-1, min(first_unsaved - 1, partition.newest))
            disk.set_persisted_offset(TP(self._table.changelog_topic_name, number), offset)


def unchanged_record(key: Hashable) -> tuple[object, object]:
    """The key and value of a changelog record that leaves a set as it is."""
    return (OPERATION_UPDATE, key), [[], []]
