"""Values that no record makes again: those of timers, web handlers and background tasks.

If the destination rejects one, there is no record to fail, so the caller's ``flush`` raises.
``wait_for`` and ``gather`` run ``put`` and ``flush`` in tasks of their own. So a value counts as a
flusher's if its task is the flusher's or started it, or has ended.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from faust_ext.errors import RejectedValue
from faust_ext.worker.scope import Claim, Completion

_Task = asyncio.Task[object] | None
_MOST_KEPT = 1000

#: The task that last put a value, as the tasks that it starts see it too.
_putter: ContextVar[_Task] = ContextVar("faust_ext_putter", default=None)


@dataclass(eq=False)
class _Flush:
    putter: _Task
    error: RejectedValue | None = None

    def covers(self, task: _Task) -> bool:
        return task is None or task is self.putter or task.done()


class UnownedValues:
    """One sink's. ``on_unheard`` is told of a rejection that no flush is waiting for."""

    def __init__(self, on_unheard: Callable[[RejectedValue, bool], None]) -> None:
        self._on_unheard = on_unheard
        self._flushes: list[_Flush] = []
        self._unreported: deque[tuple[_Task, RejectedValue]] = deque(maxlen=_MOST_KEPT)

    def track(self, completion: Completion | None) -> "UnownedOutput":
        """``completion`` is that of whichever record the task's agent has in hand, if any."""
        if _putter.get() is not (task := asyncio.current_task()):
            _putter.set(task)
        return UnownedOutput(self, task, completion)

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Raises at its end if a value of the caller's has been rejected."""
        self._flushes.append(flush := _Flush(_putter.get()))
        try:
            yield
        except BaseException:
            if flush.error is not None:
                self._unreported.append((flush.putter, flush.error))
            raise
        finally:
            self._flushes.remove(flush)
        for each in [each for each in self._unreported if flush.covers(each[0])]:
            self._unreported.remove(each)
            flush.error = flush.error or each[1]
        if flush.error is not None:
            raise flush.error

    def is_awaited(self, task: _Task) -> bool:
        return any(flush.putter is task for flush in self._flushes)

    def rejected(self, task: _Task, error: RejectedValue, *, holds_record: bool) -> bool:
        """Whether a flush will raise it."""
        waiting = [flush for flush in self._flushes if flush.covers(task)]
        for flush in waiting:
            flush.error = flush.error or error
        if not waiting:
            self._unreported.append((task, error))
            self._on_unheard(error, holds_record)
        return bool(waiting)


class UnownedOutput:
    """The ``TrackedOutput`` of one such value."""

    lane = place = None
    rejected_before = False

    def __init__(self, values: UnownedValues, task: _Task, completion: Completion | None) -> None:
        self._values = values
        self._task = task
        self._completion = completion

    @property
    def awaited(self) -> bool:
        return self._values.is_awaited(self._task)

    def claim(self) -> Claim:
        return "ours"

    def is_owned(self) -> bool:
        return True

    def hold(self) -> None:
        if self._completion is not None:
            self._completion.hold()

    def release(self) -> None:
        if self._completion is not None:
            self._completion.release()

    def reject(self, error: RejectedValue) -> None:
        """If nobody hears of it, the record that it may have been made for stays uncommitted."""
        if self._values.rejected(self._task, error, holds_record=self._completion is not None):
            self.release()
