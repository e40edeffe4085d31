"""Opens and closes a stage to new attempts, and moves each job on when its attempt has ended.

Every unfinished job that is first in its lanes is in exactly one place: ``lanes.ready``, an
actor, a lingering attempt, ``admission``, its reader's ``tombstones``, the causal index, ``flow``,
``failures``, ``guard``, on disk in ``shelf`` or, under exactly-once, the referee's ``Claims``.
One that has run may wait in ``trails``.
"""

import time
from collections.abc import Callable, Collection, Iterable, Sequence

from faust_ext.core.scheduling.causal import CausalIndex
from faust_ext.core.scheduling.controls import Controls
from faust_ext.core.scheduling.graph import Graph
from faust_ext.core.scheduling.job import UNDECODED, FailureState, Job, Origin, lane_of
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.engine.actor_scheduler import ActorScheduler
from faust_ext.engine.admission import Admission
from faust_ext.engine.batch import Batch
from faust_ext.engine.causality import Causality
from faust_ext.engine.counters import StageCounters
from faust_ext.engine.crash_guard import CrashGuard
from faust_ext.engine.crash_watch import CrashWatch
from faust_ext.engine.error_hooks import ErrorHooks
from faust_ext.engine.failure_policy import FailurePolicy
from faust_ext.engine.flow_control import FlowControl
from faust_ext.engine.key_extractor import KeyExtractor
from faust_ext.engine.ownership import Ownership
from faust_ext.engine.ports import DeadLetterWriter, Observers
from faust_ext.engine.quarantine import Quarantine
from faust_ext.engine.setbacks import Setbacks
from faust_ext.engine.shelf import Shelf
from faust_ext.engine.sink_output import SinkOutput
from faust_ext.engine.spill_file import SpillFile
from faust_ext.engine.trails import Trails
from faust_ext.options import AgentOptions
from faust_ext.settings import Settings
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.lease import Lease
from faust_ext.worker.scope import Claim
from faust_ext.worker.state import Worker


