"""The ``Extension`` that ``install()`` returns, which wires one app's parts together."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Literal

import faust
from faust.types import CollectionT
from faust.types.tables import WindowWrapperT

from faust_ext.adapters.compat import check_libraries
from faust_ext.adapters.faust.agents.agent import KeyParallelAgent
from faust_ext.adapters.faust.app_stop import AppStopper
from faust_ext.adapters.faust.conf import add_settings, settings_of
from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.adapters.faust.output.producer import Producer
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.service_gate import ServiceGate
from faust_ext.adapters.faust.tables.repairs import TableRepairs
from faust_ext.adapters.faust.tables.windows import Windows
from faust_ext.adapters.faust.transport import (
    Conductor,
    Transport,
    before_stop,
    check_untouched,
    use_transport,
)
from faust_ext.app.lifecycle import Lifecycle
from faust_ext.app.operations import Operations
from faust_ext.common.faults import Fault
from faust_ext.consumer.gates import StartGates
from faust_ext.core.scheduling.retry import Retry
from faust_ext.engine.causal_topic import ProgressTopic
from faust_ext.engine.engine import Engine
from faust_ext.errors import ConfigurationError
from faust_ext.monitoring import metrics
from faust_ext.options import AgentOptions, Causal, DeadLetter, check_tables, refuse_unknown
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.health import Health
from faust_ext.supervision.surrender import SurrenderTarget
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker
from faust_ext.worker.waits import Notices, Waits

#: What ``app.agent`` passes on to the topic that it makes from a name.
_TOPIC_OPTIONS = (
    *("schema", "key_type", "value_type", "key_serializer", "value_serializer", "allow_empty"),
    *("partitions", "replicas", "retention", "compacting", "deleting", "config", "internal"),
)


class Extension:
    """What faust_ext adds to one app: ``@ext.agent``, health, status and metrics."""

    def __init__(self, app: faust.App, crash_sensor: CrashSensor) -> None:
        self.app = app
        self.crash_sensor = crash_sensor

        # What the layers share. Each part below is given only those that it uses.
        self._worker = worker = Worker()
        self._faults = faults = FaultHandler(
            lambda fault: crash_sensor.surrender(target, fault), crash_sensor.is_fatal
        )
        self._waits = waits = Waits()
        self._gates = gates = StartGates()
        self._sinks = sinks = SinkHost(lambda cause, error: faults.fail(Fault(cause, error)))
        lease, notices = Lease(), Notices()
        self._engine = engine = Engine(lambda: settings_of(app), worker, faults, lease)
        target = SurrenderTarget(app, worker, lease, engine)

        self._runtime = SimpleNamespace(sinks=sinks)
        ack_tracker = AckTracker(app, worker, faults)
        self._services = ServiceGate(app, faults, waits, gates)
        windows = partial(
            Windows,
            worker=worker,
            faults=faults,
            lease=lease,
            waits=waits,
            notices=notices,
            sinks=sinks,
        )
        self._tables = TableRepairs(app, windows)
        consumer = partial(
            Consumer,
            worker=worker,
            faults=faults,
            lease=lease,
            waits=waits,
            notices=notices,
            engine=engine,
            sinks=sinks,
            gates=gates,
            ack_tracker=ack_tracker,
        )
        producer = partial(Producer, faults=faults, lease=lease, waits=waits, notices=notices)
        conductor = partial(Conductor, worker=worker, engine=engine)
        use_transport(app, lambda: Transport(app, consumer, producer, conductor))

        self._lifecycle = Lifecycle(
            target,
            faults=faults,
            waits=waits,
            notices=notices,
            sinks=sinks,
            gates=gates,
            ack_tracker=ack_tracker,
            tables=self._tables,
            sensor=crash_sensor,
            services=self._services,
        )
        self._operations = Operations(
            app,
            faults=faults,
            waits=waits,
            engine=engine,
            sinks=sinks,
            gates=gates,
            health=self.health,
        )
        AppStopper(app, worker).install()
        # The later of these runs first.
        before_stop(app, self._operations.wind_down)
        before_stop(app, self._lifecycle.wind_down)
        app.add_dependency(self._lifecycle)
        app.add_dependency(self._operations)
        app.sensors.add(ack_tracker)
        app.sensors.add(crash_sensor)

    def agent(
        self,
        channel: Any = None,
        *,
        concurrency: int = 100,
        ordering: Literal["key", "partition", "none"] = "key",
        key: Callable[[Any], Hashable] | None = None,
        keys: Callable[[Any], Iterable[Hashable]] | None = None,
        causal: Causal | None = None,
        retry: Retry | None = None,
        timeout: float | None = None,
        on_failure: Literal["park", "skip", "crash"] | DeadLetter = "park",
        tables: Iterable[CollectionT | WindowWrapperT] = (),
        sink: Iterable[Any] | None = None,
        name: str | None = None,
        use_reply_headers: bool = True,
        **topic_options: Any,
    ) -> Callable[[Callable[..., Any]], KeyParallelAgent]:
        """Like ``app.agent``, but ``concurrency`` copies run, each on a key that is free.

        ``key`` or ``keys`` take a record's lanes from its value instead of its Kafka key.
        ``timeout`` is seconds for one attempt; None sets no limit.
        ``tables`` are those that the body reaches in ways that start-up cannot see.
        """
        refuse_unknown(topic_options, ("sink", "name", *_TOPIC_OPTIONS))
        if topic_options and not isinstance(channel, str | None):
            raise ConfigurationError(
                f"{next(iter(topic_options))}= has no effect on a topic that is already declared. "
                "Pass it to app.topic() instead."
            )
        if not isinstance(channel, str | faust.ChannelT | None):
            raise ConfigurationError(
                f"@ext.agent was given {channel!r}. Write @ext.agent(topic), with a topic, a "
                "topic's name or a channel."
            )
        options = AgentOptions(
            concurrency=concurrency,
            ordering=ordering,
            key=key,
            keys=keys,
            causal=causal,
            retry=Retry() if retry is None else retry,
            timeout=timeout,
            on_failure=on_failure,
            tables=check_tables(tables),
        )
        sinks = [sink] if callable(sink) or isinstance(sink, str | faust.ChannelT) else sink

        def define(fun: Callable[..., Any]) -> KeyParallelAgent:
            agent = KeyParallelAgent(
                fun,
                engine=self._engine,
                worker=self._worker,
                faults=self._faults,
                sink_host=self._sinks,
                tables=self._tables,
                options=options,
                progress=lambda: self._progress,
                services=self._services,
                app=self.app,
                name=name,
                channel=channel,
                sink=sinks,
                use_reply_headers=use_reply_headers,
                help=fun.__doc__,
                **topic_options,
            )
            agent.check()
            agent.register()
            return agent

        return define

    @cached_property
    def _progress(self) -> ProgressTopic:
        topic = ProgressTopic(self.app, self._faults, self._waits)
        self._gates.follow(topic.log)
        return topic

    def health(self) -> Health:
        """A snapshot, which any thread may ask for."""
        return self._lifecycle.health()

    def status(self) -> dict[str, Any] | None:
        """What ``/ext/status`` gives, keys and errors included, or None before the app starts.

        Any thread may ask. It is shared, so do not change it.
        """
        return self._operations.status()

    def register_metrics(self, registry: Any = None) -> None:
        """Add the metrics to a Prometheus registry; None means the default one."""
        metrics.register(self.status, registry)


def extension_of(app: Any) -> Extension:
    extension: Extension | None = getattr(app, "_faust_ext", None)
    if extension is None:
        raise ConfigurationError(f"Call faust_ext.install(app) for {app.conf.id} first.")
    return extension


def sink_host_of(app: faust.App) -> SinkHost:
    return extension_of(app)._sinks


def extend(app: faust.App, crash_sensor: CrashSensor | None) -> Extension:
    """Check that the app can be taken over, and do so."""
    if not isinstance(app, faust.App):
        raise ConfigurationError(f"install() was given {app!r}. Give it a faust.App.")
    if not isinstance(crash_sensor, CrashSensor | None):
        raise ConfigurationError(f"crash_sensor is {crash_sensor!r}. Give a CrashSensor(...).")
    if any(isinstance(sensor, CrashSensor) for sensor in app.sensors):
        raise ConfigurationError(
            "faust_ext is already installed on this app. Use the Extension that the first "
            "install() returned."
        )
    check_libraries()
    check_untouched(app)
    add_settings(app)
    extension = vars(app)["_faust_ext"] = Extension(app, crash_sensor or CrashSensor())
    return extension
