"""Passes each failed attempt to the ``@ext.on_error`` hooks, where no record waits for them."""

import asyncio
import contextvars
import inspect
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from faust_ext.common.text import describe_traceback
from faust_ext.worker.threads import DaemonThreads

log = logging.getLogger("faust_ext.hooks")

#: Failures that may wait for one hook. It misses any more.
MAX_QUEUED = 10_000
#: An async hook is cancelled after this long, so that it gets the next failure.
CALL_SECONDS = 30.0
_QUIET_SECONDS = 10.0
#: Failures that a plain hook's thread is given at once.
_CHUNK = 100

Outcome = Literal["retry", "parked", "skipped", "dead_lettered", "crash"]


@dataclass(frozen=True, kw_only=True)
class Failure:
    """One failed attempt at one record, and what became of the record."""

    error: BaseException
    agent: str
    topic: str
    partition: int
    offset: int
    #: The record's Kafka key, as bytes.
    key: bytes | None
    #: From 1. An outage error or a failed batch uses none, so the next has the same number.
    attempt: int
    outcome: Outcome


ErrorHook = Callable[[Failure], object]


class ErrorHooks:
    """An app's hooks. Each has a queue of its own, so a slow one delays no other."""

    def __init__(self) -> None:
        self._queues: list[_HookQueue] = []

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(self, hook: ErrorHook) -> None:
        self._queues.append(_HookQueue(hook))

    def report(self, failure: Failure) -> None:
        """Call it on the event loop's thread."""
        for queue in self._queues:
            queue.put(failure)

    async def flush(self, seconds: float) -> None:
        """Give the hooks a moment to catch up, as the worker ends."""
        if busy := [queue.task for queue in self._queues if queue.task and not queue.task.done()]:
            await asyncio.wait(busy, timeout=seconds)

    def close(self) -> None:
        for queue in self._queues:
            queue.close()


class _HookQueue:
    """Calls one hook with one failure at a time, in order. A plain hook runs on a thread."""

    def __init__(self, hook: ErrorHook) -> None:
        self._hook = hook
        self._name = getattr(hook, "__qualname__", type(hook).__name__)
        self._failures: deque[Failure] = deque()
        self._thread: DaemonThreads | None = None
        self._quiet_until: dict[str, float] = {}
        self.task: asyncio.Task[None] | None = None

    def put(self, failure: Failure) -> None:
        if len(self._failures) >= MAX_QUEUED:
            self._complain(f"is {MAX_QUEUED:,} failures behind, and misses some")
            return
        self._failures.append(failure)
        if self.task is None or self.task.done():
            # In the caller's context, what the hook sends would count as the record's output.
            self.task = contextvars.Context().run(asyncio.ensure_future, self._deliver())

    async def _deliver(self) -> None:
        failures = self._failures
        while failures:
            if inspect.iscoroutinefunction(self._hook):
                awaitables = self._call([failures.popleft()])
            else:
                chunk = [failures.popleft() for _ in range(min(len(failures), _CHUNK))]
                self._thread = self._thread or DaemonThreads(1, "faust_ext on_error")
                awaitables = await asyncio.wrap_future(self._thread.submit(self._call, chunk))
            for awaitable in awaitables:
                call = asyncio.ensure_future(self._finish(awaitable))
                try:
                    await asyncio.wait([call], timeout=CALL_SECONDS)
                    if not call.done():
                        self._complain(f"was cancelled after {CALL_SECONDS:g} s")
                finally:
                    call.cancel()

    def _call(self, failures: Sequence[Failure]) -> list[Awaitable[object]]:
        """Returns what is left to await."""
        results = []
        for failure in failures:
            try:
                results.append(self._hook(failure))
            except BaseException as error:
                self._complain("raised", error)
        return [result for result in results if inspect.isawaitable(result)]

    async def _finish(self, awaitable: Awaitable[object]) -> None:
        try:
            await awaitable
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            self._complain("raised", error)

    def _complain(self, what: str, error: BaseException | None = None) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(what, now):
            self._quiet_until[what] = now + _QUIET_SECONDS
            trace = "" if error is None else f":\n{describe_traceback(error)}"
            log.error("The on_error hook %s %s%s", self._name, what, trace)

    def close(self) -> None:
        if self._failures:
            log.warning("The on_error hook %s missed %d failures", self._name, len(self._failures))
            self._failures.clear()
        if self.task is not None:
            self.task.cancel()
        if self._thread is not None:
            self._thread.shutdown(wait=False)
        self.task = self._thread = None
