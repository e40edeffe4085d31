"""Builds the parts of one app, gives each what it uses, and hooks them into Faust."""

from functools import cached_property, partial

import faust

from faust_ext.adapters.faust.agents.ports import AppHost
from faust_ext.adapters.faust.app_stop import AppStopper
from faust_ext.adapters.faust.compacted import CompactedLog
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.producer import Producer
from faust_ext.adapters.faust.service_gate import ServiceGate
from faust_ext.adapters.faust.tables.repairs import TableRepairs
from faust_ext.adapters.faust.tables.windows import WindowParts
from faust_ext.adapters.faust.transport import Conductor, Transport, before_stop, use_transport
from faust_ext.app.lifecycle import Lifecycle
from faust_ext.app.lifespans import Lifespans
from faust_ext.app.operations import Operations
from faust_ext.common.faults import Fault
from faust_ext.consumer.gates import StartGates
from faust_ext.core.scheduling.chain_records import causal_topic_name
from faust_ext.engine.causal_topic import CausalTopic
from faust_ext.engine.engine import Engine
from faust_ext.engine.exactly_once.causal_topic import StagedCausalTopic
from faust_ext.monitoring.publisher import StatusPublisher
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.health import HealthReporter
from faust_ext.supervision.supervisor import Supervisor
from faust_ext.supervision.surrender import SurrenderTarget
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker
from faust_ext.worker.waits import Notices, Waits


class Parts:
    """Everything that faust_ext adds to one app. No layer below is given this object."""

    def __init__(self, app: faust.App, sensor: CrashSensor) -> None:
        self._app = app
        self._sensor = sensor

        self.worker = worker = Worker()
        self.faults = faults = FaultHandler(self._surrender, sensor.is_fatal)
        self._lease = Lease()
        self._waits = Waits()
        self._notices = Notices()
        self._gates = StartGates()

        self.sinks = SinkHost(lambda cause, error: faults.fail(Fault(cause, error)))
        self.engine = Engine(partial(settings_of, app), worker, faults, self._lease)
        self.lifespans = Lifespans(faults, self._waits)
        self._target = SurrenderTarget(app, worker, self._lease, self.engine, self.lifespans.leave)
        self._ack_tracker = AckTracker(app, worker, faults)
        self.services = ServiceGate(app, faults, self._waits, self._gates)
        self.tables = self._new_table_repairs()
        self.health = HealthReporter(app, worker, sensor, self.services)
        self.status = StatusPublisher(app, self.engine, self.sinks, self.health.current)

    def install(self) -> None:
        """Make the app use these parts, and start and stop them with it."""
        app = self._app
        use_transport(app, self._new_transport)
        lifecycle, operations = self._new_lifecycle(), self._new_operations()
        AppStopper(app, self.worker).install()
        # The later of these runs first, so used skips are cleared after the last commit.
        before_stop(app, operations.wind_down)
        before_stop(app, lifecycle.wind_down)
        app.add_dependency(lifecycle)
        app.add_dependency(operations)
        app.sensors.add(self._ack_tracker)
        app.sensors.add(self._sensor)

    @cached_property
    def causal_topic(self) -> CausalTopic:
        """Made on first use, since only an app with a causal agent needs the topic."""
        name = causal_topic_name(self._app.conf.id)
        open_log = partial(CompactedLog, self._app, self.faults, self._waits, name)
        if (referee := self.engine.referee) is None:
            topic = CausalTopic(open_log, self.faults)
        else:
            topic = StagedCausalTopic(open_log, self.faults, referee, AppHost(self._app))
        self._gates.follow(topic)
        return topic

    def _surrender(self, fault: Fault) -> None:
        self._sensor.surrender(self._target, fault)

    def _new_table_repairs(self) -> TableRepairs:
        window_parts: WindowParts = {
            "worker": self.worker,
            "faults": self.faults,
            "lease": self._lease,
            "waits": self._waits,
            "notices": self._notices,
            "engine": self.engine,
            "sinks": self.sinks,
        }
        return TableRepairs(self._app, window_parts)

    def _new_transport(self) -> Transport:
        consumer = partial(
            Consumer,
            worker=self.worker,
            faults=self.faults,
            lease=self._lease,
            waits=self._waits,
            notices=self._notices,
            engine=self.engine,
            sinks=self.sinks,
            gates=self._gates,
            ack_tracker=self._ack_tracker,
        )
        producer = partial(
            Producer,
            faults=self.faults,
            lease=self._lease,
            waits=self._waits,
            notices=self._notices,
        )
        conductor = partial(Conductor, worker=self.worker, engine=self.engine)
        return Transport(self._app, consumer, producer, conductor)

    def _new_lifecycle(self) -> Lifecycle:
        supervisor = Supervisor(
            self._target,
            sensor=self._sensor,
            faults=self.faults,
            waits=self._waits,
            notices=self._notices,
            sinks=self.sinks,
            ack_tracker=self._ack_tracker,
            health=self.health,
        )
        return Lifecycle(
            self._app,
            worker=self.worker,
            faults=self.faults,
            engine=self.engine,
            sinks=self.sinks,
            gates=self._gates,
            ack_tracker=self._ack_tracker,
            tables=self.tables,
            services=self.services,
            health=self.health,
            supervisor=supervisor,
            lifespans=self.lifespans,
        )

    def _new_operations(self) -> Operations:
        return Operations(
            self._app,
            faults=self.faults,
            waits=self._waits,
            engine=self.engine,
            gates=self._gates,
            status=self.status,
        )
