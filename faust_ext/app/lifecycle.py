"""Starts before every other part of the app, watches it, and winds work down when it stops."""

import asyncio
import gc
import logging
import sys
import time
from collections.abc import Callable

from mode import Service

from faust_ext.adapters.compat import check_configuration
from faust_ext.adapters.faust.agents.agent_base import AgentBase
from faust_ext.adapters.faust.ignored_settings import warn_of_ignored_settings
from faust_ext.adapters.faust.plain_agents.acks import AckTracker, OutsideAgents
from faust_ext.adapters.faust.plain_agents.crashes import fault_of, watch_plain_agents
from faust_ext.adapters.faust.plain_agents.runs import PlainRun
from faust_ext.adapters.faust.service_gate import ServiceGate
from faust_ext.adapters.faust.services import divert_crashes, find_dead_service, worker_is_stopping
from faust_ext.adapters.faust.shutdown import drain_and_leave
from faust_ext.adapters.faust.tables.repairs import TableRepairs
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.common.faults import Fault
from faust_ext.consumer.gates import StartGates
from faust_ext.engine.actor import Actor
from faust_ext.engine.executors import watch_executors
from faust_ext.errors import ConfigurationError
from faust_ext.monitoring.probes import ProbeServer, add_probe_pages
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.health import Health, HealthCheck, why_not_ready
from faust_ext.supervision.stall import StallCheck
from faust_ext.supervision.surrender import ShutdownMode, SurrenderTarget
from faust_ext.supervision.watchdog import Watchdog
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.scope import current_scope
from faust_ext.worker.state import WorkerEvent, WorkerState
from faust_ext.worker.waits import Notices, Waits

_CHECK_SECONDS = 0.2
#: A loop that has missed its checks for this long shows in health.
_STALE_SECONDS = 5.0
_IDLE = {WorkerState.NEW: "the app has not started", WorkerState.STOPPED: "the app has stopped"}


