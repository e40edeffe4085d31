"""Jobs that wait for positions, filed so that a finished position wakes exactly its waiters.

A job is filed under one unfinished position at a time and moves on to the next when that one
is reached, so it costs O(log n) for each position that it names.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from typing import Generic, Protocol, TypeVar

#: A chain and a number in it.
Position = tuple[Hashable, int]


class Dependent(Protocol):
    """A job, as far as the index is concerned."""

    #: The positions that it still needs. It is filed under the last.
    after: list[Position] | None


Waiter = TypeVar("Waiter", bound=Dependent)


@dataclass(slots=True)
class _Queue(Generic[Waiter]):
    """One chain's waiters by the number that they need, and how many have since left."""

    heap: list[tuple[int, int, Waiter]] = field(default_factory=list)
    withdrawn: int = 0


class CausalIndex(Generic[Waiter]):
    """How far each chain has come, and who waits for it to go further."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._queues: dict[Hashable, _Queue[Waiter]] = {}
        self._filed = 0
        #: The highest finished number of each chain.
        self.reached: dict[Hashable, int] = {}
        #: When each waiter began to wait, longest first.
        self.waiting: OrderedDict[Waiter, float] = OrderedDict()

    def file(self, waiter: Waiter) -> bool:
        """Whether it has to wait."""
        needs = waiter.after
        while needs:
            chain, number = needs[-1]
            reached = self.reached.get(chain)
            if reached is None or reached < number:
                queue = self._queues.get(chain)
                if queue is None:
                    queue = self._queues[chain] = _Queue()
                self._filed += 1
                heappush(queue.heap, (number, self._filed, waiter))
                if waiter not in self.waiting:
                    self.waiting[waiter] = self._clock()
                return True
            needs.pop()
        return False

    def is_awaited(self, chain: Hashable) -> bool:
        return chain in self._queues

    def reach(self, chain: Hashable, number: int) -> list[Waiter]:
        """Note a finished position, and return the waiters that now need nothing."""
        if number < self.reached.get(chain, number):
            return []
        self.reached[chain] = number
        queue = self._queues.get(chain)
        if queue is None:
            return []
        free = []
        while queue.heap and queue.heap[0][0] <= number:
            waiter = heappop(queue.heap)[2]
            if waiter not in self.waiting:
                queue.withdrawn -= 1
            elif not self.file(waiter):
                del self.waiting[waiter]
                free.append(waiter)
        if not queue.heap:
            del self._queues[chain]
        return free

    def forget(self, chain: Hashable) -> None:
        """The chain starts again, so none of its positions counts as finished."""
        self.reached.pop(chain, None)

    def withdraw(self, waiter: Waiter) -> None:
        """Stop a wait for good."""
        del self.waiting[waiter]
        assert waiter.after
        chain = waiter.after[-1][0]
        queue = self._queues[chain]
        queue.withdrawn += 1
        if 2 * queue.withdrawn > len(queue.heap):
            queue.heap = [entry for entry in queue.heap if entry[2] in self.waiting]
            queue.withdrawn = 0
            heapify(queue.heap)
            if not queue.heap:
                del self._queues[chain]
