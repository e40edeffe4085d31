"""The order in which a worker's parts start and stop."""

import asyncio
import logging
from collections.abc import Callable

import faust
from mode import Service

from faust_ext.adapters.compat import check_configuration
from faust_ext.adapters.faust.agent_base import AgentBase
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.debug_logs import skip_unseen_debug_logs
from faust_ext.adapters.faust.events import follow_executors
from faust_ext.adapters.faust.ignored_settings import warn_of_ignored_settings
from faust_ext.adapters.faust.plain_agents.acks import AckTracker, OutsideAgents
from faust_ext.adapters.faust.plain_agents.crashes import watch_plain_agents
from faust_ext.adapters.faust.replies import ignore_late_replies
from faust_ext.adapters.faust.service_gate import ServiceGate
from faust_ext.adapters.faust.services import cancel_app_tasks
from faust_ext.adapters.faust.shutdown import drain_and_leave
from faust_ext.adapters.faust.tables.repairs import TableRepairs
from faust_ext.adapters.faust.tracing import find_tracer
from faust_ext.adapters.faust.transport import before_stop, started_consumer
from faust_ext.app.garbage import CollectorPacing, freeze_imports
from faust_ext.app.lifespans import Lifespans
from faust_ext.consumer.gates import StartGates
from faust_ext.engine.engine import Engine
from faust_ext.monitoring.probes import ProbeServer, add_probe_pages
from faust_ext.processes.children import close_idle_pools
from faust_ext.processes.pool import refuse_app_in_child
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.health import HealthReporter
from faust_ext.supervision.supervisor import Supervisor
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.scope import current_scope
from faust_ext.worker.state import Worker, WorkerEvent


class Lifecycle(Service):
    """The service that starts before every other part of the app, and stops after them."""

    logger = logging.getLogger("faust_ext.lifecycle")
    mundane_level = "debug"

    def __init__(
        self,
        app: faust.App,
        *,
        worker: Worker,
        faults: FaultHandler,
        engine: Engine,
        sinks: SinkHost,
        gates: StartGates,
        ack_tracker: AckTracker,
        tables: TableRepairs,
        services: ServiceGate,
        health: HealthReporter,
        supervisor: Supervisor,
        lifespans: Lifespans,
    ) -> None:
        super().__init__()
        self._app = app
        self._worker = worker
        self._faults = faults
        self._engine = engine
        self._sinks = sinks
        self._gates = gates
        self._ack_tracker = ack_tracker
        self._tables = tables
        self._services = services
        self._health = health
        self._supervisor = supervisor
        self._lifespans = lifespans
        self._collector: CollectorPacing | None = None
        self._probe_server: ProbeServer | None = None
        self._unfollow_executors: Callable[[], None] | None = None

    async def on_start(self) -> None:
        app = self._app
        refuse_app_in_child()
        self._supervisor.check_not_surrendered()
        check_configuration(app.conf)
        has_ext_agents = any(isinstance(agent, AgentBase) for agent in app.agents.values())
        warn_of_ignored_settings(app.conf, has_ext_agents=has_ext_agents)
        try:
            await self._start_parts()
        except BaseException:
            await self.on_stop()  # a host program need not stop an app that failed to start
            raise

    async def _start_parts(self) -> None:
        app = self._app
        # A client may run beside a worker with the same settings, and must leave it the ports.
        if not app.client_only:
            self._serve_probes()
        self._health.note_loop_alive()
        self._worker.handle(WorkerEvent.START)
        self._sinks.start()
        self._sinks.tracer, self._sinks.is_fatal = find_tracer(app), self._faults.is_fatal
        self._engine.spill.remove_leftovers()
        # Every task that the app starts from here on inherits this scope.
        current_scope.set(OutsideAgents(self._ack_tracker))
        self._unfollow_executors = follow_executors()
        watch_plain_agents(app, self._worker, self._faults, self._sinks, self._ack_tracker)
        self._tables.apply()
        if app.client_only or app.producer_only:
            self._supervisor.start_checks()
            return
        self._services.close()
        ignore_late_replies(app)
        self._supervisor.start_watchdog()
        self._supervisor.start_checks()
        await self._lifespans.enter()
        if self._lifespans.entered:
            # The producer is the last of Faust's services to stop, so a lifespan can still send.
            before_stop(app.producer, self._leave_lifespans)
        if self._supervisor.owns_process:
            self._tune_process()

    def _tune_process(self) -> None:
        settings = settings_of(self._app)
        skip_unseen_debug_logs()
        if settings.ext_gc_freeze:
            freeze_imports()
        if settings.ext_gc_pacing:
            self._collector = CollectorPacing()

    def _serve_probes(self) -> None:
        app = self._app
        if app.conf.web_enabled:
            add_probe_pages(app, self._health.current)
        if (port := settings_of(app).ext_health_port) is not None:
            self._probe_server = ProbeServer(app.conf.web_bind, port, self._health.current)

    async def wind_down(self) -> None:
        """The first step of the app's stop, while the consumer and producer still work."""
        self._worker.handle(WorkerEvent.STOP)
        await self._supervisor.oversee_stop(self._drain_and_leave)
        await self._engine.finish_reports()

    async def _drain_and_leave(self, latest_exit: float) -> bool:
        """Whether the drain was clean. One that failed because Kafka was away counts as clean."""
        consumer = started_consumer(self._app)
        if consumer is None:
            self._sinks.disable_linger(True)
            flush = asyncio.ensure_future(self._sinks.flush())
            await asyncio.wait([flush], timeout=settings_of(self._app).ext_drain_timeout)
            return flush.done()
        answered = await drain_and_leave(consumer, latest_exit)
        return consumer.drain.clean or not answered

    async def _leave_lifespans(self) -> None:
        """Error hooks and the app's tasks end first, as they may use a lifespan's clients."""
        seconds = settings_of(self._app).ext_surrender_timeout / 3
        self._engine.error_hooks.close()
        if self._lifespans.entered and self._app.should_stop:
            await cancel_app_tasks(self._app, seconds / 4)
        await self._lifespans.leave(seconds)

    async def on_stop(self) -> None:
        self._worker.handle(WorkerEvent.FINISH)
        self._services.open()
        await self._leave_lifespans()
        close_idle_pools()
        if self._collector is not None:
            self._collector.stop()
        if self._unfollow_executors is not None:
            self._unfollow_executors()
            self._unfollow_executors = None
        self._supervisor.stop_checks()
        if self._probe_server is not None:
            self._probe_server.close()
            self._probe_server = None
        await self._gates.close_topics()
        self._sinks.close()
        self._engine.spill.close()
        self._supervisor.stop_watchdog()
