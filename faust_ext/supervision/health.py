"""Whether the worker is alive, ready and well, and if not, why."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from faust.types import AppT

from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.service_gate import ServiceGate
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.supervision.crash import CrashSensor
from faust_ext.worker.state import Worker, WorkerState

#: How often the event loop checks a worker that is not idle.
CHECK_SECONDS = 0.2
#: A loop that has missed its checks for this long is reported as blocked.
_STALE_SECONDS = 5.0

_IDLE = {WorkerState.NEW: "the app has not started", WorkerState.STOPPED: "the app has stopped"}
_NOT_READY = {
    WorkerState.JOINING: "joining the group",
    WorkerState.RECOVERING: "recovering state",
    WorkerState.OPENED: "recovering state",
}


@dataclass(frozen=True)
class Health:
    """A worker's health at one moment.

    The reasons name agents, partitions and offsets, never a record's key or value.
    """

    live: bool
    ready: bool
    status: Literal["ok", "degraded", "failed"]
    reasons: tuple[str, ...] = ()


class HealthReporter:
    """Answers for the worker's health from its last check, so it works while the loop is stuck."""

    def __init__(
        self, app: AppT, worker: Worker, sensor: CrashSensor, services: ServiceGate
    ) -> None:
        self._app = app
        self._worker = worker
        self._sensor = sensor
        self._services = services
        self._reasons: tuple[str, ...] = ()
        self._loop_alive_at = 0.0

    def note_loop_alive(self) -> None:
        """Call it on the event loop's thread, as the app starts and at each check."""
        self._loop_alive_at = time.monotonic()

    def report(self, reasons: Iterable[str]) -> None:
        """Replace the reasons for degraded health with those that a check has found."""
        self._reasons = tuple(reasons)

    def current(self) -> Health:
        """Any thread may call it."""
        if (fault := self._sensor.fault) is not None:
            return Health(False, False, "failed", (fault.cause,))
        if (idle_because := _IDLE.get(self._worker.state)) is not None:
            return Health(True, False, "ok", (f"not ready: {idle_because}",))
        reasons, waiting = self._reasons, self._why_not_ready()
        silence = time.monotonic() - self._loop_alive_at
        # Show a blocked loop well before the watchdog surrenders for it.
        limit = settings_of(self._app).ext_loop_block_timeout
        if blocked := silence >= min(_STALE_SECONDS, CHECK_SECONDS + limit / 2):
            reasons = (f"the event loop has been blocked for {silence:.0f} s", *reasons)
        return Health(
            live=True,
            ready=waiting is None and not blocked,
            status="degraded" if reasons else "ok",
            reasons=reasons if waiting is None else (*reasons, f"not ready: {waiting}"),
        )

    def _why_not_ready(self) -> str | None:
        if self._worker.ending:
            return "the app is stopping"
        if self._services.holding:
            return "starting the app's services"
        if self._app.client_only or self._app.producer_only:
            return None
        if started_consumer(self._app) is None:
            return "connecting to the broker"
        return _NOT_READY.get(self._worker.state)
