"""Attempts whose body has moved on while a call of theirs still runs in an executor.

Such an attempt keeps its lanes, and its success or failure takes effect only when the call ends.
Otherwise the next attempt, or the key's next record, could be overwritten by the old thread.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import monotonic

from faust_ext.core.scheduling.job import Job
from faust_ext.engine.calls import Call, still_running

#: So many may linger, or ``concurrency`` if that is more, before actors stop taking records.
_LEAST_LIMIT = 100
_ROOM_POLL_SECONDS = 0.05
#: How long a failed attempt waits for the calls of tasks that its body never waited for.
_BACKGROUND_SECONDS = 3.0

#: Lets an attempt's success or failure take effect, given the error if its output was refused.
Outcome = Callable[[BaseException | None], None]


@dataclass(eq=False)
class LingeringAttempt:
    """An attempt that its actor has let go of, and that ends when its ``calls`` do."""

    jobs: Sequence[Job]
    lane_ends: Sequence[Job]
    calls: set[Call]
    outcome: Outcome
    #: Why some of its output was refused in the meantime.
    refusal: BaseException | None = None
    since: float = field(default_factory=monotonic)

    @property
    def ended(self) -> bool:
        recent = monotonic() - self.since < _BACKGROUND_SECONDS
        return not any(recent or call.owned for call in still_running(self.calls))

    def output_failed(self, error: BaseException) -> None:
        self.refusal = self.refusal or error


class LingeringAttempts:
    """Those of one stage."""

    def __init__(self, concurrency: int) -> None:
        self._limit = max(concurrency, _LEAST_LIMIT)
        #: By the job or batch that the body had in hand, oldest first.
        self._attempts: dict[object, LingeringAttempt] = {}

    def __len__(self) -> int:
        return len(self._attempts)

    def __iter__(self) -> Iterator[LingeringAttempt]:
        return iter(self._attempts.values())

    def snapshot(self) -> list[LingeringAttempt]:
        """For other threads, which cannot iterate while the event loop makes changes."""
        return list(self._attempts.copy().values())

    def add(self, completion: object, attempt: LingeringAttempt) -> None:
        self._attempts[completion] = attempt

    def of(self, completion: object) -> LingeringAttempt | None:
        return self._attempts.get(completion)

    @property
    def full(self) -> bool:
        return len(self._attempts) >= self._limit

    async def wait_for_room(self) -> None:
        """Keeps threads bounded when a body makes a new pool for each record."""
        while self.full:
            await asyncio.sleep(_ROOM_POLL_SECONDS)

    def conclude_ended(self) -> bool:
        """Apply the outcomes of those that have ended, and say whether there were any."""
        ended = [key for key, attempt in self._attempts.items() if attempt.ended]
        for attempt in map(self._attempts.pop, ended):
            attempt.outcome(attempt.refusal)
        return bool(ended)