class Dispatcher:
    """Stands between a stage's lanes and its actors. It knows of neither actors nor readers."""

    # Most of these are read for every record, which is quickest from slots.
    __slots__ = (
        "_faults",
        "_linger_disabled",
        "_observers",
        "_worker",
        "admission",
        "admits_all",
        "agent",
        "causality",
        "controls",
        "counters",
        "failures",
        "flow",
        "guard",
        "has_had_tombstones",
        "key_extractor",
        "lanes",
        "lease",
        "open",
        "ownership",
        "paced",
        "quarantine",
        "reads_kafka",
        "scheduler",
        "setbacks",
        "shelf",
        "stopping",
        "trails",
    )

    def __init__(
        self,
        agent: str,
        options: AgentOptions,
        *,
        reads_kafka: bool,
        settings: Settings,
        worker: Worker,
        faults: FaultHandler,
        lease: Lease,
        controls: Controls,
        spill: SpillFile,
        crash_watch: CrashWatch,
        in_hand: Callable[[], dict[Job, float]],
        dead_letters: DeadLetterWriter,
        reread: Callable[[TP], None],
        hooks: ErrorHooks,
        observers: Observers,
        blame_host: Callable[[], None],
    ) -> None:
        self._worker = worker
        self._faults = faults
        self._observers = observers
        self.agent = agent
        self.controls = controls
        self.reads_kafka = reads_kafka
        #: An in-memory channel's items are this worker's whatever becomes of its session.
        self.lease = lease if reads_kafka else Lease()
        self.counters = StageCounters()
        self.key_extractor = KeyExtractor(options)
        self.lanes = Lanes(spill)
        self.causality: Causality | None = None
        if self.key_extractor.needs_graph:
            self.lanes = graph = Graph(spill, CausalIndex(time.monotonic))
            if options.causal:
                parks = options.on_failure == "park"
                self.causality = Causality(agent, graph, options.causal, self.wake, parks=parks)
        self.scheduler = ActorScheduler(self.lanes.ready, self.count_startable)
        self.failures = FailurePolicy(
            agent,
            options,
            self,
            settings=settings,
            worker=worker,
            faults=faults,
            counters=self.counters,
            dead_letters=dead_letters,
            hooks=hooks,
            blame_host=blame_host,
        )
        self.flow = FlowControl(
            options,
            self.lanes,
            keys_of=self.key_extractor.keys_of,
            probe_patience=settings.ext_slow_record_timeout,
            faults=faults,
            wake=self.wake,
        )
        self.setbacks = Setbacks(agent, options.retry, self.lanes, self.flow, self.failures)
        self.trails = trails = Trails(
            self.lanes,
            self.failures,
            self.setbacks,
            observers,
            limit=settings.ext_max_consecutive_disposals,
            on_done=self._let_go,
            on_rewind=self._rewound,
        )
        # Shelved lanes that go on failing must leave actors for the keys that work.
        awake = max(1, options.concurrency // 2)
        self.shelf = Shelf(
            spill,
            self.lanes,
            self.failures,
            self.setbacks,
            most_awake=awake,
            stays=trails.has,
            on_return=self.update_admits_all,
        )
        self.guard = CrashGuard(agent, self, crash_watch, in_hand)
        self.quarantine = Quarantine(
            options, self.guard, crash_watch, self.failures, controls, worker
        )
        #: While set, ``flow`` is asked before each attempt, and ``setbacks`` told of each success.
        self.paced = False
        self.admission = Admission(self, reread)
        self.ownership = Ownership(self.lease)
        #: Whether records may start.
        self.open = False
        self.stopping = self._linger_disabled = False
        #: While set, a job that has not failed, of an open reader, may skip ``admission``.
        self.admits_all = False
        self.has_had_tombstones = False

    @property
    def may_start(self) -> bool:
        return self.open and not self.lease.lapsed

    @property
    def draining(self) -> bool:
        """Whether a rebalance or a stop is waiting for the records in hand."""
        return not self.open or self._worker.ending or self._linger_disabled

    def disable_linger(self, disabled: bool) -> None:
        """Have part-filled batches run at once."""
        self._linger_disabled = disabled
        self.scheduler.wake_batch_filler()

    @property
    def waits_for_dependency(self) -> bool:
        return self.setbacks.waits_for_dependency

    @property
    def idle_actors(self) -> int:
        return len(self.scheduler.idlers)

    def count_startable(self) -> int:
        ready = len(self.lanes.ready)
        return min(ready, self.flow.room(time.monotonic())) if ready and self.paced else ready

    def wake(self) -> None:
        if self.open:
            self.scheduler.wake_one()

    def resume(self, leaving: Collection[TP] = ()) -> None:
        self.open = True
        self.ownership.note_resumed(leaving)
        self.guard.note_drained(leaving, drained=False)
        if self.admission.halted:
            self.admission.halt_only(leaving)
            self.update_admits_all()
        self.wake()

    def stop_starting(self) -> None:
        self.open = False

    def stop(self) -> None:
        self.stopping, self.open = True, False
        self.failures.stop()
        self.flow.stop()
        self.scheduler.wake_all()

    def halt(self, tps: Iterable[TP]) -> None:
        self.admission.halt(tps)
        self.update_admits_all()
        self.scheduler.wake_batch_filler()  # so that a part-filled batch runs now

    def has_halted(self, jobs: Iterable[Job]) -> bool:
        """Whether any of them is from a halted partition."""
        halted = self.admission.halted
        return bool(halted) and any(job.origin.tp in halted for job in jobs)

    def claim_on_output(self, job: Job) -> Claim:
        """Whether a sink may write the job's values."""
        if self.trails.rewinding and lane_of(job) in self.trails.rewinding:
            return "moved"
        if self.controls.skipped and self.controls.skips(job):
            return "moved"
        return self.ownership.claim(job)

    def _rewound(self) -> None:
        self.update_admits_all()
        self.wake()

    def check_claims(self, claim: Callable[[Job], Claim]) -> None:
        self.ownership.follow_senders(claim)
        self.admits_all = False

    def tombstone_arrived(self) -> None:
        self.has_had_tombstones, self.admits_all = True, False

    def controls_changed(self) -> None:
        self.flow.set_paused(self.agent in self.controls.paused_agents)
        self.update_admits_all()
        self.admission.unpause()
        self.scheduler.wake_batch_filler()  # so that a pause reaches a part-filled batch

    def tick(self, now: float) -> None:
        self.guard.tick(now)
        self.trails.tick()
        if self.paced:
            self.flow.tick(now)
            self.setbacks.log_outage(now)
            self.update_admits_all()
            if self.may_start:
                self.admission.sweep(now)

    def origin_closed(self, origin: Origin) -> None:
        """Send its waiting jobs to ``ready``, where they are dropped in their lanes' order."""
        self.lanes.requeue(self.failures.origin_closed(origin))
        self.shelf.origin_closed(origin)
        self.trails.origin_closed(origin)
        self.guard.origin_closed(origin)
        if origin.tombstones is not None:
            self.lanes.requeue(origin.tombstones.detained())
        if self.causality is not None:
            self.causality.forget_closed_readers()
            for job in origin.tracker.pending.values():
                self.causality.stop_waiting(job)
        self.admission.release_held()
        self.admission.unpause()

    def update_admits_all(self) -> None:
        self.paced = self.flow.is_in_use or bool(self.setbacks.jobs)
        unusual = self.key_extractor.needs_graph or self.has_had_tombstones or self.paced
        unusual |= self.reads_kafka and self.guard.in_force
        unusual |= bool(self.trails.rewinding or self.ownership.senders_claim)
        self.admits_all = not (unusual or self.controls or self.admission.halted)

    def decoding_failed(self, job: Job, error: Exception) -> None:
        self._observers.failed_outside_body(job, error)
        if not self._wait_out((job,), (job,), error, time.monotonic()):
            self.failures.failed(job, error)

    def _wait_out(
        self, jobs: Sequence[Job], heads: Sequence[Job], error: BaseException, started: float
    ) -> bool:
        """Whether the error is no fault of the records, which then wait for another try."""
        if self._faults.is_fatal(error) or not self.setbacks.wait_out(jobs, heads, error, started):
            return False
        self.update_admits_all()
        self.wake()
        return True

    def succeed(
        self,
        job: Job,
        runtime: float,
        output: SinkOutput | None = None,
        *,
        follower_taken: bool = False,
    ) -> None:
        """Free its lanes. With ``follower_taken``, the next job of its lane is in its batch.

        ``output`` is what a sink may still reject.
        """
        self.counters.recent.append(runtime)
        if job.failure is not None:
            self.failures.forget(job)
            job.failure = None
        if self.causality is not None:
            self.causality.ran(job, succeeded=True)
        if follower_taken:
            self.lanes.pass_on(job)
        else:
            self.lanes.finish(job)
        origin = job.origin
        # Hot path: ``origin.note_ran()`` and ``_let_go(job)``, written out to save four calls.
        origin.ran += 1
        if (output is not None or self.trails.by_lane) and self.trails.add(job, output):
            return
        if origin.tombstones is not None:
            self.requeue(origin.tombstones.finish(job))
        job.holds -= 1
        if job.holds:
            if job.value is not None:  # which marks a tombstone
                job.value = UNDECODED  # to save memory while it waits for its output
            return
        if self.causality is None:
            origin.finish(job)
        else:
            origin.done(job)

    def run_again(
        self, jobs: Sequence[Job], batch: Batch | None, error: BaseException | None, started: float
    ) -> None:
        """Their attempt ended without success. With no error, it does not count as one."""
        for job in jobs:
            # The body may have changed the value.
            job.value, job.event = UNDECODED, None
        if batch is not None:
            batch.mark_given_back()
        heads = jobs if batch is None else batch.lane_firsts
        if self.paced:
            self.flow.ended(jobs)
        if error is not None and self._wait_out(jobs, heads, error, started):
            return
        if error is not None and len(jobs) == 1 and not (batch and batch.filling):
            self.failures.failed(jobs[0], error)
            return
        if error is not None:
            what = f"A batch of {len(jobs)} failed; each runs alone"
            self.failures.log.note(what, error, jobs[0])
            self.failures.report_uncounted(jobs, error)
            for job in jobs:
                job.failure = job.failure or FailureState()
        self.lanes.requeue_first(heads)
        self.wake()

    def blame(self, jobs: Sequence[Job], cause: str, error: BaseException | None) -> None:
        self.quarantine.blame(jobs, cause, error)

    def requeue(self, jobs: Sequence[Job]) -> None:
        """They have waited, for a retry or a tombstone, and may start again."""
        if jobs:
            self.lanes.requeue(jobs)
            self.wake()

    def park(self, job: Job, delay: float) -> None:
        if _left_its_lane(job):
            self.trails.rewind(job, delay)
        else:
            self.failures.postpone((job,), delay)

    def dispose(self, job: Job) -> None:
        """The user's policy or an operator has dealt with it, so it is done."""
        self.failures.forget(job)
        self.setbacks.forget(job)
        if _left_its_lane(job):
            self.trails.dispose(job)
            return
        if self.causality is not None:
            self.causality.ran(job, succeeded=False)
        self.lanes.finish(job)
        job.origin.note_ran()
        self._let_go(job)
        self.wake()

    def _let_go(self, job: Job) -> None:
        """It will not run again."""
        if job.origin.tombstones is not None:
            self.requeue(job.origin.tombstones.finish(job))
        job.release()

    def drop(self, job: Job) -> None:
        """Its partition has gone, so it is the next owner's to run."""
        self.failures.forget(job)
        self.setbacks.forget(job)
        if not _left_its_lane(job):
            self.lanes.finish(job)
            self.wake()


def _left_its_lane(job: Job) -> bool:
    return job.failure is not None and job.failure.left_its_lane
