"""Which record, if any, the running code produces output for."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, Protocol

from faust_ext.errors import RejectedValue

#: Whether the record that something was made for is still this worker's to finish.
Claim = Literal["ours", "in doubt", "moved"]

PLAIN_AGENT_REMEDY = (
    "A plain agent would drop the record, so the worker stops with it uncommitted. To go on, "
    "pass on_reject= to the sink, or use @ext.agent with on_failure=."
)


class Completion(Protocol):
    """Keeps a record from being done while some of its output is on its way.

    Call both methods on the event loop's thread, ``release`` once for each ``hold``.
    A hold that is never released keeps the record uncommitted.
    """

    def hold(self) -> None: ...

    def release(self) -> None: ...


class TrackedOutput(Completion, Protocol):
    """A record's values in a sink whose destination may reject one after the body has gone on."""

    @property
    def lane(self) -> Hashable:
        """Values with equal lanes must be stored in order."""

    @property
    def awaited(self) -> bool:
        """Whether the attempt waits for them, so that they should not linger."""

    @property
    def rejected_before(self) -> bool:
        """Whether the record's last attempt ended with a rejection."""

    @property
    def place(self) -> str | None:
        """Where its first record is. None unless that can be parked and skipped."""

    def claim(self) -> Claim:
        """Values that are not ours must wait. Moved ones are made again or skipped: drop them."""

    def is_owned(self) -> bool:
        """Whether its records are still this worker's, even if their attempt has been given up."""

    def reject(self, error: RejectedValue) -> None:
        """Call it in place of ``release``, to fail the record."""


class Scope(Protocol):
    """The code that output is made by: an actor, a plain agent's run, or the rest of the app."""

    #: How many of its tasks are waiting for room in a sink. That time is not the record's fault.
    #: Only ``waiting_for_output`` changes it.
    output_waits: int
    #: When it last found a sink's buffer full. A short wait there sends no record to disk.
    found_full_at: float

    @property
    def completion(self) -> Completion | None:
        """That of the record in hand, which its output must hold."""

    @property
    def has_failure_policy(self) -> bool:
        """Whether an exception fails the record. A plain agent would drop it instead."""

    def output_failed(self, completion: Completion, error: BaseException) -> None:
        """Report that output that holds ``completion`` will never arrive."""

    def track_output(self) -> TrackedOutput | None:
        """None if the running task works for no unfinished record."""

    def begin_flush(self) -> bool:
        """The running task is about to wait for its values. Whether it works for a record."""

    def raise_if_output_lost(self) -> None:
        """Raise if a tracked value of the running task's record was rejected or dropped."""


current_scope: ContextVar[Scope | None] = ContextVar("faust_ext_scope", default=None)


@contextmanager
def waiting_for_output(*, for_room: bool = False) -> Iterator[None]:
    """Keeps a wait for a slow destination from counting as a time-out or a stall."""
    scope = current_scope.get()
    if scope is None:
        yield
        return
    if for_room:
        scope.found_full_at = time.monotonic()
    scope.output_waits += 1
    try:
        yield
    finally:
        scope.output_waits -= 1
