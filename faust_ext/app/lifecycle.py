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
from faust_ext.adapters.faust.tables.repairs import mend_tables
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.common.faults import Fault
from faust_ext.engine.actor import Actor
from faust_ext.engine.executors import watch_executors
from faust_ext.errors import ConfigurationError
from faust_ext.monitoring.probes import ProbeServer, add_probe_pages
from faust_ext.runtime import Runtime
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.health import Health, troubles, why_not_ready
from faust_ext.supervision.stall import StallCheck
from faust_ext.supervision.surrender import ShutdownMode
from faust_ext.supervision.watchdog import Watchdog
from faust_ext.worker.scope import current_scope

_CHECK_SECONDS = 0.2
#: A loop that has missed its checks for this long shows in health.
_STALE_SECONDS = 5.0


class Lifecycle(Service):
    logger = logging.getLogger("faust_ext.lifecycle")
    mundane_level = "debug"

    def __init__(
        self, runtime: Runtime, ack_tracker: AckTracker, sensor: CrashSensor, services: ServiceGate
    ) -> None:
        super().__init__()
        self._runtime = runtime
        self._ack_tracker = ack_tracker
        self._sensor = sensor
        self._services = services
        self._timer: asyncio.TimerHandle | None = None
        self._watchdog: Watchdog | None = None
        self._probe_server: ProbeServer | None = None
        self._restore_crashes: Callable[[], None] = lambda: None
        self._unwatch_executors: Callable[[], None] | None = None
        self._idle_because: str | None = "the app has not started"
        self._troubles: tuple[str, ...] = ()
        self._checked_at = 0.0

    def health(self) -> Health:
        """Any thread may call it."""
        if (fault := self._sensor.fault) is not None:
            return Health(False, False, "failed", (fault.cause,))
        if (idle_because := self._idle_because) is not None:
            return Health(True, False, "ok", (f"not ready: {idle_because}",))
        runtime, reasons = self._runtime, self._troubles
        waiting = why_not_ready(runtime, started_consumer(runtime.app))
        if self._services.holding and not runtime.ending:
            waiting = "starting the app's services"
        silence = time.monotonic() - self._checked_at
        stale = min(_STALE_SECONDS, _CHECK_SECONDS + runtime.app.conf.ext_loop_block_timeout / 2)
        if blocked := silence >= stale:
            reasons = (f"the event loop has been blocked for {silence:.0f} s", *reasons)
        return Health(
            live=True,
            ready=waiting is None and not blocked,
            status="degraded" if reasons else "ok",
            reasons=reasons if waiting is None else (*reasons, f"not ready: {waiting}"),
        )

    async def on_start(self) -> None:
        runtime, app = self._runtime, self._runtime.app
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
        runtime.ending = False
        runtime.sinks.start()
        runtime.spill.remove_leftovers()
        current_scope.set(OutsideAgents(self._ack_tracker))
        self._unwatch_executors = watch_executors(asyncio.get_running_loop(), Actor)
        watch_plain_agents(runtime, self._ack_tracker)
        mend_tables(runtime)
        if not (app.client_only or app.producer_only):
            self._services.close()
            self._watchdog = Watchdog(runtime, self._sensor)
            self._watchdog.start()
            self._restore_crashes = divert_crashes(app, self._app_crashed)
            if self._watchdog.owns_process and app.conf.ext_gc_freeze:
                gc.collect()  # frozen garbage would stay for good
                gc.freeze()
        self._check(StallCheck(runtime, self._ack_tracker))
        self._idle_because = None

    def _check(self, stall: StallCheck) -> None:
        """A timer and not a task, so that no stray cancellation can end it."""
        runtime, watchdog = self._runtime, self._watchdog
        again = runtime.guarded("the health check", lambda: self._check(stall))
        self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, again)
        self._checked_at = time.monotonic()
        consumer = started_consumer(runtime.app)
        if watchdog is not None and not runtime.ending:
            watchdog.keep_listening()
            if consumer is not None:
                if (dead := find_dead_service(consumer)) is not None:
                    runtime.fail(Fault(f"{dead} died"))
                elif fault := stall.check(watchdog.awake, flowing=consumer.assignments.flowing):
                    self._sensor.surrender(runtime, fault, ShutdownMode.COMMIT)
        self._troubles = tuple(troubles(runtime, consumer, stall.busy))

    def _app_crashed(self, error: BaseException) -> None:
        """If an agent is the caller, the record in its hands is the failing one."""
        cause = f"the app crashed with {type(error).__name__}"
        scope = current_scope.get()
        if isinstance(scope, Actor) and scope.jobs:
            scope.interrupted = True
            scope.stage.failures.surrender(cause, scope.jobs[0], error)
        elif isinstance(scope, PlainRun):
            self._runtime.fail(fault_of(self._ack_tracker, scope, cause, error))
        else:
            self._runtime.fail(Fault(cause, error))

    async def wind_down(self) -> None:
        runtime, watchdog = self._runtime, self._watchdog
        runtime.ending = True
        escaped = None
        if watchdog is not None and worker_is_stopping(runtime.app):
            if watchdog.owns_process:
                watchdog.expect_exit()
            # Faust's worker stops the app from a `finally`, so this is what ended its loop.
            escaped = sys.exc_info()[1]
            if isinstance(escaped, SystemExit | KeyboardInterrupt):
                runtime.fail(Fault(f"a task or callback raised {type(escaped).__name__}", escaped))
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
        runtime = self._runtime
        consumer = started_consumer(runtime.app)
        if consumer is None:
            runtime.sinks.disable_linger(True)
            flush = asyncio.ensure_future(runtime.sinks.flush())
            await asyncio.wait([flush], timeout=runtime.app.conf.ext_drain_timeout)
            return flush.done()
        answered = await drain_and_leave(consumer, self._sensor.latest_exit)
        return consumer.drain.clean or not answered

    async def on_stop(self) -> None:
        runtime = self._runtime
        self._idle_because = "the app has stopped"
        self._services.open()
        if self._unwatch_executors is not None:
            self._unwatch_executors()
            self._unwatch_executors = None
        if self._timer is not None:
            self._timer.cancel()
        if self._probe_server is not None:
            self._probe_server.close()
            self._probe_server = None
        for followed in runtime.logs:
            await followed.close()
        runtime.sinks.close()
        runtime.spill.close()
        if self._watchdog is not None:
            self._watchdog.stop()
            self._watchdog = None
