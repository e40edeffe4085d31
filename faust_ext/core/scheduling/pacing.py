"""Spaces the starts of attempts evenly: for a whole stage, or for each key."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Iterator
from heapq import heappop, heappush
from itertools import count

from faust_ext.core.scheduling.job import Job

#: A timer is always a little late. A start that it delayed by no more than this does not delay
#: the next, or no rate above one start for each turn of the event loop could be reached.
_LATENESS_SECONDS = 0.005


def _after_start(free_at: float, now: float, interval: float) -> float:
    was_due_just_now = 0 <= now - free_at <= _LATENESS_SECONDS
    return (free_at if was_due_just_now else max(free_at, now)) + interval


class Pacer:
    """One start every ``interval`` seconds. After a quiet time, ``burst`` may come together."""

    def __init__(self, interval: float, burst: int = 1) -> None:
        self._interval = interval
        self._burst = burst
        #: When the starts so far will have been paid for.
        self._free_at = -math.inf

    def set_pace(self, interval: float, burst: int = 1) -> None:
        self._interval, self._burst = interval, burst

    @property
    def due(self) -> float:
        """The earliest time of the next start."""
        return self._free_at - (self._burst - 1) * self._interval

    def room(self, now: float) -> int:
        """How many may start now, at the most."""
        if now < self.due:
            return 0
        return self._burst + int(min(now - self.due, _LATENESS_SECONDS) / self._interval)

    def start(self, now: float) -> None:
        self._free_at = _after_start(self._free_at, now, self._interval)

    def refund(self) -> None:
        """Take the last start back."""
        self._free_at -= self._interval


class KeyPacer:
    """A ``Pacer`` for each key, and the jobs that wait for one. It forgets a key that is idle."""

    def __init__(
        self, interval: float, burst: int, keys_of: Callable[[Job], Collection[Hashable]]
    ) -> None:
        self._interval = interval
        self._head_start = (burst - 1) * interval
        self._keys_of = keys_of
        #: By key, the least recently started first.
        self._free_at: OrderedDict[Hashable, float] = OrderedDict()
        #: With ``ordering="none"`` many jobs can wait for one key, and are let go one by one.
        self._queues: dict[Hashable, deque[Job]] = {}
        #: Each key that has a queue, by when to look at it next.
        self._heap: list[tuple[float, int, Hashable]] = []
        self._pushes = count()
        self.waiting = 0

    def __iter__(self) -> Iterator[Job]:
        return (job for queue in self._queues.values() for job in queue)

    @property
    def next_due(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def _due(self, key: Hashable) -> float:
        return self._free_at.get(key, -math.inf) - self._head_start

    def is_early(self, job: Job, now: float) -> bool:
        return any(self._due(key) > now for key in self._keys_of(job))

    def detain(self, job: Job, now: float) -> bool:
        """Keep the job if one of its keys may not start yet."""
        for key in self._keys_of(job):
            if (due := self._due(key)) > now:
                if key not in self._queues:
                    self._queues[key] = deque()
                    heappush(self._heap, (due, next(self._pushes), key))
                self._queues[key].append(job)
                self.waiting += 1
                return True
        return False

    def start(self, jobs: Collection[Job], now: float) -> None:
        """One attempt at these jobs, which counts once for each of their keys."""
        free_at = self._free_at
        for key in self._all_keys(jobs):
            free_at[key] = _after_start(free_at.pop(key, -math.inf), now, self._interval)

    def refund(self, jobs: Collection[Job]) -> None:
        """Take the last start back, which was of these jobs."""
        for key in self._all_keys(jobs) & self._free_at.keys():
            self._free_at[key] -= self._interval

    def _all_keys(self, jobs: Collection[Job]) -> set[Hashable]:
        return {key for job in jobs for key in self._keys_of(job)}

    def pop_due(self, now: float) -> list[Job]:
        jobs = []
        while self.next_due <= now:
            key = heappop(self._heap)[2]
            queue, due = self._queues[key], self._due(key)
            if due <= now:
                jobs.append(queue.popleft())
                due = max(due, now - _LATENESS_SECONDS) + self._interval
            if queue:
                heappush(self._heap, (due, next(self._pushes), key))
            else:
                del self._queues[key]
        self.waiting -= len(jobs)
        return jobs

    def release_all(self) -> list[Job]:
        """Let every job go. Those that are still early come back through ``detain``."""
        jobs = list(self)
        self._queues, self._heap, self.waiting = {}, [], 0
        return jobs

    def forget_idle(self, now: float) -> None:
        free_at = self._free_at
        while free_at and next(iter(free_at.values())) + _LATENESS_SECONDS < now:
            free_at.popitem(last=False)
        if not free_at:
            free_at.clear()  # a dictionary keeps its table when its keys are removed one by one
