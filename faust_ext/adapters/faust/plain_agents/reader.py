"""Hands a partition's records to plain ``@app.agent``s, as messages that report their acks."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from faust import App
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from faust_ext.adapters.faust.observers import has_record_sensors, stock_monitor
from faust_ext.adapters.faust.relay import Relay
from faust_ext.adapters.faust.shared_messages import shared_messages
from faust_ext.core.offsets.progress import Progress
from faust_ext.core.offsets.tracker import OffsetTracker
from faust_ext.core.record import Record, record_size


class AckListener(Protocol):
    """What a message needs of the ``AckTracker``."""

    app: App

    def check_ack(self, message: "PlainMessage") -> None: ...

    def acknowledge(self, message: "PlainMessage") -> None: ...


class _PrefixTracker(OffsetTracker[Record]):
    """Plain agents have no lanes to keep in order, so all from the first gap on runs again."""

    def progress(self, *, by_key: bool = False, most_runs: int = 0) -> Progress:
        return self.exact()

    def exact(self) -> Progress:
        low = self.low
        return Progress(low, low)


class PlainReader:
    """The one reader that all plain agents share on a partition. It relays records to Faust."""

    def __init__(self, tp: TP, ack_tracker: AckListener, relay: Relay, start: Progress) -> None:
        self.tp = tp
        self.closed = False
        self._relay = relay
        self.ack_tracker = ack_tracker
        self.tracker: OffsetTracker[Record] = _PrefixTracker(Progress(start.low, start.low))
        self.size = 0
        self.finished = 0

    @property
    def buffered(self) -> int:
        return len(self.tracker.pending)

    def accept(self, records: Sequence[Record]) -> None:
        # Hot path: one call for the whole batch.
        self.tracker.pending.update((record.offset, record) for record in records)
        self.size += sum(map(record_size, records))
        app = self.ack_tracker.app
        shared = shared_messages(app, self.tp) is not None and has_record_sensors(app)
        kind = _SharedMessage if shared else PlainMessage
        self._relay.send(self.tp, records, partial(self._message, kind))

    def _message(self, kind: type["PlainMessage"], *fields: Any, **named: Any) -> "PlainMessage":
        message = kind(*fields, **named)
        message.reader = self
        return message

    def done(self, offset: int) -> None:
        self.size -= record_size(self.tracker.pending.pop(offset))
        self.finished += 1

    def timestamp_at(self, offset: int) -> int | None:
        record = self.tracker.pending.get(offset)
        return record.timestamp if record else None

    def close(self) -> None:
        """Late acks land on this tracker, which nobody reads any more."""
        self.closed = True


class PlainMessage(ConsumerMessage):
    """Faust's message, made to tell the ``AckTracker`` when it is acknowledged."""

    reader: PlainReader
    #: Acks of it that are in doubt.
    doubts = 0
    _acked = False

    def add_doubt(self) -> None:
        self.doubts += 1

    def remove_doubt(self) -> None:
        self.doubts -= 1

    def ack(self, consumer: Any, n: int = 1) -> bool:
        if self.refcount > n:
            self.reader.ack_tracker.check_ack(self)
        return super().ack(consumer, n)

    # Setting this is the one step that Faust's Python and Cython ack paths share.
    @property
    def acked(self) -> bool:
        return self._acked

    @acked.setter
    def acked(self, acked: bool) -> None:
        if acked and not self._acked:
            self._acked = True
            self.reader.ack_tracker.acknowledge(self)


class _SharedMessage(PlainMessage):
    """One that an ``@ext.agent`` reads too, and may already have told the sensors of."""

    _tracked = False

    # Faust's stream calls on_message_in if it finds this false.
    @property
    def tracked(self) -> bool:
        if not self._tracked:
            app = self.reader.ack_tracker.app
            shared = shared_messages(app, self.tp)
            if shared is not None and shared.adopt(self, first_reader=True):
                self._tracked = True
                if (monitor := stock_monitor(app)) is not None:
                    monitor.on_message_in(self.tp, self.offset, self)
        return self._tracked

    @tracked.setter
    def tracked(self, tracked: bool) -> None:
        self._tracked = tracked
