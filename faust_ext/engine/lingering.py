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

#: So many may linger, or ``concurrency`` if that is more, before copies stop taking records.
_LEAST_LIMIT = 100
_ROOM_POLL_SECONDS = 0.05
#: How long a failed attempt waits for the calls of tasks that its body never waited for.
_BACKGROUND_SECONDS = 3.0


@dataclass(eq=False)
class LingeringAttempt:
    jobs: Sequence[Job]
    lane_ends: Sequence[Job]
    calls: set[Call]
    #: Lets the outcome take effect, given ``refusal``.
    conclude: Callable[[BaseException | None], None]
    #: Why some of its output was refused in the meantime.
    refusal: BaseException | None = None
    since: float = field(default_factory=monotonic)

    @property
    def ended(self) -> bool:
        patient = monotonic() - self.since < _BACKGROUND_SECONDS
        return not any(patient or call.owned for call in still_running(self.calls))


class LingeringAttempts:
    def __init__(self, concurrency: int) -> None:
        self._limit = max(concurrency, _LEAST_LIMIT)
        #: By the job or batch that the body had in hand, oldest first.
        self.attempts: dict[object, LingeringAttempt] = {}

    def __len__(self) -> int:
        return len(self.attempts)

    def __iter__(self) -> Iterator[LingeringAttempt]:
        return iter(self.attempts.values())

    @property
    def full(self) -> bool:
        return len(self.attempts) >= self._limit

    async def wait_for_room(self) -> None:
        """Keeps threads bounded when a body makes a new pool for each record."""
        while self.full:
            await asyncio.sleep(_ROOM_POLL_SECONDS)

    def conclude_ended(self) -> bool:
        """Says whether there were any."""
        ended = [key for key, attempt in self.attempts.items() if attempt.ended]
        for attempt in map(self.attempts.pop, ended):
            attempt.conclude(attempt.refusal)
        return bool(ended)
