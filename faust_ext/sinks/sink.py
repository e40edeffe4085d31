"""What ``BatchSink`` and ``FirehoseSink`` share: ``put``, ``flush``, room and ``on_reject``."""

import asyncio
import inspect
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, TypeVar

from faust_ext.common.checks import is_plain_function
from faust_ext.common.faults import is_always_fatal
from faust_ext.common.text import describe_error
from faust_ext.errors import ConfigurationError, RejectedValue, SinkStopped
from faust_ext.sinks.base import BufferedSink, SinkHost, kept_for_test
from faust_ext.sinks.delivery import CannotGoOn, Delivery, Reports
from faust_ext.sinks.keyed import without_key
from faust_ext.sinks.stats import GAUGES, Counters
from faust_ext.sinks.unowned import UnownedValues
from faust_ext.worker.scope import (
    PLAIN_AGENT_REMEDY,
    Completion,
    TrackedOutput,
    current_scope,
    waiting_for_output,
)

OnReject = Literal["fail", "skip"] | Callable[[Any, RejectedValue], object]
ON_REJECT_CHOICES = "'fail', 'skip' or a function (value, error), not async"
D = TypeVar("D", bound=Delivery)


class Sink(BufferedSink, Generic[D]):
    """The side of a sink that users see. Each run of its app gives it a new ``Delivery``."""

    _logger = logging.getLogger("faust_ext.sinks")

    def __init__(self, name: str, linger: float, on_reject: OnReject) -> None:
        self.name = name
        self.linger = linger
        self.full = False
        self._on_reject = on_reject
        self._counters = Counters()
        self._host: SinkHost | None = None
        self._delivery: D | None = None
        #: A value has left the buffer, neither stored nor rejected, so no flush may succeed.
        self._lost_value = False
        self._room = asyncio.Event()
        self._unowned = UnownedValues(self._unheard_rejection)

    @abstractmethod
    def _start_delivery(self, reports: Reports, host: SinkHost) -> D: ...

    @abstractmethod
    def _destination(self, stream: str | None) -> str:
        """What a message calls the place that a value was meant for."""

    async def put(self, value: object) -> None:
        """Buffer ``value``, waiting for room but not for delivery.

        In an agent's body, the record in hand is not done until the value is delivered.
        Raises ``RejectedValue`` as ``on_reject`` says, and ``SinkStopped``.
        """
        value = without_key(value)
        if (keep := kept_for_test.get()) is not None:
            keep(self, value)
            return
        try:
            if self._host is None:
                SinkHost.current(self.name).adopt(self)
            if self.full:
                with waiting_for_output(for_room=True):
                    await self.wait_for_room()
            if self._delivery is None or self._delivery.stopped is not None:
                raise self._stopped_error()
        except (ConfigurationError, SinkStopped):
            _keep_record_uncommitted()
            raise
        scope = current_scope.get()
        try:
            self.offer(value, None if scope is None else scope.completion)
        except RejectedValue as error:
            if scope is not None and not scope.has_failure_policy and self._host is not None:
                _keep_record_uncommitted()
                self._host.on_fatal(f"{error} {PLAIN_AGENT_REMEDY}", error)
            raise

    async def __call__(self, value: object) -> None:
        await self.put(value)

    async def flush(self) -> None:
        """Return once everything given before the call is delivered.

        Raises ``SinkStopped`` if some of it never will be, and ``RejectedValue`` if the
        destination has rejected a value that the caller gave.
        """
        if kept_for_test.get() is not None:
            return
        scope = current_scope.get()
        if scope is not None and scope.begin_flush():
            await self.deliver_all()
            scope.raise_if_output_lost()
        else:
            with self._unowned.flushing():
                await self.deliver_all()

    async def deliver_all(self) -> None:
        if self._delivery is not None:
            try:
                with waiting_for_output():
                    await self._delivery.flush()
                if self._lost_value:
                    raise self._stopped_error()
            except SinkStopped:
                _keep_record_uncommitted()
                raise

    async def wait_for_room(self) -> None:
        # Not a loop: the first to wake may fill the buffer again, and the rest would starve.
        if self.full:
            await self._room.wait()

    def attach(self, host: SinkHost) -> None:
        if self._host is not None:
            host.disown(self)
            raise ConfigurationError(
                f"{self!r} already works for another running app. Give each app its own sink."
            )
        self._room = asyncio.Event()
        self._host = host
        self._lost_value = False
        reports = Reports(self._counters, self._make_room, host.on_fatal)
        self._delivery = self._start_delivery(reports, host)

    def disable_linger(self, on: bool) -> None:
        if self._delivery is not None:
            self._delivery.disable_linger(on)

    def close(self) -> None:
        self._host = None
        if self._delivery is not None:
            self._delivery.stop(f"{self!r} was closed as its app stopped.")

    def trouble(self) -> str | None:
        if self._host is None or self._delivery is None:
            return None
        return self._delivery.trouble()

    def stats(self) -> Mapping[str, float]:
        """The counters and gauges named in ``faust_ext.sinks.stats``."""
        stats = self._counters.values | dict.fromkeys(GAUGES, 0.0)
        if self._host is None or self._delivery is None:
            return stats
        return {**stats, **self._delivery.gauges()}

    def _make_room(self) -> None:
        self.full = False
        self._room.set()
        self._room.clear()

    def _stopped_error(self) -> SinkStopped:
        reason = None if self._delivery is None else self._delivery.stopped
        return SinkStopped(reason or f"{self!r} is not attached to a running app.")

    def _refuse_stopped(self, completion: Completion | None) -> None:
        """The hold is never released, so the record stays uncommitted and runs again.

        Raising instead would let ``on_failure="skip"`` drop it.
        """
        if completion is None:
            raise self._stopped_error()
        completion.hold()

    def _track(self, completion: Completion | None) -> TrackedOutput:
        """Take a hold for a value that the destination may reject later."""
        scope = None if completion is None else current_scope.get()
        output = None if scope is None else scope.track_output()
        if output is None:
            output = self._unowned.track(completion)
        output.hold()
        return output

    def _unheard_rejection(self, error: RejectedValue, holds_record: bool) -> None:
        if holds_record and self._host is not None:
            self._host.on_fatal(
                f"{self!r} rejected a value that an agent's background task had put, and cannot "
                "tell whose it is. Put it from the body, flush() in that task, or pass on_reject=.",
                error,
            )
        else:
            self._logger.error("%s It has no record, so it is dropped.", describe_error(error))

    def _reject_late(
        self, value: object, output: TrackedOutput, reason: RejectedValue, stream: str | None = None
    ) -> None:
        """The destination has rejected a value that holds ``output``."""
        try:
            self._reject(value, reason, stream, final=True)
        except RejectedValue as error:
            output.reject(error)
        except BaseException as error:
            # The hold stays, so the record runs again once the function has been mended.
            self._lost_value = True
            cause = f"{self!r} cannot go on: its on_reject raised {type(error).__name__}."
            raise CannotGoOn(f"{cause} Mend that function.", error) from error
        else:
            output.release()

    def _reject(
        self, value: object, reason: RejectedValue, stream: str | None = None, final: bool = False
    ) -> None:
        """Raises if the value's record is to fail. If ``final``, that gets no further attempt."""
        try:
            self._apply_on_reject(value, reason, stream)
        except RejectedValue as error:
            error.verdict = "final" if final else None
            raise

    def _apply_on_reject(self, value: object, reason: RejectedValue, stream: str | None) -> None:
        self._counters.add("rejected_records", 1)
        error = RejectedValue(f"{self._destination(stream)} cannot take a value: {reason}.")
        error.__cause__ = reason.__cause__
        policy = self._on_reject
        if policy == "fail":
            raise error from reason.__cause__
        if policy == "skip":
            count = int(self._counters.values["rejected_records"])
            # The 1st, 2nd, 4th, 8th...: a topic full of such values must not flood the log.
            if count.bit_count() == 1:
                self._logger.warning(
                    "%s Dropped, as on_reject='skip' asks (%d so far).", error, count
                )
            return
        try:
            outcome = policy(value, error)
        except Exception as failure:
            if is_always_fatal(failure):
                raise
            raise RejectedValue(f"{error} on_reject raised {type(failure).__name__}.") from failure
        if inspect.isawaitable(outcome):
            if inspect.iscoroutine(outcome):
                outcome.close()
            raise RejectedValue(f"{error} on_reject returned an awaitable, which nothing awaits.")


def is_on_reject(value: object) -> bool:
    return value in ("fail", "skip") or is_plain_function(value)


def _keep_record_uncommitted() -> None:
    """Whatever the agent makes of the error that follows, its record must run again."""
    scope = current_scope.get()
    if scope is not None and (completion := scope.completion) is not None:
        completion.hold()
