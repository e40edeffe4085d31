"""Per-key order at O(1) a record.

Invariants:
- A lane is a chain of jobs linked by ``next``, perhaps ending in a ``SpilledLane``. Only its last
  link is indexed, and an empty lane does not exist.
- Only a lane's first job is ever in ``ready`` or with the caller, who keeps it for as long as
  it runs, backs off or is paused, and then calls ``finish``.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.spill import SpillStore
from faust_ext.core.scheduling.spilled_lane import SpilledLane


class Lanes:
    def __init__(self, store: SpillStore) -> None:
        self.ready: deque[Job] = deque()
        #: Unfinished jobs whose records are in memory.
        self.size = 0
        self._store = store
        self._tails: defaultdict[int, dict[Hashable, Any]] = defaultdict(dict)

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
                tail.unwritten.append(job)
                growing.add(tail)
            else:
                tail.next = tails[lane] = job
        self.size += len(jobs)
        for backlog in growing:
            if backlog.has_a_row_to_write:
                self.size -= backlog.write_out()

    def finish(self, job: Job) -> None:
        """Let the next job of its lane run."""
        self.size -= 1
        follower = job.next
        if type(follower) is SpilledLane:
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

    def follower(self, job: Job) -> Job | None:
        """The job behind this one, for a caller that runs several of a lane as one batch."""
        if type(job.next) is SpilledLane:
            self._refill(job, job.next)
        follower: Job | None = job.next
        return follower

    def pass_on(self, job: Job) -> None:
        """Finish a job whose follower the caller already has."""
        self.size -= 1
        job.next = None

    def prepare(self, job: Job) -> None:
        """Make a job from ``ready`` whole before it runs."""

    def _refill(self, job: Job, backlog: SpilledLane) -> None:
        jobs = backlog.read()
        self.size += len(jobs)
        if not jobs:
            jobs, backlog.unwritten = backlog.unwritten, []
        chain = [job, *jobs]
        for earlier, later in pairwise(chain):
            earlier.next = later
        if backlog:
            chain[-1].next = backlog
        else:
            chain[-1].next = None
            self._tails[job.origin.partition][job.lane] = chain[-1]

    def spill(self, heads: Iterable[Job]) -> None:
        """Move what waits behind these jobs to disk, as far as it has room."""
        for head in heads:
            waiting = []
            link = head.next
            while link is not None and type(link) is not SpilledLane:
                waiting.append(link)
                link = link.next
            backlog = SpilledLane(self._store, head.lane) if link is None else link
            if waiting:
                if not backlog.push_front(waiting):
                    return
                self.size -= len(waiting)
                head.next = self._tails[head.origin.partition][head.lane] = backlog
            self.size -= backlog.write_out()
