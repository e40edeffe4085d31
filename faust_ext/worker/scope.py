"""Which record, if any, the running code produces output for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Completion(Protocol):
    """Keeps a record from being done while some of its output is on its way.

    Call both methods on the event loop's thread, ``release`` once for each ``hold``.
    A hold that is never released keeps the record uncommitted.
    """

    def hold(self) -> None: ...

    def release(self) -> None: ...


class Scope(Protocol):
    """The code that output is made by: an actor, a plain agent's run, or the rest of the app."""

    #: How many of its tasks are waiting for room in a sink. That time is not the record's fault.
    #: Only ``waiting_for_output`` changes it.
    output_waits: int

    @property
    def completion(self) -> Completion | None:
        """That of the record in hand, which its output must hold."""

    @property
    def has_failure_policy(self) -> bool:
        """Whether an exception fails the record. A plain agent would drop it instead."""

    def output_failed(self, completion: Completion, error: BaseException) -> None:
        """Report that output that holds ``completion`` will never arrive."""


current_scope: ContextVar[Scope | None] = ContextVar("faust_ext_scope", default=None)


@contextmanager
def waiting_for_output() -> Iterator[None]:
    """Keeps a wait for a slow destination from counting as a time-out or a stall."""
    scope = current_scope.get()
    if scope is None:
        yield
        return
    scope.output_waits += 1
    try:
        yield
    finally:
        scope.output_waits -= 1
