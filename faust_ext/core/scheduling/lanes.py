"""Per-key order at O(1) a record.

Invariants:
- A lane is a chain of jobs linked by ``next``, perhaps ending in a ``SpilledLane``. Only its last
  link is indexed, and an empty lane does not exist.
- Only a lane's first job is ever in ``ready`` or with the caller, who keeps it for as long as
  it runs, backs off or is paused, and then calls ``finish``.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.spill import SpillStore
from faust_ext.core.scheduling.spilled_lane import SpilledLane


class Lanes:
    """A queue of jobs for each key of each partition, and the jobs that are first in theirs."""

    def __init__(self, store: SpillStore) -> None:
        self.ready: deque[Job] = deque()
        #: Unfinished jobs whose records are in memory.
        self.size = 0
        self._store = store
        self._tails: defaultdict[int, dict[Hashable, Job | SpilledLane]] = defaultdict(dict)

    def add(self, partition: int, jobs: Sequence[Job]) -> None:
        tails = self._tails[partition]
        make_ready = self.ready.append
        growing = set()
        for job in jobs:
            lane = job.lane
            if lane is None:
                make_ready(job)
            elif (tail := tails.get(lane)) is None:
                tails[lane] = job
                make_ready(job)
            elif type(tail) is SpilledLane:
                tail.append(job)
                growing.add(tail)
            else:
                tail.next = tails[lane] = job
        self.size += len(jobs)
        for spilled in growing:
            if spilled.has_a_row_to_write:
                self.size -= spilled.write_out()

    def finish(self, job: Job) -> None:
        """Let the next job of its lane run."""
        self.size -= 1
        follower = job.next
        if follower is not None and not isinstance(follower, Job):
            follower = self.follower(job)
        if follower is None:
            if job.lane is not None:
                del self._tails[job.origin.partition][job.lane]
            return
        job.next = None
        ready = self.ready
        # A lane that has fallen behind goes first, or a hot key would queue once a record.
        if ready and follower.sequence < ready[0].sequence:
            ready.appendleft(follower)
        else:
            ready.append(follower)

    def requeue(self, jobs: Iterable[Job]) -> None:
        """Take back jobs that came from ``ready``, and put them last."""
        self.ready.extend(jobs)

    def requeue_first(self, jobs: Sequence[Job]) -> None:
        self.ready.extendleft(reversed(jobs))

    def has_lane_of(self, job: Job) -> bool:
        return job.lane in self._tails[job.origin.partition]

    def put_back(self, jobs: Sequence[Job], head: Job | None) -> None:
        """Finished jobs of one lane return, ahead of its ``head``. The caller keeps the first."""
        for earlier, later in pairwise([*jobs, head]):
            assert earlier is not None
            earlier.next = later
        if head is None and (last := jobs[-1]).lane is not None:
            self._tails[last.origin.partition][last.lane] = last
        self.size += len(jobs)

    def follower(self, job: Job) -> Job | None:
        """The job behind this one, for a caller that runs several of a lane as one batch."""
        if type(job.next) is SpilledLane:
            self._refill(job, job.next)
        return job.next if isinstance(job.next, Job) else None

    def behind(self, job: Job) -> Iterator[Job]:
        """The jobs that wait behind it, in order, as far as they are in memory."""
        while isinstance(job.next, Job):
            job = job.next
            yield job

    def pass_on(self, job: Job) -> None:
        """Finish a job whose follower the caller already has."""
        self.size -= 1
        job.next = None

    def prepare(self, job: Job) -> None:
        """Make a job from ``ready`` whole before it runs."""

    def _refill(self, job: Job, spilled: SpilledLane) -> None:
        jobs = spilled.read()
        self.size += len(jobs)
        if not jobs:
            jobs = spilled.take_unwritten()
        chain = [job, *jobs]
        for earlier, later in pairwise(chain):
            earlier.next = later
        if spilled:
            chain[-1].next = spilled
        else:
            chain[-1].next = None
            self._tails[job.origin.partition][job.lane] = chain[-1]

    def is_on_disk(self, head: Job) -> bool:
        """Whether nothing behind the job is in memory."""
        return head.next is None or (type(head.next) is SpilledLane and head.next.is_written)

    def detach(self, head: Job) -> None:
        """Forget a lane that ``is_on_disk``. The caller keeps it, and must divert its new jobs."""
        if type(head.next) is SpilledLane:
            head.next.unlist()
        if head.lane is not None:
            del self._tails[head.origin.partition][head.lane]
        self.size -= 1
        head.origin.tracker.spill(None, head.record.offset)
        head.origin.add_size(-head.size)

    def attach(self, head: Job, rest: SpilledLane | None) -> None:
        """Take a detached lane back. Its first job is with the caller."""
        head.next = rest or None
        if head.lane is not None:
            self._tails[head.origin.partition][head.lane] = rest or head
        self.size += 1
        if not head.origin.closed:
            head.origin.tracker.unspill(None, head.record.offset, head)
            head.origin.add_size(head.size)

    def spill(self, heads: Iterable[Job]) -> None:
        """Move what waits behind these jobs to disk, as far as it has room."""
        for head in heads:
            waiting = list(self.behind(head))
            link = (waiting[-1] if waiting else head).next
            spilled = link if type(link) is SpilledLane else SpilledLane(self._store, head.lane)
            if waiting:
                if not spilled.push_front(waiting):
                    return
                self.size -= len(waiting)
                head.next = self._tails[head.origin.partition][head.lane] = spilled
            self.size -= spilled.write_out()
