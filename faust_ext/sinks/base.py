"""What a worker and a sink that delivers in the background ask of each other."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Literal, NamedTuple, Protocol
from weakref import WeakSet

from faust_ext.common.faults import is_always_fatal
from faust_ext.errors import ConfigurationError
from faust_ext.worker.scope import Completion


class Serialized(NamedTuple):
    """A value as its destination would get it."""

    data: object
    stream: str | None = None


class WriteTracer(Protocol):
    """Carries the trace of each value's record on to the call that writes it."""

    def current(self) -> object:
        """The trace context of the running code, or None."""

    def writing(self, sink: str, contexts: Sequence[object]) -> AbstractContextManager[object]:
        """A span around one call."""


class BufferedSink(ABC):
    """A sink that takes values at once and delivers them later.

    Everything here runs on the event loop's thread.
    """

    #: What health, logs and metrics call this sink.
    name: str
    kind: Literal["firehose", "sink"] = "sink"
    #: While true, callers await ``wait_for_room`` before they ``offer``.
    full: bool = False
    #: Seconds that a value may wait on purpose. Health allows for them.
    linger: float = 0.0

    @abstractmethod
    def attach(self, host: "SinkHost") -> None:
        """Start working for ``host``. The loop is running. Called once for each run."""

    @abstractmethod
    def offer(self, value: object, completion: Completion | None) -> None:
        """Buffer ``value`` and hold ``completion`` until it is delivered.

        Raises ``RejectedValue``, holding nothing, if it can never be.
        """

    @abstractmethod
    def serialize(self, value: object) -> Serialized | None:
        """What ``offer`` would buffer, or None if ``on_reject`` has dealt with the value."""

    @abstractmethod
    async def wait_for_room(self) -> None:
        """Return once ``full`` is false."""

    @abstractmethod
    def disable_linger(self, on: bool) -> None:
        """While on, send without lingering: a rebalance or stop is waiting."""

    @abstractmethod
    async def deliver_all(self) -> None:
        """Return once everything offered before the call is delivered."""

    @abstractmethod
    def close(self) -> None:
        """Stop at once, without blocking. What is undelivered stays held."""

    @abstractmethod
    def trouble(self) -> str | None:
        """Why delivery is held up, for health; never a key or value."""

    @abstractmethod
    def stats(self) -> Mapping[str, float]:
        """Counters and gauges by name."""

    def streams(self) -> list[str]:
        """The Firehose streams that it feeds at present."""
        return []

    def holds_back_all(self) -> bool:
        """Whether it has values, and none may be written until the worker has rejoined."""
        return False

    def end_stale_calls(self) -> bool:
        """Cancel calls with values that may be another worker's. True while one still runs."""
        return False

    def has_call_in_executor(self) -> bool:
        """Whether a call that must keep its order cannot be cancelled. Any thread may ask."""
        return False

    def overdue_seconds(self) -> float:
        """How long a call has gone on past its time-out."""
        return 0.0

    def redirect(self, endpoint_url: str) -> None:  # noqa: B027
        """Before ``attach``: use this local stand-in for AWS. Other sinks need do nothing."""


class SinkHost:
    """The sinks of one running app, which the worker flushes and closes together."""

    def __init__(self, on_fatal: Callable[[str, BaseException], None]) -> None:
        #: Makes the worker surrender. Takes a message with cause and remedy, and the error.
        self.on_fatal = on_fatal
        #: Whether an error from a user's ``write`` should end the worker.
        self.is_fatal: Callable[[BaseException], bool] = is_always_fatal
        self.tracer: WriteTracer | None = None
        self.sinks: list[BufferedSink] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._linger_disabled = False
        self._endpoint_url: str | None = None

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        _current_host.set(self)
        _running_hosts.add(self)

    def redirect(self, endpoint_url: str) -> None:
        """Keep every sink adopted from here on away from AWS, for ``ext dev`` and ``run_app``."""
        self._endpoint_url = endpoint_url

    def adopt(self, sink: BufferedSink) -> None:
        if sink not in self.sinks:
            if self._endpoint_url is not None:
                sink.redirect(self._endpoint_url)
            self.sinks.append(sink)
            sink.attach(self)
            sink.disable_linger(self._linger_disabled)

    def disown(self, sink: BufferedSink) -> None:
        """Forget a sink that refuses to attach, so that closing this host leaves it running."""
        self.sinks[:] = [other for other in self.sinks if other is not sink]

    def runs_on(self, loop: asyncio.AbstractEventLoop) -> bool:
        return self._loop is loop

    def disable_linger(self, on: bool) -> None:
        self._linger_disabled = on
        for sink in self.sinks:
            sink.disable_linger(on)

    async def flush(self) -> None:
        """Flush every sink. If one has stopped, raise only once the others have delivered."""
        flushes = (sink.deliver_all() for sink in self.sinks)
        for outcome in await asyncio.gather(*flushes, return_exceptions=True):
            if outcome is not None:
                raise outcome

    def holds_back_all(self) -> bool:
        """Whether no sink has a value that it may write before the worker has rejoined."""
        return all(s.holds_back_all() or not s.stats()["buffered_records"] for s in self.sinks)

    def close(self) -> None:
        _running_hosts.discard(self)
        sinks, self.sinks = self.sinks, []
        for sink in sinks:
            sink.close()

    @staticmethod
    def current(sink_name: str) -> "SinkHost":
        """The host for a sink that no agent lists in ``sink=``."""
        host = _current_host.get()
        if host is not None and host in _running_hosts:
            return host
        # A web framework's handlers do not inherit the app's context.
        loop = asyncio.get_running_loop()
        for host in _running_hosts:
            if host.runs_on(loop):
                return host
        raise ConfigurationError(
            f"The sink {sink_name!r} was used, but no app with faust_ext is running on this "
            "event loop, so nothing would wait for its deliveries. Call faust_ext.install(app) "
            "before the first agent, and use the sink while that app runs. Under test_context(), "
            "only an @ext.agent can use a sink."
        )


_current_host: ContextVar[SinkHost | None] = ContextVar("faust_ext_sink_host", default=None)
#: In an agent under ``test_context()``, what is put goes to this function.
kept_for_test: ContextVar[Callable[[BufferedSink, object], None] | None] = ContextVar(
    "faust_ext_kept_for_test", default=None
)
_running_hosts: WeakSet[SinkHost] = WeakSet()
