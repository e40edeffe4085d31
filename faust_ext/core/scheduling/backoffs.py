"""The failed records that wait for their next attempt."""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush

from faust_ext.core.scheduling.job import Job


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

    def latest_first(self) -> list[tuple[float, Job]]:
        return [(due, job) for due, _, job in sorted(self._heap, reverse=True)]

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
