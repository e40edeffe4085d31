"""Tells Faust's sensors and signals about records that do not go through a Faust topic's ``send``.

The stock monitor only counts, so it gets its counts in bulk. Any other sensor gets every call,
while the record's own context is current and its headers can still be added to.
"""

import time
from collections import Counter
from typing import Any

from faust.types import TP, AppT, RecordMetadata, SensorT
from faust.types.tuples import PendingMessage

from faust_ext.adapters.faust.observers import Watch, stock_monitor, watching
from faust_ext.adapters.faust.tracing import find_tracer
from faust_ext.worker.kafka import Headers, WriteCallback

_HOOKS = ("on_send_initiated", "on_send_completed", "on_send_error")


class _Watched:
    """Tells the sensors how one write fared, and then the write's own callback."""

    def __init__(
        self, callback: WriteCallback | None, producer: object, watches: list[Watch]
    ) -> None:
        self._callback = callback
        self._producer = producer
        self._watches = watches

    def written(self, tp: TP, offset: int) -> None:
        for sensor, state in self._watches:
            sensor.on_send_completed(self._producer, state, RecordMetadata(*tp, tp, offset))
        if self._callback is not None:
            self._callback.written(tp, offset)

    def refused(self, error: BaseException) -> None:
        for sensor, state in self._watches:
            sensor.on_send_error(self._producer, error, state)
        if self._callback is not None:
            self._callback.refused(error)


class SendSensors:
    """Makes the calls to sensors and ``on_produce_message`` that Faust's ``send`` would make."""

    def __init__(self, app: AppT) -> None:
        self._app = app
        self._sensors: list[SensorT] = []
        #: Whether anything needs ``announce``.
        self.listening = False
        #: Records by topic that the stock monitor has yet to hear of.
        self.sent: Counter[str] = Counter()
        self._look_for_listeners()

    def _look_for_listeners(self) -> None:
        app: Any = self._app
        self._sensors = watching(app, *_HOOKS)
        self.tracer = find_tracer(app)
        self.listening = bool(self._sensors) or any(app.on_produce_message.iter_receivers(app))

    def announce(
        self,
        tp: TP,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        callback: WriteCallback | None,
    ) -> tuple[Headers, WriteCallback]:
        """The headers with whatever a tracer has added, and a callback that tells sensors too."""
        app: Any = self._app
        headers = list(headers)
        fields: Any = (app.topic(tp.topic), key, value, tp.partition, None, headers, *[None] * 3)
        message = PendingMessage(*fields)
        sizes = len(key or b""), len(value or b"")
        watches = [
            (sensor, sensor.on_send_initiated(app.producer, tp.topic, message, *sizes))
            for sensor in self._sensors
        ]
        app.on_produce_message.send(
            key=key, value=value, partition=tp.partition, timestamp=None, headers=headers
        )
        return headers, _Watched(callback, app.producer, watches)

    def announce_staged(
        self, tp: TP, key: bytes | None, value: bytes | None, headers: Headers
    ) -> Headers:
        headers, watched = self.announce(tp, key, value, headers, None)
        watched.written(tp, -1)
        return headers

    def request_answered(self, began: float) -> None:
        """Pass the counts on, and notice sensors that were added since the last request."""
        self._look_for_listeners()
        if self.sent and (monitor := stock_monitor(self._app)) is not None:
            monitor.messages_sent += self.sent.total()
            monitor.messages_sent_by_topic.update(self.sent)
            monitor.send_latency.append(time.monotonic() - began)
        self.sent.clear()
