"""One run of a sink, from ``attach`` to ``close``: the timer, flushes and ending that all share.

It lives on the event loop. A subclass keeps the values, and starts calls in ``_start_calls``.
"""

import asyncio
import contextvars
import logging
import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from faust_ext.errors import SinkStopped
from faust_ext.sinks.stats import Counters

logger = logging.getLogger("faust_ext.sinks.delivery")

#: Fewer failures in a row than this are routine, and stay out of health and the log.
FAILURES_TO_REPORT = 3
SLOW_CALL_SECONDS = 5.0
#: The longest wait before a retry, in seconds, unless the destination asks for more.
MAX_BACKOFF = 5.0
_WARNING_INTERVAL = 30.0


class CannotGoOn(Exception):
    """Ends a delivery from within one of its callbacks, for a reason that is already worded."""

    def __init__(self, reason: str, error: BaseException) -> None:
        super().__init__(reason)
        self.error = error


@dataclass(frozen=True)
class Reports:
    """What a delivery tells its sink."""

    counters: Counters
    on_room: Callable[[], None]
    on_fatal: Callable[[str, BaseException], None]


class Delivery(ABC):
    """Sends the values that a sink has buffered, until each is stored or rejected."""

    def __init__(self, reports: Reports) -> None:
        #: Why nothing more will be delivered, once that is so.
        self.stopped: str | None = None
        self._reports = reports
        self._counters = reports.counters
        self._linger_disabled = False
        self._loop = asyncio.get_running_loop()
        # Callbacks must not inherit, and keep alive, the context of whichever record came first.
        self._context = contextvars.Context()
        #: Callers of ``flush``, oldest first, each with the test of what it waits for.
        self._flushes: OrderedDict[asyncio.Future[None], Callable[[], bool]] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self._woken = False
        self._warned_at = -math.inf

    @abstractmethod
    async def flush(self) -> None:
        """Return once all that it has now is settled. Raises ``SinkStopped`` if it stops first."""

    @abstractmethod
    def gauges(self) -> Mapping[str, float]: ...

    @abstractmethod
    def _start_calls(self, now: float) -> float:
        """Start every call that is due. Returns when the next may be, or infinity."""

    @abstractmethod
    def _held_up_by(self, now: float) -> str | None: ...

    @abstractmethod
    def _explain(self, error: BaseException) -> str:
        """The cause and remedy of an error after which nothing can be delivered."""

    @abstractmethod
    def _close(self) -> None:
        """Abandon the calls under way, without blocking."""

    def wake(self) -> None:
        """Look for something to send, once the running callback has added all it has."""
        if not self._woken and self.stopped is None:
            self._woken = True
            self._loop.call_soon(self._guarded, self._pump, context=self._context)

    def disable_linger(self, on: bool) -> None:
        self._linger_disabled = on
        self.wake()

    async def _flush_until(self, delivered: Callable[[], bool]) -> None:
        if self.stopped is None and not delivered():
            waiter = self._loop.create_future()
            self._flushes[waiter] = delivered
            self.wake()
            try:
                await waiter
            finally:
                self._flushes.pop(waiter, None)
        if not delivered():
            raise SinkStopped(self.stopped)

    def stop(self, reason: str) -> None:
        if self.stopped is not None:
            return
        self.stopped = reason
        if self._timer is not None:
            self._timer.cancel()
        self._end_flushes()
        self._reports.on_room()
        self._close()

    def trouble(self) -> str | None:
        return self.stopped or self._held_up_by(self._loop.time())

    def _guarded(self, step: Callable[[], object]) -> None:
        """Run a callback. Its error is fatal: left to the event loop, it would stall delivery."""
        if self.stopped is None:
            try:
                step()
            except CannotGoOn as end:
                self._give_up(str(end), end.error)
            except BaseException as error:
                self._give_up(self._explain(error), error)

    def _give_up(self, reason: str, error: BaseException) -> None:
        try:
            self.stop(reason)
        finally:
            self._reports.on_fatal(reason, error)

    def _pump(self) -> None:
        self._woken = False
        wake_at = self._start_calls(self._loop.time())
        if self._timer is not None:
            self._timer.cancel()
        if wake_at < math.inf:
            self._timer = self._loop.call_at(
                wake_at, self._guarded, self._pump, context=self._context
            )

    def _end_flushes(self) -> None:
        while self._flushes:
            waiter, delivered = next(iter(self._flushes.items()))
            if self.stopped is None and not delivered():
                break
            del self._flushes[waiter]
            if not waiter.done():
                waiter.set_result(None)

    def _warn(self, now: float, detail: str = "") -> None:
        """``detail`` is for the log alone, so it may quote a value."""
        if now - self._warned_at >= _WARNING_INTERVAL and (trouble := self.trouble()):
            self._warned_at = now
            logger.warning("%s. Retrying; the source records stay uncommitted.%s", trouble, detail)
