"""The failed records that wait for their next attempt."""

from collections.abc import Callable, Hashable, Iterator
from heapq import heapify, heappop, heappush

from faust_ext.core.scheduling.job import Job

#: When it is due, a number that breaks ties, the job and its lane.
_Entry = tuple[float, int, Job, Hashable]


class Backoffs:
    """Jobs by the time at which they are due, and by the lane that ``lane_of`` names."""

    def __init__(self, lane_of: Callable[[Job], Hashable] = id) -> None:
        self._lane_of = lane_of
        self._heap: list[_Entry] = []
        self._added = 0
        #: Only a lane's first job backs off.
        self._by_lane: dict[Hashable, _Entry] = {}
        #: Numbers of entries that were extracted and are still in the heap, though never on top.
        self._gone: set[int] = set()

    def __len__(self) -> int:
        return len(self._heap) - len(self._gone)

    def __iter__(self) -> Iterator[Job]:
        return (entry[2] for entry in self._entries())

    def _entries(self) -> Iterator[_Entry]:
        return (entry for entry in self._heap if entry[1] not in self._gone)

    @property
    def next_due(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def add(self, job: Job, due: float) -> None:
        self._added += 1
        lane = self._lane_of(job)
        self._by_lane[lane] = entry = due, self._added, job, lane
        heappush(self._heap, entry)

    def latest_first(self) -> list[tuple[float, Job]]:
        return [(due, job) for due, _, job, _ in sorted(self._entries(), reverse=True)]

    def pop_due(self, now: float) -> Iterator[Job]:
        while self._heap and self._heap[0][0] <= now:
            yield self._remove([self._heap[0]])[0]

    def extract(self, wanted: Callable[[Job], bool]) -> list[Job]:
        """Remove jobs before they are due. It scans, so it is for rebalances and operators."""
        return self._remove([entry for entry in self._entries() if wanted(entry[2])])

    def extract_lane(self, lane: Hashable) -> list[Job]:
        """Remove the lane's job, if it is here."""
        return self._remove([self._by_lane[lane]] if lane in self._by_lane else [])

    def _remove(self, entries: list[_Entry]) -> list[Job]:
        for entry in entries:
            self._gone.add(entry[1])
            if self._by_lane.get(entry[3]) is entry:
                del self._by_lane[entry[3]]
        # After a scan, or once most are gone, free the jobs' records at once.
        if len(entries) > 1 or 2 * len(self._gone) > len(self._heap):
            self._heap = list(self._entries())
            self._gone.clear()
            heapify(self._heap)
        while self._heap and self._heap[0][1] in self._gone:
            self._gone.remove(heappop(self._heap)[1])
        return [entry[2] for entry in entries]
