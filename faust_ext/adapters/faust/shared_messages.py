"""Lets the agents on one topic see one record as Faust's sensors expect: as a single message.

In Faust they share the ``Message``. The first to take it calls ``on_message_in``, and what a sensor
keeps on it there, such as a span, is there for all. Here each reader makes a message of its own, so
the later ones take over the attributes of the first.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from faust.types import TP
from faust.types.tuples import Message

if TYPE_CHECKING:
    from faust_ext.consumer.partition import Reader

_FIRST_SWEEP = 64
#: Those of ``Message``'s slots that sensors write to.
_SENSOR_SLOTS = ("span", "time_in")


class SharedMessages:
    """The records of one partition that sensors have been told of."""

    def __init__(self) -> None:
        self._messages: dict[int, Message] = {}
        #: The offsets that the first reader has taken. It is the one to call ``on_message_out``.
        self._claimed: set[int] = set()
        self._sweep_at = _FIRST_SWEEP

    def adopt(self, message: Message, *, first_reader: bool) -> bool:
        """Give it what sensors left on its twin. If there is none, they must be told of it."""
        offset = message.offset
        twin = self._messages.get(offset)
        if first_reader:
            if offset in self._claimed:
                twin = None  # a retry, and the sensors have seen the last attempt's message out
            self._claimed.add(offset)
        if twin is None:
            self._messages[offset] = message
            return False
        for name in _SENSOR_SLOTS:
            if hasattr(twin, name):
                setattr(message, name, getattr(twin, name))
        for name, value in vars(twin).items():
            if not hasattr(type(twin), name):  # those of its class are its own state
                vars(message).setdefault(name, value)
        return True

    def sweep(self, readers: Iterable[Reader]) -> None:
        """Now and then, forget the records that every reader has finished."""
        if len(self._messages) < self._sweep_at:
            return
        trackers = [reader.tracker for reader in readers]
        self._messages = {
            offset: message
            for offset, message in self._messages.items()
            if any(offset >= tracker.end or offset in tracker.pending for tracker in trackers)
        }
        self._claimed.intersection_update(self._messages)
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._messages))


_by_partition: WeakKeyDictionary[object, SharedMessages] = WeakKeyDictionary()


def shared_messages(app: Any, tp: TP) -> SharedMessages | None:
    """None unless the partition has several readers."""
    consumer = app._consumer
    partition = None if consumer is None else consumer.assignments.partitions.get(tp)
    if partition is None or len(partition.readers) < 2:
        return None
    if partition not in _by_partition:
        _by_partition[partition] = SharedMessages()
    shared = _by_partition[partition]
    shared.sweep(partition.readers.values())
    return shared
