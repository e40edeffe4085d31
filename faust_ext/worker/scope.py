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
    """One running copy of an agent's body."""

    #: How many of its tasks are waiting for room in a sink. That time is not the record's fault.
    output_waits: int

    @property
    def completion(self) -> Completion | None:
        """The receipt of the record in hand."""

    @property
    def has_failure_policy(self) -> bool:
        """Whether an exception fails the record. A plain agent would drop it instead."""

    def output_failed(self, completion: Completion, error: BaseException) -> None:
        """Report that output held by ``receipt`` will never arrive."""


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