class Lifecycle(Service):
    logger = logging.getLogger("faust_ext.lifecycle")
    mundane_level = "debug"

    def __init__(
        self,
        target: SurrenderTarget,
        *,
        faults: FaultHandler,
        waits: Waits,
        notices: Notices,
        sinks: SinkHost,
        gates: StartGates,
        ack_tracker: AckTracker,
        tables: TableRepairs,
        sensor: CrashSensor,
        services: ServiceGate,
    ) -> None:
        super().__init__()
        self._target = target
        self._app, self._worker, _, self._engine = target
        self._faults = faults
        self._waits = waits
        self._notices = notices
        self._sinks = sinks
        self._gates = gates
        self._ack_tracker = ack_tracker
        self._tables = tables
        self._sensor = sensor
        self._services = services
        self._timer: asyncio.TimerHandle | None = None
        self._watchdog: Watchdog | None = None
        self._probe_server: ProbeServer | None = None
        self._restore_crashes: Callable[[], None] = lambda: None
        self._unwatch_executors: Callable[[], None] | None = None
        self._troubles: tuple[str, ...] = ()
        self._checked_at = 0.0

    def health(self) -> Health:
        """Any thread may call it."""
        if (fault := self._sensor.fault) is not None:
            return Health(False, False, "failed", (fault.cause,))
        if (idle_because := _IDLE.get(self._worker.state)) is not None:
            return Health(True, False, "ok", (f"not ready: {idle_because}",))
        reasons = self._troubles
        waiting = why_not_ready(self._app, self._worker, started_consumer(self._app))
        if self._services.holding and not self._worker.ending:
            waiting = "starting the app's services"
        silence = time.monotonic() - self._checked_at
        stale = min(_STALE_SECONDS, _CHECK_SECONDS + self._app.conf.ext_loop_block_timeout / 2)
        if blocked := silence >= stale:
            reasons = (f"the event loop has been blocked for {silence:.0f} s", *reasons)
        return Health(
            live=True,
            ready=waiting is None and not blocked,
            status="degraded" if reasons else "ok",
            reasons=reasons if waiting is None else (*reasons, f"not ready: {waiting}"),
        )

    async def on_start(self) -> None:
        app = self._app
        if self._sensor.fault is not None:
            raise ConfigurationError(
                f"This app has surrendered ({self._sensor.fault.cause}) and cannot start again. "
                "Make a new faust.App, with a new CrashSensor."
            )
        check_configuration(app.conf)
        has_ext_agents = any(isinstance(agent, AgentBase) for agent in app.agents.values())
        warn_of_ignored_settings(app.conf, has_ext_agents=has_ext_agents)
        # A client may well run beside a worker, with the same settings.
        if not app.client_only:
            if app.conf.web_enabled:
                add_probe_pages(app, self.health)
            if (port := app.conf.ext_health_port) is not None:
                self._probe_server = ProbeServer(app.conf.web_bind, port, self.health)
        self._checked_at = time.monotonic()
        self._worker.handle(WorkerEvent.START)
        self._sinks.start()
        self._engine.spill.remove_leftovers()
        current_scope.set(OutsideAgents(self._ack_tracker))
        self._unwatch_executors = watch_executors(asyncio.get_running_loop(), Actor)
        watch_plain_agents(app, self._worker, self._faults, self._sinks, self._ack_tracker)
        self._tables.apply()
        if not (app.client_only or app.producer_only):
            self._services.close()
            self._watchdog = Watchdog(self._target, self._sensor)
            self._watchdog.start()
            self._restore_crashes = divert_crashes(app, self._app_crashed)
            if self._watchdog.owns_process and app.conf.ext_gc_freeze:
                gc.collect()  # frozen garbage would stay for good
                gc.freeze()
        self._check(
            StallCheck(app.conf, self._engine, self._sinks, self._waits, self._ack_tracker),
            HealthCheck(
                app.conf, self._worker, self._engine, self._sinks, self._waits, self._notices
            ),
        )

    def _check(self, stall: StallCheck, health: HealthCheck) -> None:
        """A timer and not a task, so that no stray cancellation can end it."""
        watchdog = self._watchdog
        again = self._faults.guarded("the health check", lambda: self._check(stall, health))
        self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, again)
        self._checked_at = time.monotonic()
        consumer = started_consumer(self._app)
        if watchdog is not None and not self._worker.ending:
            watchdog.keep_listening()
            if consumer is not None:
                if (dead := find_dead_service(consumer)) is not None:
                    self._faults.fail(Fault(f"{dead} died"))
                elif fault := stall.check(watchdog.awake, flowing=self._worker.running):
                    self._sensor.surrender(self._target, fault, ShutdownMode.COMMIT)
        self._troubles = tuple(health.reasons(consumer, stall.busy))

    def _app_crashed(self, error: BaseException) -> None:
        """If an agent is the caller, the record in its hands is the failing one."""
        cause = f"the app crashed with {type(error).__name__}"
        scope = current_scope.get()
        if isinstance(scope, Actor) and scope.jobs:
            scope.interrupted = True
            scope.stage.failures.surrender(cause, scope.jobs[0], error)
        elif isinstance(scope, PlainRun):
            self._faults.fail(fault_of(self._ack_tracker, scope, cause, error))
        else:
            self._faults.fail(Fault(cause, error))

    async def wind_down(self) -> None:
        watchdog = self._watchdog
        self._worker.handle(WorkerEvent.STOP)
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
        blameless = False
        try:
            if self._sensor.fault is None:
                blameless = await self._drain_and_leave() and not isinstance(escaped, Exception)
        finally:
            while (surrender := self._sensor.under_way) and not surrender.over.is_set():
                await asyncio.sleep(0.02)
            self._restore_crashes()
            if watchdog is not None:
                watchdog.wound_down(blameless=blameless)

    async def _drain_and_leave(self) -> bool:
        """Whether all went well, or else Kafka is to blame."""
        consumer = started_consumer(self._app)
        if consumer is None:
            self._sinks.disable_linger(True)
            flush = asyncio.ensure_future(self._sinks.flush())
            await asyncio.wait([flush], timeout=self._app.conf.ext_drain_timeout)
            return flush.done()
        answered = await drain_and_leave(consumer, self._sensor.latest_exit)
        return consumer.drain.clean or not answered

    async def on_stop(self) -> None:
        self._worker.handle(WorkerEvent.FINISH)
        self._services.open()
        if self._unwatch_executors is not None:
            self._unwatch_executors()
            self._unwatch_executors = None
        if self._timer is not None:
            self._timer.cancel()
        if self._probe_server is not None:
            self._probe_server.close()
            self._probe_server = None
        await self._gates.close_topics()
        self._sinks.close()
        self._engine.spill.close()
        if self._watchdog is not None:
            self._watchdog.stop()
            self._watchdog = None
