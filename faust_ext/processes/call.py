"""One call of a ``ProcessPool``, as the worker sees it."""

import asyncio
import inspect
import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from time import monotonic
from typing import ParamSpec, TypeVar, cast

from faust_ext.common.faults import is_always_fatal
from faust_ext.common.text import describe_error, printable
from faust_ext.engine.actor import Actor
from faust_ext.engine.calls import KillableFuture
from faust_ext.processes.protocol import Result

P = ParamSpec("P")
T = TypeVar("T")


class ChildTraceback(Exception):
    """Where in the child an error was raised. It is that error's ``__cause__``."""


class Call:
    """Ends once no child is running it and none will, whether or not its caller still waits."""

    __slots__ = (
        "_answer",
        "_outcome",
        "_waiter",
        "abandoned_at",
        "actor",
        "attempt",
        "request",
    )

    def __init__(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        actor: Actor | None,
    ) -> None:
        try:
            self.request = pickle.dumps((function, args, kwargs), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            if is_always_fatal(error):
                raise
            raise _cannot_send(function, error) from error
        self.actor = actor
        self.attempt = actor and actor.completion
        #: When its caller was cancelled.
        self.abandoned_at: float | None = None
        self._answer: tuple[int, bytes] | Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._outcome: Future[None] | None = None

    @property
    def ended(self) -> bool:
        return self._answer is not None

    @property
    def waiting_actor(self) -> Actor | None:
        """The actor that made it, while that still has the same record in hand."""
        actor = self.actor
        return actor if actor and self.attempt and actor.completion is self.attempt else None

    def wait(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        self._waiter = loop.create_future()
        return self._waiter

    def wait_through_executor(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """The engine follows ``run_in_executor``, and so holds the key until the call has ended."""
        self._outcome = KillableFuture()
        self._outcome.set_running_or_notify_cancel()
        return loop.run_in_executor(_Submitted(self._outcome), lambda: None)

    def abandon(self) -> None:
        self.abandoned_at = monotonic()

    def end(self, answer: tuple[int, bytes] | Exception) -> None:
        """With the child's ``Result`` and pickle, or with why there is none."""
        self._answer = answer
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
        if self._outcome is not None:
            self._outcome.set_result(None)

    def result(self) -> object:
        assert self._answer is not None
        if isinstance(self._answer, Exception):
            raise self._answer
        result, data = self._answer
        try:
            value = pickle.loads(data)
        except Exception as error:
            if is_always_fatal(error):
                raise
            raise pickle.UnpicklingError(
                f"The answer of a ProcessPool's child cannot be loaded ({describe_error(error)}). "
                "Return plain data."
            ) from error
        if result == Result.RETURNED:
            return value
        raised, trace = value
        raise raised from ChildTraceback(f"\n{trace}")


class _Submitted(Executor):
    """Runs nothing, and stands for work that is already under way."""

    def __init__(self, outcome: Future[None]) -> None:
        self._outcome = outcome

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return cast("Future[T]", self._outcome)


def check_runnable(function: object) -> None:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise TypeError(
            f"ProcessPool.run was given {printable(repr(function), 200)}. Give a plain (not async) "
            "function, and then its arguments."
        )


def _cannot_send(function: Callable[..., object], error: Exception) -> pickle.PicklingError:
    name = getattr(function, "__qualname__", type(function).__name__)
    try:
        pickle.dumps(function)
    except Exception:
        what, remedy = f"The function {name}", "Define it with def, at the top level of a module"
    else:
        what, remedy = f"An argument of {name}", "Pass plain data, and no client, lock or event"
    return pickle.PicklingError(
        f"{what} cannot be pickled for a ProcessPool ({describe_error(error)}). {remedy}."
    )
