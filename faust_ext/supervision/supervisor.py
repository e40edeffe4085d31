"""Watches a running app from its own event loop, and has the worker surrender when it must.

What the loop cannot notice, such as being blocked, is left to the watchdog's thread.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable

from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.plain_agents.crashes import fault_of
from faust_ext.adapters.faust.plain_agents.runs import PlainRun
from faust_ext.adapters.faust.services import divert_crashes, find_dead_service, worker_is_stopping
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.common.faults import Fault
from faust_ext.engine.actor import Actor
from faust_ext.errors import ConfigurationError
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.health import CHECK_SECONDS, HealthReporter
from faust_ext.supervision.health_check import HealthCheck
from faust_ext.supervision.stall import StallCheck
from faust_ext.supervision.surrender import ShutdownMode, SurrenderTarget
from faust_ext.supervision.watchdog import Watchdog
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.rest import rest_seconds
from faust_ext.worker.scope import current_scope
from faust_ext.worker.waits import Notices, Waits

_POLL_SECONDS = 0.02


class Supervisor:
    """Runs the periodic checks and the watchdog, and turns a crash of the app into a fault."""

    def __init__(
        self,
        target: SurrenderTarget,
        *,
        sensor: CrashSensor,
        faults: FaultHandler,
        waits: Waits,
        notices: Notices,
        sinks: SinkHost,
        ack_tracker: AckTracker,
        health: HealthReporter,
    ) -> None:
        self._target = target
        self._app, self._worker, self._engine = target.app, target.worker, target.engine
        self._sensor = sensor
        self._faults = faults
        self._waits = waits
        self._notices = notices
        self._sinks = sinks
        self._ack_tracker = ack_tracker
        self._health = health
        self._timer: asyncio.TimerHandle | None = None
        #: None for an app that consumes nothing, and so has no partitions to give up.
        self._watchdog: Watchdog | None = None
        self._restore_crashes: Callable[[], None] = lambda: None

    @property
    def owns_process(self) -> bool:
        """Whether the process is a Faust worker's, and ours to end."""
        return self._watchdog is not None and self._watchdog.owns_process

    def check_not_surrendered(self) -> None:
        if (fault := self._sensor.fault) is not None:
            raise ConfigurationError(
                f"This app has surrendered ({fault.cause}) and cannot start again. "
                "Make a new faust.App, with a new CrashSensor."
            )

    def start_watchdog(self) -> None:
        """From here until the stop, a crash of the app is a fatal fault too."""
        self._watchdog = Watchdog(self._target, self._sensor)
        self._watchdog.start()
        self._restore_crashes = divert_crashes(self._app, self._app_crashed)

    def stop_watchdog(self) -> None:
        if self._watchdog is not None:
            self._watchdog.stop()
            self._watchdog = None

    def start_checks(self) -> None:
        settings = settings_of(self._app)
        stall = StallCheck(settings, self._engine, self._sinks, self._waits, self._ack_tracker)
        health = HealthCheck(
            settings, self._worker, self._engine, self._sinks, self._waits, self._notices
        )
        self._check(stall, health)

    def stop_checks(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _check(self, stall: StallCheck, health: HealthCheck) -> None:
        """A timer and not a task, so that no stray cancellation can end it."""
        watchdog = self._watchdog
        again = self._faults.guarded("the health check", lambda: self._check(stall, health))
        consumer = started_consumer(self._app)
        quiet_for = 0 if consumer is None else time.monotonic() - consumer.fetching.busy_at
        interval = rest_seconds(settings_of(self._app), quiet_for, CHECK_SECONDS)
        self._timer = asyncio.get_running_loop().call_later(interval, again)
        self._health.note_loop_alive()
        if watchdog is not None and not self._worker.ending:
            watchdog.keep_listening()
            if consumer is not None:
                if (dead := find_dead_service(consumer)) is not None:
                    self._faults.fail(Fault(f"{dead} died"))
                elif fault := stall.check(watchdog.awake, flowing=self._worker.running):
                    self._sensor.surrender(self._target, fault, ShutdownMode.COMMIT_ONLY)
        self._health.report(health.reasons(consumer, stall.busy))

    def _app_crashed(self, error: BaseException) -> None:
        """If an agent called ``app.crash()``, the fault names the record that it was running."""
        cause = f"the app crashed with {type(error).__name__}"
        scope = current_scope.get()
        if isinstance(scope, Actor) and scope.jobs:
            scope.surrender(cause, error)
        elif isinstance(scope, PlainRun):
            self._faults.fail(fault_of(self._ack_tracker, scope, cause, error))
        else:
            self._faults.fail(Fault(cause, error))

    async def oversee_stop(self, drain: Callable[[float], Awaitable[bool]]) -> None:
        """Run ``drain`` under the watchdog's time limit, or else wait for the surrender to end.

        ``drain`` is given the time by which the process must be gone, and says if it went well.
        """
        watchdog = self._watchdog
        escaped = None
        if watchdog is not None and worker_is_stopping(self._app):
            if watchdog.owns_process:
                watchdog.expect_exit()
            # Faust's worker stops the app from a `finally`, so this is what ended its loop.
            escaped = sys.exc_info()[1]
            if isinstance(escaped, SystemExit | KeyboardInterrupt):
                self._faults.fail(
                    Fault(f"a task or callback raised {type(escaped).__name__}", escaped)
                )
        clean = False
        try:
            if self._sensor.fault is None:
                clean = await drain(self._sensor.latest_exit) and not isinstance(escaped, Exception)
        finally:
            # A surrender needs the consumer, which Faust stops as soon as this returns.
            while (surrender := self._sensor.under_way) and not surrender.over.is_set():
                await asyncio.sleep(_POLL_SECONDS)
            self._restore_crashes()
            if watchdog is not None:
                watchdog.note_drained(clean=clean)
