"""Tells Faust's sensors about the records of an ``@ext.agent``.

The stock monitor only counts, so it gets its counts in bulk. Any other sensor gets every call.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from faust import Monitor, Sensor
from faust.types import TP

from faust_ext.adapters.faust.shared_messages import shared_messages
from faust_ext.adapters.faust.tracing import find_tracer
from faust_ext.common.text import describe_traceback
from faust_ext.core.scheduling.job import Job

log = logging.getLogger("faust_ext.transport.observers")

_RECORD_HOOKS = ("on_message_in", "on_stream_event_in", "on_stream_event_out", "on_message_out")

#: A sensor, and what it returned when the record started.
Watch = tuple[Any, Any]


def stock_monitor(app: Any) -> Any:
    return app.monitor if type(app.monitor) is Monitor else None


def watching(app: Any, *hooks: str) -> list[Any]:
    """The sensors that do something in one of these hooks and need each call."""
    return [
        sensor
        for sensor in app.sensors
        if sensor is not stock_monitor(app)
        and not type(sensor).__module__.startswith("faust_ext.")
        and any(
            getattr(getattr(sensor, hook), "__func__", None) is not getattr(Sensor, hook)
            for hook in hooks
        )
    ]


def has_record_sensors(app: Any) -> bool:
    return bool(watching(app, *_RECORD_HOOKS))


def count_received(app: Any, tp: TP, count: int, last_offset: int) -> None:
    if (monitor := stock_monitor(app)) is not None:
        monitor.messages_received_total += count
        monitor.messages_received_by_topic[tp.topic] += count
        monitor.tp_read_offsets[tp] = last_offset
        monitor.stream_inbound_time[tp] = time.monotonic()


class StageSensors:
    """The app's sensors and monitor, as one stage's ``Observers``."""

    def __init__(self, app: Any, name: str) -> None:
        self._app = app
        self._name = name
        self._started = self._running = 0
        self._faulty: set[Any] = set()
        self._find_sensors()

    def _find_sensors(self) -> None:
        self._sensors = watching(self._app, *_RECORD_HOOKS)
        self.listening = bool(self._sensors)
        self._tracer = find_tracer(self._app)

    def record_started(self, stream: Any, job: Job) -> Callable[[BaseException | None], None]:
        event, first_reader = job(), job.origin.first_reader
        message = event.message
        shared = shared_messages(self._app, message.tp)
        is_new = not shared.adopt(message, first_reader=first_reader) if shared else first_reader
        for sensor in self._sensors if is_new else ():
            try:
                sensor.on_message_in(message.tp, message.offset, message)
            except Exception as error:
                self._report(sensor, error)
        watches = []
        for sensor in self._sensors:
            try:
                state = sensor.on_stream_event_in(message.tp, message.offset, stream, event)
                watches.append((sensor, state))
            except Exception as error:
                self._report(sensor, error)
        return partial(self._record_ended, stream, event, first_reader, watches)

    def _record_ended(
        self,
        stream: Any,
        event: Any,
        first_reader: bool,
        watches: list[Watch],
        failure: BaseException | None,
    ) -> None:
        message = event.message
        if first_reader:
            message.acked, message.time_out = True, time.monotonic()
            message.time_total = message.time_out - message.time_in
        # Last in, first out, since a sensor may restore a context that it found.
        for sensor, state in reversed(watches):
            try:
                if failure is not None and self._tracer and sensor is self._tracer.sensor:
                    self._tracer.attempt_failed(state, failure)
                sensor.on_stream_event_out(message.tp, message.offset, stream, event, state)
            except Exception as error:
                self._report(sensor, error)
        for sensor, _ in watches if first_reader else ():
            try:
                sensor.on_message_out(message.tp, message.offset, message)
            except Exception as error:
                self._report(sensor, error)

    def failed_outside_body(self, job: Job, failure: BaseException) -> None:
        if self._tracer is not None:
            try:
                self._tracer.failed_outside_body(job, failure)
            except Exception as error:
                self._report(self._tracer.sensor, error)

    def _report(self, sensor: Any, error: Exception) -> None:
        """A sensor only watches, so its error is no fault of the record."""
        if sensor not in self._faulty:
            self._faulty.add(sensor)
            trace = describe_traceback(error)
            log.error("%s raised; its later errors are not logged:\n%s", type(sensor), trace)

    def records_arrived(self, tp: TP, count: int, last_offset: int) -> None:
        count_received(self._app, tp, count, last_offset)

    def update(self, started: int, running: int, last_runtime: float) -> None:
        """Bring the stock monitor up to these totals, and notice sensors added since."""
        self._find_sensors()
        if (monitor := stock_monitor(self._app)) is None:
            return
        if new := started - self._started:
            monitor.events_total += new
            monitor.events_by_stream[self._name] += new
            monitor.events_by_task[self._name] += new
            monitor.events_runtime.append(last_runtime)
        monitor.events_active += running - self._running
        monitor.messages_active += running - self._running
        self._started, self._running = started, running
