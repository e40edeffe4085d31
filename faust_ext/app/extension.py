"""The ``Extension`` that ``install()`` returns: what users call, in front of the app's parts."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

import faust
from faust.types import CollectionT
from faust.types.tables import WindowWrapperT

from faust_ext.adapters.compat import check_libraries
from faust_ext.adapters.faust.agents.agent import KeyParallelAgent
from faust_ext.adapters.faust.conf import add_settings
from faust_ext.adapters.faust.plain_agents.stream import use_our_streams
from faust_ext.adapters.faust.transport import check_untouched
from faust_ext.app.lifespans import LifespanFunction
from faust_ext.app.parts import Parts
from faust_ext.common.checks import check_callable, check_function, check_instance
from faust_ext.engine.error_hooks import ErrorHook
from faust_ext.errors import ConfigurationError
from faust_ext.monitoring import metrics
from faust_ext.monitoring.status import Status
from faust_ext.options import (
    AgentOptions,
    Causal,
    DeadLetter,
    KeyOption,
    KeysOption,
    RateLimit,
    Retry,
    check_tables,
    refuse_unknown,
)
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.health import Health

L = TypeVar("L", bound=LifespanFunction)
H = TypeVar("H", bound=ErrorHook)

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
        self._parts = Parts(app, crash_sensor)
        self._parts.install()

    def agent(
        self,
        channel: Any = None,
        *,
        concurrency: int = 100,
        ordering: Literal["key", "partition", "none"] = "key",
        key: KeyOption | None = None,
        keys: KeysOption | None = None,
        causal: Causal | None = None,
        retry: Retry | None = None,
        rate_limit: RateLimit | None = None,
        timeout: float | None = None,
        on_failure: Literal["park", "skip", "crash"] | DeadLetter = "park",
        max_crashes: int | None = 3,
        tables: Iterable[CollectionT | WindowWrapperT] = (),
        sink: Iterable[Any] | None = None,
        name: str | None = None,
        use_reply_headers: bool = True,
        **topic_options: Any,
    ) -> Callable[[Callable[..., Any]], KeyParallelAgent]:
        """Like ``app.agent``, but ``concurrency`` actors run, each on a key that is free.

        ``key`` or ``keys`` take a record's lanes from its value instead of its Kafka key.
        ``timeout`` is seconds for one attempt; None sets no limit.
        A record that has ended ``max_crashes`` workers is quarantined; None never does that.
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
            key=None if key is None else check_function("key", key),
            keys=None if keys is None else check_function("keys", keys),
            causal=causal,
            retry=Retry() if retry is None else retry,
            rate_limit=rate_limit,
            timeout=timeout,
            on_failure=on_failure,
            max_crashes=max_crashes,
            tables=check_tables(tables),
        )
        sinks = [sink] if callable(sink) or isinstance(sink, str | faust.ChannelT) else sink
        parts = self._parts

        def define(fun: Callable[..., Any]) -> KeyParallelAgent:
            agent = KeyParallelAgent(
                fun,
                engine=parts.engine,
                worker=parts.worker,
                faults=parts.faults,
                sink_host=parts.sinks,
                tables=parts.tables,
                options=options,
                causal_topic=lambda: parts.causal_topic,
                services=parts.services,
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

    def lifespan(self, function: L) -> L:
        """Run an async generator up to its ``yield`` before the first record, and on at the stop.

        There may be several, which nest. If one raises before its ``yield``, start-up fails.
        """
        self._parts.lifespans.add(function)
        return function

    def on_error(self, hook: H) -> H:
        """Call a function with a ``Failure`` for each failed attempt of every ``@ext.agent``.

        No record waits for it. A plain function runs on a thread of its own.
        """
        check_callable("@ext.on_error's hook", hook, "a function of one Failure")
        self._parts.engine.error_hooks.add(hook)
        return hook

    def health(self) -> Health:
        """A snapshot, which any thread may ask for."""
        return self._parts.health.current()

    def status(self) -> Status | None:
        """What ``/ext/status`` gives, keys and errors included, or None before the app starts.

        Any thread may ask. It is shared, so do not change it.
        """
        return self._parts.status.current()

    def register_metrics(self, registry: Any = None) -> None:
        """Add the metrics to a Prometheus registry; None means the default one."""
        metrics.register(self.status, registry)


def extension_of(app: Any) -> Extension:
    extension: Extension | None = getattr(app, "_faust_ext", None)
    if extension is None:
        raise ConfigurationError(f"Call faust_ext.install(app) for {app.conf.id} first.")
    return extension


def sink_host_of(app: faust.App) -> SinkHost:
    return extension_of(app)._parts.sinks  # noqa: SLF001 - private to users, not to this module


def extend(app: faust.App, crash_sensor: CrashSensor | None) -> Extension:
    """Check that the app can be taken over, and do so."""
    if not isinstance(app, faust.App):
        raise ConfigurationError(f"install() was given {app!r}. Give it a faust.App.")
    if crash_sensor is not None:
        check_instance("crash_sensor", crash_sensor, CrashSensor)
    if any(isinstance(sensor, CrashSensor) for sensor in app.sensors):
        raise ConfigurationError(
            "faust_ext is already installed on this app. Use the Extension that the first "
            "install() returned."
        )
    check_libraries()
    check_untouched(app)
    add_settings(app)
    use_our_streams(app)
    extension = vars(app)["_faust_ext"] = Extension(app, crash_sensor or CrashSensor())
    return extension
