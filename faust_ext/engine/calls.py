"""What the engine knows of the calls that a body makes through the event loop's executors.

Cancelling ``await asyncio.to_thread(save)`` ends the wait but not the thread, so a record keeps
its lanes until such calls have really ended. ``Host.watch_executors`` supplies them.
"""

from concurrent.futures import Future
from typing import Protocol


class KillableFuture(Future[None]):
    """That of a call which, unlike a thread, is ended if its caller's wait is cancelled."""


class Call(Protocol):
    """One function that was handed to an executor."""

    @property
    def ended(self) -> bool:
        """Whether the function has returned, or is sure never to start."""

    @property
    def owned(self) -> bool:
        """Whether the body made it, or has waited for the task that did. It can become so later.

        Any other call is a background task's, which may well run for ever.
        """

    @property
    def awaited(self) -> bool:
        """False for a call that was started and deliberately left to run in the background."""

    def note_waiters(self) -> None:
        """Bring ``owned`` and ``awaited`` up to date. A wait that is given up leaves no trace."""

    def abandon(self) -> None:
        """Its attempt has failed, so it need not start if it is still queued."""


def still_running(calls: set[Call]) -> list[Call]:
    """Any thread may call it. The executor's threads shrink the set, so it is copied first."""
    return [call for call in calls.copy() if not call.ended]


def owns_running_call(calls: set[Call]) -> bool:
    return any(call.owned for call in still_running(calls))
