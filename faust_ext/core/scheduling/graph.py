"""Order for records that have several lanes, or wait for positions in other chains.

A job waits for the job that was last in each of its lanes when it arrived. Those links all
point back in time, so lanes alone cannot deadlock.

A spilled job that waits behind another is known to its tracker only through the summary of its
last lane, so that a commit does not visit it. It is listed again once it is first in its lanes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import final

from faust_ext.core.record import Record
from faust_ext.core.scheduling.causal import CausalIndex, Position
from faust_ext.core.scheduling.job import UNDECODED, Job, Origin
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.core.scheduling.spill import SpillStore

#: A spilled job keeps its links in memory, so their number has a limit of its own.
MAX_SPILLED = 1_000_000


@final
class GraphJob(Job):
    """A job with any number of lanes, and perhaps a place in causal order. It has no ``next``."""

    __slots__ = ("after", "blockers", "followers", "position", "row", "unlisted")
    lane: tuple[Hashable, ...]

    def __init__(
        self, origin: Origin, record: Record, lanes: tuple[Hashable, ...], sequence: int, size: int
    ) -> None:
        super().__init__(origin, record, lanes, sequence, size)
        #: How many jobs it waits behind, and the jobs that wait behind it, once for each lane.
        self.blockers = 0
        self.followers: list[GraphJob] | None = None
        self.position: Position | None = None
        self.after: list[Position] | None = None
        #: Where its payload is on disk.
        self.row: int | None = None
        #: Whether it went there while first in its lanes, and so is not in ``tracker.pending``.
        self.unlisted = False

    def share_names(self, other: "GraphJob") -> None:
        """Keep one copy of equal lanes, however many jobs wait in them."""
        self.lane = other.lane
        if self.position and other.position:
            self.position = other.position[0], self.position[1]


class Graph(Lanes):
    """The lanes of an agent with ``keys=`` or ``causal=``. All its jobs are ``GraphJob``s."""

    def __init__(self, store: SpillStore, index: CausalIndex[GraphJob]) -> None:
        super().__init__(store)
        self.index = index
        #: Jobs that keep their place here while their value and headers are on disk.
        self.spilled = 0
        self._last_jobs: defaultdict[int, dict[Hashable, GraphJob]] = defaultdict(dict)
        self._will_not_run: Callable[[GraphJob], bool] = lambda job: False
        self._blocked_in_memory: dict[GraphJob, None] = {}

    def check_before_waiting(self, will_not_run: Callable[[GraphJob], bool]) -> None:
        """It is asked of a job that is first in its lanes. True spares the job its causal wait."""
        self._will_not_run = will_not_run

    def add(self, partition: int, jobs: Sequence[Job]) -> None:
        tails = self._last_jobs[partition]
        self.size += len(jobs)
        for job in jobs:
            assert type(job) is GraphJob
            for lane in job.lane:
                tail = tails.get(lane)
                tails[lane] = job
                if tail is not None:
                    job.blockers += 1
                    if tail.lane == job.lane:
                        job.share_names(tail)
                    if tail.followers is None:
                        tail.followers = [job]
                    else:
                        tail.followers.append(job)
            if job.blockers or (job.after and self._must_wait(job)):
                self._blocked_in_memory[job] = None
            else:
                self.ready.append(job)

    def finish(self, job: Job) -> None:
        assert type(job) is GraphJob
        if job.row is not None:
            self.prepare(job)
        self.size -= 1
        tails = self._last_jobs[job.origin.partition]
        for lane in job.lane:
            if tails[lane] is job:
                del tails[lane]
        followers, job.followers = job.followers, None
        for follower in followers or ():
            follower.blockers -= 1
            if follower.blockers:
                continue
            origin = follower.origin
            if follower.row is not None:
                origin.tracker.unspill(follower.lane[-1], follower.record.offset, follower)
                origin.add_pending_on_disk(1)
            if not follower.after or origin.closed or not self._must_wait(follower):
                self.unblock(follower)

    def _must_wait(self, job: GraphJob) -> bool:
        return not self._will_not_run(job) and self.index.file(job)

    def unblock(self, job: GraphJob) -> None:
        self._blocked_in_memory.pop(job, None)
        self.ready.append(job)

    def reach(self, chain: Hashable, number: int) -> None:
        """A position has finished: make ready exactly the jobs that it was the last need of."""
        for job in self.index.reach(chain, number):
            self.unblock(job)

    @property
    def has_blocked(self) -> bool:
        """False while no job here waits for another."""
        return bool(self._blocked_in_memory or self.spilled)

    def holds_up(self, job: Job) -> bool:
        """Whether some job here waits for this one's lanes or chain."""
        assert type(job) is GraphJob
        return bool(job.followers or (job.position and self.index.is_awaited(job.position[0])))

    def follower(self, job: Job) -> None:
        """None, since a follower may be waiting for more than this job."""

    def behind(self, job: Job) -> Iterator[Job]:
        """Where lanes part, it takes the one whose next job came first."""
        assert type(job) is GraphJob
        while job.followers:
            job = job.followers[0]
            yield job

    def prepare(self, job: Job) -> None:
        assert type(job) is GraphJob
        if job.row is None:
            return
        value, headers = self._store.take(job.row)
        job.row = None
        job.record = job.record._replace(value=value, headers=headers)
        if job.unlisted:
            job.unlisted = False
            job.origin.tracker.unspill(None, job.record.offset, job)
        else:
            job.origin.add_pending_on_disk(-1)
        self._count_on_disk(job, -1)

    def spill(self, heads: Iterable[Job]) -> None:
        """Move the payload of every blocked job to disk."""
        jobs = list(self._blocked_in_memory)
        if not self._write(jobs):
            return
        self._blocked_in_memory.clear()
        for job in jobs:
            if job.blockers:
                job.origin.tracker.spill(job.lane[-1], job.record.offset)
            else:
                job.origin.add_pending_on_disk(1)

    def spill_heads(self, heads: Iterable[Job]) -> None:
        """Move the payload of jobs that wait for another attempt to disk. They keep their place."""
        jobs = [job for job in heads if type(job) is GraphJob and job.row is None]
        for job in jobs if self._write(jobs) else ():
            job.unlisted = True
            job.origin.tracker.spill(None, job.record.offset)

    def _write(self, jobs: Sequence[GraphJob]) -> bool:
        if not jobs or self.spilled >= MAX_SPILLED:
            return False
        rows = self._store.write([(job.record.value, job.record.headers) for job in jobs])
        if rows is None:
            return False
        for job, row in zip(jobs, rows, strict=True):
            full = job.record
            job.record = Record(
                full.offset, full.timestamp, full.timestamp_type, full.key, None, ()
            )
            job.row, job.value = row, UNDECODED
            self._count_on_disk(job, 1)
        return True

    def _count_on_disk(self, job: GraphJob, change: int) -> None:
        self.size -= change
        self.spilled += change
        job.origin.add_size(-change * job.size)
