"""Enters an app's ``@ext.lifespan``s before its first record, and leaves them after its last."""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from faust_ext.common.checks import bad_value
from faust_ext.common.faults import Fault
from faust_ext.common.text import describe_traceback, name_of
from faust_ext.errors import ConfigurationError
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.waits import Waits

log = logging.getLogger("faust_ext.lifespans")

#: An async generator function, or one that ``asynccontextmanager`` has been applied to.
LifespanFunction = Callable[[], AsyncIterator[object] | AbstractAsyncContextManager[object]]


class Lifespans:
    """One app's lifespans, which nest in the order in which they were defined."""

    def __init__(self, faults: FaultHandler, waits: Waits) -> None:
        self._faults = faults
        self._waits = waits
        self._functions: list[LifespanFunction] = []
        self._runs: list[_Run] = []
        self._in_force = False

    def add(self, function: LifespanFunction) -> None:
        if not inspect.isasyncgenfunction(inspect.unwrap(function)):
            raise bad_value("@ext.lifespan's function", function, "an async def with one yield")
        try:
            inspect.signature(function).bind()
        except TypeError:
            raise bad_value("@ext.lifespan's function", function, "one with no arguments") from None
        if self._in_force:
            raise ConfigurationError(
                f"The lifespan {name_of(function)} was defined after the app had started, so it "
                "would never be entered. Import its module before the worker starts."
            )
        self._functions.append(function)

    @property
    def entered(self) -> bool:
        return bool(self._runs)

    async def enter(self) -> None:
        """Raises what one of them raised. It returns early if ``leave`` is called meanwhile."""
        self._in_force = True
        context = contextvars.copy_context()
        for function in self._functions:
            run = context.run(_Run, function, self._faults)
            self._runs.append(run)
            with self._waits.on(f"the lifespan {run.name} to be entered"):
                await asyncio.wait([run.entered])
            if not self._in_force:
                return
            context = run.entered.result()

    async def leave(self, seconds: float) -> None:
        """Innermost first. One that hangs is cancelled, early enough for the others to follow."""
        self._in_force = False
        deadline = time.monotonic() + seconds
        while self._runs:
            left = deadline - time.monotonic()
            run = self._runs.pop()
            await run.leave(left * 0.8 if self._runs else left)


class _Run:
    """One lifespan in a task of its own, since a task group must be left where it was entered."""

    def __init__(self, function: LifespanFunction, faults: FaultHandler) -> None:
        self.name = name_of(function)
        self._faults = faults
        #: Gives the context variables that it has set, for the lifespans inside it.
        self.entered: asyncio.Future[contextvars.Context] = asyncio.Future()
        self._leaving = asyncio.Event()
        self._task = asyncio.create_task(self._hold(function), name=f"faust_ext: {self.name}")
        self._task.add_done_callback(lambda _: self.entered.cancel())

    async def _hold(self, function: LifespanFunction) -> None:
        raised = None
        try:
            async with _manager_of(function):
                self.entered.set_result(contextvars.copy_context())
                await self._wait_to_leave()
        except (Exception, asyncio.CancelledError) as error:
            raised = error
        if self._leaving.is_set() or self.entered.done():
            if isinstance(raised, Exception):
                trace = describe_traceback(raised)
                log.error("The lifespan %s raised as it was left:\n%s", self.name, trace)
        elif isinstance(raised, Exception):
            self.entered.set_exception(raised)
        else:
            self.entered.set_exception(RuntimeError(f"The lifespan {self.name} was cancelled."))

    async def _wait_to_leave(self) -> None:
        try:
            await self._leaving.wait()
        except asyncio.CancelledError:
            # As when a task of its task group fails. The worker must know before the lifespan
            # closes anything, or records would fail on closed clients and be given up.
            if not self._leaving.is_set():
                self._faults.fail(Fault(f"the lifespan {self.name} ended while the app ran"))
            raise

    async def leave(self, seconds: float) -> None:
        self._leaving.set()
        if not self.entered.done():
            self._task.cancel()
        await asyncio.wait([self._task], timeout=max(0.0, seconds))
        if self._task.cancel():
            log.warning(
                "The lifespan %s was not left in %.1f s, and is cancelled", self.name, seconds
            )


def _manager_of(function: LifespanFunction) -> AbstractAsyncContextManager[object]:
    made = function()
    if isinstance(made, AbstractAsyncContextManager):
        return made
    return contextlib.asynccontextmanager(lambda: made)()
