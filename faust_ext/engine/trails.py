"""Lets a lane go on while its values wait in a sink, and still fails the right record.

A job that has run, and whose values may yet be rejected, joins its lane's *trail*, as does each
later job of that lane. Jobs leave from the front as their values are stored.

If the front job's value is rejected, ``on_failure`` applies. To skip it or send its dead letter
needs nothing more. To park it, the lane is *rewound*: the values behind it are dropped, and the
whole trail goes back to the head of its lane. That waits until no other job of the lane is running.
"""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count

from faust_ext.core.scheduling.job import UNDECODED, FailureState, Job, Origin, lane_of
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.engine.failure_policy import FailurePolicy
from faust_ext.engine.ports import Observers
from faust_ext.engine.setbacks import Setbacks
from faust_ext.engine.sink_output import SinkOutput


@dataclass(slots=True)
class _Trail:
    lane: Hashable
    jobs: deque[Job] = field(default_factory=deque)
    #: One for each job. Pairs would be one more object a record for the garbage collector.
    outputs: deque[SinkOutput | None] = field(default_factory=deque)
    #: The failure policy has the front job.
    failing: bool = False


class Trails:
    """One stage's. A trail has one hold on each job, which ``on_done`` must release.

    Bodies' successes hide a run of rejections from the failure policy's count of disposals, so
    it is counted here, up to ``limit``. Past that, records are parked, and attempts wait for the
    sink until a value is stored, so that they count like any other.
    """

    def __init__(
        self,
        lanes: Lanes,
        failures: FailurePolicy,
        setbacks: Setbacks,
        observers: Observers,
        *,
        limit: int,
        on_done: Callable[[Job], None],
        on_rewind: Callable[[], None],
    ) -> None:
        self._lanes = lanes
        self._failures = failures
        self._setbacks = setbacks
        self._observers = observers
        self._on_done = on_done
        self._on_rewind = on_rewind
        self.by_lane: dict[Hashable, _Trail] = {}
        #: Lanes that wait to be rewound, with the seconds for which the front job is then parked.
        self.rewinding: dict[Hashable, float] = {}
        self.rejects_all = False
        self._limit = limit
        #: Outputs count in the order in which they were made. By order of arrival, a backlog
        #: would be older than what other keys had stored meanwhile, and so never be in a run.
        self.output_numbers = count()
        #: The number of the newest output that was stored, and the rejections of newer ones.
        self._newest_stored = -1
        self._rejections = 0
        #: Lanes whose rejection is past the limit. Values still on their way may end the run.
        self._undecided: dict[Hashable, None] = {}
        self._advancing = False
        self._on_change = self._output_changed

    def has(self, job: Job) -> bool:
        """Whether its lane has a trail."""
        return bool(self.by_lane) and lane_of(job) in self.by_lane

    def add(self, job: Job, output: SinkOutput | None) -> bool:
        """Take over the body's hold on a job that has succeeded, if it must wait here."""
        lane = lane_of(job)
        if (trail := self.by_lane.get(lane)) is None:
            if output is None or job.origin.closed:
                return False
            trail = self.by_lane[lane] = _Trail(lane)
        trail.jobs.append(job)
        trail.outputs.append(output)
        if self.rewinding and lane in self.rewinding:
            self._take_back(job, output)
        elif output is not None:
            output.lane, output.on_change = trail.lane, self._on_change
            if not output.pending or output.error is not None:
                self._output_changed(output)
        return True

    def _output_changed(self, output: SinkOutput) -> None:
        if output.error is None and output.number > self._newest_stored:
            self.note_stored(output)
        self._advance(output.lane)

    def note_stored(self, output: SinkOutput) -> None:
        self._newest_stored = max(self._newest_stored, output.number)
        self._rejections, self.rejects_all = 0, False
        if self._undecided:
            self._decide(at_last=False)

    def _decide(self, *, at_last: bool) -> None:
        lanes, self._undecided = self._undecided, {}
        for lane in lanes:
            self._advance(lane, at_last=at_last)

    def _advance(self, lane: Hashable, *, at_last: bool = False) -> None:
        while (trail := self.by_lane.get(lane)) is not None and not trail.failing:
            job, output = trail.jobs[0], trail.outputs[0]
            if output is None or (output.error is None and not output.pending):
                self._pop(lane, trail)
                continue
            if output.error is None:
                return
            in_a_run = output.number > self._newest_stored
            past_limit = in_a_run and 0 < self._limit <= self._rejections
            if past_limit and not at_last:
                self._undecided[lane] = None
                return
            self._rejections += in_a_run
            self.rejects_all |= past_limit
            self._observers.failed_outside_body(job, output.error)
            trail.failing = True
            job.failure = FailureState(left_its_lane=True)
            # A skip comes straight back to ``dispose``. This loop goes on, to spare the stack.
            self._advancing = True
            self._failures.failed(job, output.error, hopeless=True, parks=past_limit)
            self._advancing = False

    def _pop(self, lane: Hashable, trail: _Trail) -> None:
        job, output = trail.jobs.popleft(), trail.outputs.popleft()
        trail.failing = False
        if not trail.jobs:
            del self.by_lane[lane]
        if output is not None:
            output.on_change = None
        self._on_done(job)

    def _led_by(self, job: Job) -> _Trail | None:
        trail = self.by_lane.get(lane_of(job)) if self.by_lane else None
        return trail if trail is not None and trail.jobs[0] is job else None

    def dispose(self, job: Job) -> None:
        """The front job has been skipped or dead-lettered."""
        if (trail := self._led_by(job)) is not None:
            self._pop(lane_of(job), trail)
            if not self._advancing:
                self._advance(lane_of(job))

    def skip(self, job: Job) -> None:
        """Let an operator's skip free a record whose value the sink keeps trying."""
        trail = self.by_lane.get(lane_of(job))
        if trail is None or job not in trail.jobs:
            return
        position = trail.jobs.index(job)
        output = trail.outputs[position]
        if output is None or output.void or (position == 0 and trail.failing):
            return
        output.make_void()
        trail.outputs[position] = None  # so that it leaves in its turn, even if it was rejected
        self._failures.report_operators_skip(job)
        self._advance(trail.lane)

    def rewind(self, job: Job, delay: float) -> None:
        """The front job is to be parked for ``delay`` seconds."""
        if (trail := self._led_by(job)) is None:
            self._failures.forget(job)  # its partition has gone
            return
        lane = lane_of(job)
        self.rewinding[lane] = delay
        for each, output in zip(trail.jobs, trail.outputs, strict=True):
            self._take_back(each, output)
        # The lane's present head may be backing off, and would keep this one from its turn.
        self._lanes.requeue(self._failures.recall_lane(lane))
        self._on_rewind()

    def _take_back(self, job: Job, output: SinkOutput | None) -> None:
        if output is not None:
            output.make_void()
        job.origin.note_ran(-1)
        job.value, job.event = UNDECODED, None  # the body may have changed the value

    def put_ahead_of(self, head: Job) -> bool:
        """If the job's lane is to be rewound, do so. The job then waits behind the trail."""
        if (lane := lane_of(head)) not in self.rewinding:
            return False
        self._failures.forget(head)
        self._setbacks.forget(head)
        if head.failure is not None:
            head.failure.attempts = 0
        self._put_back(lane, head)
        return True

    def tick(self) -> None:
        outputs = (each for trail in self.by_lane.values() for each in trail.outputs)
        if self._undecided and not any(each and each.pending for each in outputs):
            self._decide(at_last=True)
        for lane in list(self.rewinding):
            if not self._lanes.has_lane_of(self.by_lane[lane].jobs[0]):
                self._put_back(lane, None)

    def _put_back(self, lane: Hashable, head: Job | None) -> None:
        jobs = list(self.by_lane.pop(lane).jobs)
        assert jobs[0].failure is not None
        jobs[0].failure.left_its_lane = False
        self._lanes.put_back(jobs, head)
        self._failures.postpone(jobs[:1], self.rewinding.pop(lane))
        self._on_rewind()

    def origin_closed(self, origin: Origin) -> None:
        """Its jobs are the next owner's. Sinks drop their values, which have moved."""
        for lane, trail in list(self.by_lane.items()):
            if (front := trail.jobs[0]).origin is origin:
                self._failures.forget(front)
                del self.by_lane[lane]
                self.rewinding.pop(lane, None)
        self._on_rewind()
