"""Decides whether a ready job may start, and sets aside one that may not."""

from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from faust_ext.core.scheduling.controls import Controls
from faust_ext.core.scheduling.job import FailureState, Job
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.engine.causality import Causality
from faust_ext.engine.crash_guard import CrashGuard
from faust_ext.engine.failure_policy import FailurePolicy
from faust_ext.engine.flow_control import FlowControl
from faust_ext.engine.key_extractor import KeyExtractor
from faust_ext.engine.ownership import Ownership
from faust_ext.engine.quarantine import Quarantine
from faust_ext.engine.setbacks import Setbacks
from faust_ext.engine.trails import Trails
from faust_ext.errors import CausalError
from faust_ext.worker.kafka import TP

#: How often ``ready`` is searched for jobs that will never run, and how many may go at once.
_SWEEP_SECONDS = 1.0
_MAX_SWEPT = 5000
_IN_DOUBT_SECONDS = 0.5


class AdmissionOwner(Protocol):
    """The stage's dispatcher."""

    causality: Causality | None
    controls: Controls
    failures: FailurePolicy
    flow: FlowControl
    guard: CrashGuard
    key_extractor: KeyExtractor
    lanes: Lanes
    ownership: Ownership
    paced: bool
    quarantine: Quarantine
    reads_kafka: bool
    setbacks: Setbacks
    trails: Trails

    def decoding_failed(self, job: Job, error: Exception) -> None: ...

    def dispose(self, job: Job) -> None: ...

    def drop(self, job: Job) -> None: ...


class Admission:
    """One stage's."""

    def __init__(self, owner: AdmissionOwner, reread: Callable[[TP], None]) -> None:
        self._owner = owner
        self._reread = reread
        #: Jobs whose key an operator has paused.
        self.paused: list[Job] = []
        #: Partitions that start no records although the stage is open, and their ready jobs.
        self.halted: set[TP] = set()
        self._held: list[Job] = []
        self._next_sweep = 0.0

    def halt(self, tps: Iterable[TP]) -> None:
        self.halted.update(tps)

    def halt_only(self, tps: Collection[TP]) -> None:
        """Let the other halted partitions go on."""
        self.halted.intersection_update(tps)
        self.release_held()

    def release_held(self) -> None:
        self._owner.lanes.requeue_first(self._held)
        self._held.clear()

    def unpause(self) -> None:
        self._owner.lanes.requeue(self.paused)
        self.paused.clear()
        self._owner.flow.release_detained()

    def admit(self, job: Job) -> bool:
        """Whether a job from ``ready`` may run. If not, it has been put where it belongs."""
        owner = self._owner
        controls, failures = owner.controls, owner.failures
        if job.origin.closed:
            owner.drop(job)
            return False
        if owner.trails.rewinding and owner.trails.put_ahead_of(job):
            return False
        if self.halted and job.origin.tp in self.halted:
            self._held.append(job)
            return False
        if owner.ownership.senders_claim and (claim := owner.ownership.claim(job)) != "ours":
            if claim == "moved":
                owner.dispose(job)
            else:
                failures.postpone((job,), _IN_DOUBT_SECONDS)
            return False
        if controls.pauses(job) and not controls.skips(job):
            self.paused.append(job)
            return False
        owner.lanes.prepare(job)
        if (tombstones := job.origin.tombstones) is not None and tombstones.detain(job):
            return False
        if controls.skips(job):
            failures.skip_for_operator(job)
            return False
        guarded = owner.reads_kafka and owner.guard.in_force
        if guarded and owner.quarantine.holds(job):
            return False
        failure, error = job.failure, None
        if failure is not None:
            error = failure.unplaced
            if error is not None and not isinstance(error, CausalError):
                return self._place_again(job, failure, error)
        if error is None and owner.causality is not None:
            try:
                owner.causality.check(job)
            except CausalError as refusal:
                error = refusal
        if error is not None:
            self._fail_for_good(job, error)
            return False
        if owner.paced and owner.flow.detain(job):
            return False
        return not guarded or owner.guard.lets_start(job)

    def lets_follow(self, job: Job) -> bool:
        """Whether it may join a batch behind the job before it in its lane.

        It must refuse all that ``admit`` would. It changes nothing, since only the first job of
        a lane may be set aside: one that is refused here meets ``admit`` in its turn.
        """
        owner, origin = self._owner, job.origin
        controls, guard = owner.controls, owner.guard
        if job.failure or origin.closed or owner.trails.has(job):
            return False
        if self.halted and origin.tp in self.halted:
            return False
        if owner.ownership.senders_claim and owner.ownership.claim(job) != "ours":
            return False
        if controls and (controls.pauses(job) or controls.skips(job)):
            return False
        if origin.tombstones is not None and origin.tombstones.is_early(job):
            return False
        guarded = owner.reads_kafka and guard.in_force
        if guarded and (owner.quarantine.has_case(job) or not guard.is_cleared(job)):
            return False
        return not (owner.paced and owner.flow.is_early(job))

    def _place_again(self, job: Job, failure: FailureState, error: Exception) -> bool:
        """An attempt at a record whose lanes could not be worked out when it arrived."""
        owner, origin, undecoded = self._owner, job.origin, failure.undecoded
        if failure.attempts or job in owner.setbacks.jobs:
            (trial,) = owner.key_extractor.jobs(origin, [job.record], origin.decode, sized=False)
            if trial.failure is None:
                if not owner.reads_kafka:
                    return True
                # Later records of its lanes have gone ahead, so they must run again after it.
                self._reread(TP(origin.topic, origin.partition))
                owner.drop(job)
                return False
            error, undecoded = trial.failure.unplaced or error, trial.failure.undecoded
        # A codec may call a schema registry, but key functions are pure.
        if undecoded:
            owner.decoding_failed(job, error)
        else:
            self._fail_for_good(job, error)
        return False

    def _fail_for_good(self, job: Job, error: Exception) -> None:
        self._owner.setbacks.forget(job)
        self._owner.failures.failed(job, error, hopeless=True)

    def sweep(self, now: float) -> None:
        """Spare skipped jobs, and those whose partition has gone, the wait for their turn."""
        if now < self._next_sweep:
            return
        lanes, controls = self._owner.lanes, self._owner.controls
        ready, kept, swept = lanes.ready, [], 0
        skips = controls.skips if controls.skipped else None
        while ready and swept < _MAX_SWEPT:
            job = ready.popleft()
            if job.origin.closed or (skips and skips(job)):
                self.admit(job)
                swept += 1
            else:
                kept.append(job)
        lanes.requeue_first(kept)
        if not swept:
            self._next_sweep = now + _SWEEP_SECONDS
