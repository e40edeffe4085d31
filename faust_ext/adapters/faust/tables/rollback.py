"""Takes table writes that never reached their changelog out of the local store again.

Left there, they would be state that no other worker can recover, and a record that runs again
would find its own work done and not write it a second time.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from faust.tables.sets import OPERATION_ADD, OPERATION_DISCARD
from faust.types import TP, EventT
from faust.types.tuples import Message

from faust_ext.adapters.aiokafka.write_queue import Entry
from faust_ext.adapters.faust.tables.stores import logs_steps

#: As a store's persisted offset: recovery starts from the changelog's beginning.
_NOTHING_READ = -1
_OPPOSITE = {OPERATION_ADD: OPERATION_DISCARD, OPERATION_DISCARD: OPERATION_ADD}


def roll_back_tables(app: Any, dropped: Sequence[tuple[TP, Entry]]) -> None:
    """Call it before the next recovery starts."""
    by_changelog: defaultdict[TP, list[Entry]] = defaultdict(list)
    for tp, entry in dropped:
        if tp.topic in app.tables._changelogs:
            by_changelog[tp].append(entry)
    for tp, entries in by_changelog.items():
        table = app.tables._changelogs[tp.topic]
        if logs_steps(table):
            table.apply_changelog_batch(list(_opposite_steps(table, tp, entries)))
            continue
        # The old values are not at hand, so the keys go, and recovery reads them back.
        keys = {entry.key for entry in entries}
        table.apply_changelog_batch([_event(table, tp, _NOTHING_READ, key, None) for key in keys])
        table.data.set_persisted_offset(tp, _NOTHING_READ)
        app.tables.recovery.revoke(tp)


def _opposite_steps(table: Any, tp: TP, entries: list[Entry]) -> Iterator[EventT[Any]]:
    """Events that undo a set's changes. Recovery redoes any that the changelog did get."""
    offset = table.persisted_offset(tp)
    for entry in reversed(entries):
        event = _event(table, tp, _NOTHING_READ if offset is None else offset, *entry[:2])
        operation, key = event.key
        if operation in _OPPOSITE:
            event.key = [_OPPOSITE[operation], key]
        else:
            added, removed = event.value
            event.value = [removed, added]
        yield event


def _event(table: Any, tp: TP, offset: int, key: bytes | None, value: bytes | None) -> Any:
    """A changelog event such as recovery would make of that record."""
    app, schema = table.app, table.changelog_topic.schema
    message = Message(tp.topic, tp.partition, offset, 0.0, 0, None, key, value, None)
    decoded = None if value is None else schema.loads_value(app, message)
    return app.create_event(schema.loads_key(app, message), decoded, None, message)
