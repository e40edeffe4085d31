"""When a failed record runs again."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heapify, heappop, heappush

from faust_ext.common.checks import check_count, check_exception_types, check_seconds
from faust_ext.common.faults import causes_of
from faust_ext.core.scheduling.job import Job
from faust_ext.errors import ConfigurationError


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Exponential backoff with jitter.

    ``attempts`` counts the first one too. ``initial`` and ``maximum`` are seconds. An error that
    is not one of ``on``, itself or inside an exception group or Faust's ``DecodeError``, goes
    straight to the agent's ``on_failure``.
    """

    attempts: int = 5
    initial: float = 0.1
    maximum: float = 30.0
    on: type[Exception] | tuple[type[Exception], ...] = (Exception,)

    def __post_init__(self) -> None:
        check_count("Retry(attempts=)", self.attempts)
        for name in ("initial", "maximum"):
            seconds = check_seconds(f"Retry({name}=)", getattr(self, name), zero=name == "initial")
            object.__setattr__(self, name, seconds)
        object.__setattr__(self, "on", check_exception_types("Retry(on=)", self.on))
        if self.initial > self.maximum:
            raise ConfigurationError(
                f"Retry(initial={self.initial}) is above maximum={self.maximum}. "
                "Lower the first or raise the second."
            )

    def applies_to(self, error: BaseException) -> bool:
        """One match in a group is enough: if the others are lasting, they will come back alone."""
        return any(isinstance(cause, self.on) for cause in causes_of(error))

    def delay(self, failures: int) -> float:
        """Seconds to wait after this many failures."""
        return _jitter(min(self.maximum, self.initial * 2.0 ** min(failures - 1, 64)))

    def longest_delay(self) -> float:
        return _jitter(self.maximum)


def _jitter(seconds: float) -> float:
    return seconds * random.uniform(0.75, 1.0)


class Backoffs:
    """Jobs by the time at which they are due."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Job]] = []
        self._added = 0

    def __len__(self) -> int:
        return len(self._heap)

    def __iter__(self) -> Iterator[Job]:
        return (entry[2] for entry in self._heap)

    @property
    def next_due(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def add(self, job: Job, due: float) -> None:
        self._added += 1
        heappush(self._heap, (due, self._added, job))

    def pop_due(self, now: float) -> Iterator[Job]:
        while self._heap and self._heap[0][0] <= now:
            yield heappop(self._heap)[2]

    def extract(self, wanted: Callable[[Job], bool]) -> list[Job]:
        """Remove jobs before they are due. It scans, so it is for rebalances and operators."""
        found = [job for job in self if wanted(job)]
        if found:
            self._heap = [entry for entry in self._heap if not wanted(entry[2])]
            heapify(self._heap)
        return found
