"""The records that an actor has in hand at once, with ``take()``."""

from collections.abc import Hashable, Iterable
from contextvars import ContextVar

from faust_ext.core.scheduling.job import Job


class Batch:
    """The first few jobs of each of some lanes, in order, and the ``Completion`` of them all."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        #: The first and the last job that it has of each lane.
        self.lane_firsts: list[Job] = []
        self.lane_ends: dict[Job, None] = {}
        #: The body has not been given it yet.
        self.filling = True
        #: Fetching has stopped, and will not go on until this batch has run.
        self.out_of_room = False
        #: Its attempt ended without success, so each of its jobs runs again.
        self.given_back = False
        self._holds = 0

    def add(self, job: Job, behind: Job | None = None) -> None:
        """``behind`` is the last job of its lane so far, if the batch has any."""
        if behind is None:
            self.lane_firsts.append(job)
        else:
            del self.lane_ends[behind]
        self.jobs.append(job)
        self.lane_ends[job] = None
        # The jobs share one hold for all output, which may have begun before this one joined.
        if self._holds:
            job.hold()

    def mark_filled(self) -> None:
        self.filling = False

    def mark_out_of_room(self) -> None:
        self.out_of_room = True

    def mark_given_back(self) -> None:
        self.given_back = True

    def hold(self) -> None:
        if not self._holds:
            for job in self.jobs:
                job.hold()
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            for job in self.jobs:
                job.release()


class OpenLanes:
    """The lanes of a filling batch that have more jobs, found without a walk of all its lanes."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        #: How many of the batch's jobs have been looked at.
        self._seen = 0
        self._open: list[Job] = []
        #: Lane ends with nothing behind them, by partition and lane.
        self._exhausted: dict[tuple[int, Hashable], Job] = {}

    def jobs_arrived(self, partition: int, jobs: Iterable[Job]) -> None:
        for job in jobs if self._exhausted else ():
            if (end := self._exhausted.pop((partition, job.lane), None)) is not None:
                self._open.append(end)

    def ends(self) -> list[Job]:
        """The batch's last job of each such lane."""
        batch = self._batch
        candidates, self._open = [*self._open, *batch.jobs[self._seen :]], []
        self._seen = len(batch.jobs)
        for end in filter(batch.lane_ends.__contains__, candidates):
            if end.next is not None:
                self._open.append(end)
            elif end.lane is not None:
                self._exhausted[end.origin.partition, end.lane] = end
        return list(self._open)


#: The batch that a task was given, or that was in hand when the task was started.
current_batch: ContextVar[Batch | None] = ContextVar("faust_ext_batch", default=None)
