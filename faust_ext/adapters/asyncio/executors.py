"""Follows the calls that an agent's body makes through the event loop's executors.

Cancelling ``await asyncio.to_thread(save)`` ends the wait but not the thread. So the running
loop's ``run_in_executor`` is wrapped, on that one instance, to learn when each call really ends.

A call is its attempt's own if the body made it, or has waited for the task that did. Any other
call is a background task's, which may well run for ever.
"""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from faust_ext.adapters.asyncio.waiters import body_waited_for, in_gather
from faust_ext.engine.actor import Actor
from faust_ext.engine.calls import Call, KillableFuture
from faust_ext.worker.scope import current_scope

log = logging.getLogger("faust_ext.agents.executors")
P = ParamSpec("P")
T = TypeVar("T")

#: Library calls with no effect that a later record could be ordered against.
_LOOKUPS = (socket.getaddrinfo, socket.getnameinfo)


class _ExecutorCall:
    """The engine's ``Call``, which learns who waits for it from asyncio's callbacks."""

    __slots__ = ("_answer", "_awaited", "_is_body", "_outcome", "_task", "owned")

    def __init__(
        self,
        outcome: Future[Any],
        answer: asyncio.Future[Any],
        task: asyncio.Task[Any] | None,
        is_body: Callable[[object], bool],
    ) -> None:
        #: Done only once the function has returned, or is sure never to start.
        self._outcome = outcome
        #: What the caller awaits.
        self._answer = answer
        self._task = task
        self._is_body = is_body
        self._awaited = False
        #: Whether it is its attempt's own. It can become so later.
        self.owned = task is not None and body_waited_for(task, is_body)

    @property
    def ended(self) -> bool:
        return self._outcome.done()

    @property
    def awaited(self) -> bool:
        """False for a call that was started and deliberately left to run in the background."""
        return self._awaited or (self.owned and self._answer.cancelled())

    def note_waiters(self, _: object = None) -> None:
        """``gather``, ``wait`` and ``shield`` can return or raise without cancelling the call."""
        if not self._awaited:
            self._awaited = body_waited_for(self._answer, self._is_body)
        if not self.owned:
            task = self._task
            self.owned = self._awaited or bool(task and body_waited_for(task, self._is_body))

    def abandon(self) -> None:
        """Its attempt has failed. A ``gather`` would go on to start what is still queued."""
        task = self._task
        subject = self._answer if task is None or self._is_body(task) else task
        killable = self.owned and isinstance(self._outcome, KillableFuture)
        if killable or (self._awaited and in_gather(subject)):
            self._outcome.cancel()
            self._answer.cancel()

    def join(self, calls: set[Call]) -> None:
        """Be one of ``calls`` until the function has ended."""
        calls.add(self)
        self._outcome.add_done_callback(lambda _: calls.discard(self))


def watch_executors(
    loop: asyncio.AbstractEventLoop, variables: Sequence[ContextVar[Any]]
) -> Callable[[], None]:
    """Follow the calls that actors make, until the function returned is called.

    ``variables`` tie output to its record. They are carried into threads for plain agents too.
    """
    present: object = loop.run_in_executor
    hook = present if isinstance(present, _Hook) else _Hook(loop, variables)
    hook.acquire()
    return hook.release


class _Hook:
    """Stands in for one loop's ``run_in_executor`` while an app or an agent runs on that loop."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, variables: Sequence[ContextVar[Any]]
    ) -> None:
        self._loop = loop
        self._variables = variables
        self._stock = loop.run_in_executor
        self._users = 0
        try:
            self._attributes = vars(loop)
        except TypeError:
            self._attributes = {}
            log.warning(
                "A %s cannot be watched, so a thread that outlasts its attempt will not hold its "
                "key. Use asyncio's event loop or uvloop.",
                type(loop).__name__,
            )
        self._replaced = self._attributes.get("run_in_executor")
        self._attributes["run_in_executor"] = self

    def acquire(self) -> None:
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if not self._users and self._attributes.get("run_in_executor") is self:
            del self._attributes["run_in_executor"]
            if self._replaced is not None:
                self._attributes["run_in_executor"] = self._replaced

    def __call__(
        self, executor: Executor | None, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        loop, scope = self._loop, current_scope.get()
        # In debug mode the loop looks names up through a method of its own.
        is_lookup = func in _LOOKUPS or getattr(func, "__self__", None) is loop
        if scope is None or is_lookup:
            return self._stock(executor, func, *args)
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            func = _carrying(self._variables, func)
        if not isinstance(scope, Actor):
            return self._stock(executor, func, *args)
        task = asyncio.current_task(loop)
        if (calls := scope.calls_for(task)) is None:
            return self._stock(executor, func, *args)
        if executor is None:
            outcome, answer = self._run_in_default(func, args)
        else:
            recorder = _Recorder(executor)
            answer = self._stock(recorder, func, *args)
            outcome = recorder.submitted
        call = _ExecutorCall(outcome, answer, task, scope.runs_body)
        if call.owned or calls is scope.calls:
            call.join(calls)
            # By then the caller has begun to wait, if it means to.
            loop.call_soon(call.note_waiters)
            if not call.owned:
                # A body that waits for the task later, and cancels it, is still waiting then.
                answer.add_done_callback(call.note_waiters)
        return answer

    def _run_in_default(
        self, func: Callable[..., T], args: tuple[Any, ...]
    ) -> tuple[Future[None], asyncio.Future[T]]:
        """The loop does not give its own pool away, but that is always one of threads."""
        outcome: Future[None] = Future()

        def run() -> Any:
            if not outcome.set_running_or_notify_cancel():
                return None
            try:
                return func(*args)
            finally:
                outcome.set_result(None)

        answer = self._stock(None, run)
        answer.add_done_callback(lambda _: outcome.cancel())
        return outcome, answer


def _carrying(variables: Sequence[ContextVar[Any]], func: Callable[..., T]) -> Callable[..., T]:
    """``run_in_executor`` copies no context, so what its thread sent would hold no record."""
    values = [(variable, variable.get(None)) for variable in variables]

    def run(*args: Any) -> T:
        tokens = [variable.set(value) for variable, value in values]
        try:
            return func(*args)
        finally:
            for token in tokens:
                token.var.reset(token)

    return run


class _Recorder(Executor):
    """Passes one function on unchanged, as a pool of processes needs, and keeps its future."""

    submitted: Future[Any]

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        self.submitted = self._executor.submit(fn, *args, **kwargs)
        return self.submitted
