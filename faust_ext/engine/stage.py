"""One source, its lanes, and the copies of a body that draw from them.

An agent is one stage, or one more for each ``group_by`` and ``through``. Every unfinished job
that is first in its lanes is in exactly one place: ``lanes.ready``, a copy, ``lingering``,
``paused``, ``_held``, its reader's ``tombstones``, the causal index, or ``failures``.
"""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from faust_ext.core.offsets.progress import Progress
from faust_ext.core.scheduling.causal import CausalIndex
from faust_ext.core.scheduling.controls import Controls
from faust_ext.core.scheduling.graph import Graph
from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.core.scheduling.spill import SpillStore
from faust_ext.engine.actor import Actor
from faust_ext.engine.actor_scheduler import ActorScheduler
from faust_ext.engine.calls import owns_running_call
from faust_ext.engine.causality import Causality
from faust_ext.engine.failure_policy import FailurePolicy
from faust_ext.engine.key_extractor import KeyExtractor
from faust_ext.engine.lingering import LingeringAttempt, LingeringAttempts
from faust_ext.engine.partition_reader import PartitionReader
from faust_ext.engine.ports import Host, Source
from faust_ext.engine.spill_policy import SpillPolicy
from faust_ext.errors import CausalError, RecordTimeout
from faust_ext.options import AgentOptions
from faust_ext.settings import Settings
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker

#: Upper bounds, in seconds, of the buckets of ``Stage.runtimes``. The last bucket has none.
RUNTIME_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)
_TICK_SECONDS = 0.1
_STOP_SECONDS = 1.0


class Stage:
    # With over 30 attributes in a dict, CPython reads each one more slowly, for every record.
    __slots__ = (
        "__weakref__",
        "_halted",
        "_has_had_tombstones",
        "_held",
        "_loop",
        "_ticker",
        "_unwatch_executors",
        "actors",
        "agent",
        "causality",
        "controls",
        "failures",
        "faults",
        "gathering",
        "host",
        "input",
        "key_extractor",
        "lanes",
        "last_runtime",
        "lease",
        "lingering",
        "name",
        "observers",
        "open",
        "options",
        "paused",
        "readers",
        "reads_kafka",
        "runtime_total",
        "runtimes",
        "scheduler",
        "settings",
        "simple",
        "spill_policy",
        "started",
        "stopping",
        "successes",
        "unseen",
        "worker",
    )

    def __init__(
        self,
        host: Host,
        agent: str,
        name: str,
        source: Source,
        options: AgentOptions,
        *,
        settings: Settings,
        worker: Worker,
        faults: FaultHandler,
        lease: Lease,
        controls: Controls,
        spill: SpillStore,
    ) -> None:
        self.host = host
        self.settings = settings
        self.worker = worker
        self.faults = faults
        self.controls = controls
        self.agent = agent
        #: Identifies its progress in checkpoints.
        self.name = name
        self.input = source
        self.options = options
        self.key_extractor = KeyExtractor(options)
        self.lanes = Lanes(spill)
        self.causality: Causality | None = None
        if self.key_extractor.needs_graph:
            self.lanes = graph = Graph(spill, CausalIndex(time.monotonic))
            if options.causal:
                self.causality = Causality(self, graph, options.causal)
        self.failures = FailurePolicy(self)
        self.spill_policy = SpillPolicy(self)
        self.observers = host.observers(name)
        self.readers: dict[TP, PartitionReader] = {}
        self.actors: list[Actor] = []
        self.lingering = LingeringAttempts(options.concurrency)
        self.paused: list[Job] = []
        #: Partitions that start no records although the stage is open, and their ready jobs.
        self._halted: set[TP] = set()
        self._held: list[Job] = []
        #: Whether records may start.
        self.open = False
        self.reads_kafka = bool(self.topics)
        #: An in-memory channel's items are this worker's whatever becomes of its session.
        self.lease = lease if self.reads_kafka else Lease()
        self.stopping = False
        #: Whether a job without trouble can start with no further checks.
        self.simple = False
        self._has_had_tombstones = False
        #: Held by the one copy that is filling a batch.
        self.gathering = asyncio.Lock()
        self.scheduler = ActorScheduler(self.lanes.ready)
        self.started = 0
        self.successes = 0
        #: Those of them that a filter or ``flat_map`` kept from the body.
        self.unseen = 0
        self.runtimes = [0] * (len(RUNTIME_BOUNDS) + 1)
        self.runtime_total = 0.0
        self.last_runtime = 0.0
        self._ticker: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._unwatch_executors: Callable[[], None] | None = None

    @property
    def topics(self) -> Sequence[str]:
        """Empty for an in-memory channel."""
        return self.input.topics

    @property
    def source(self) -> Any:
        return vars(self.input)["channel"]

    @property
    def app(self) -> Any:
        return vars(self.host)["_app"]

    def read_repartitioned(self, source: Source) -> None:
        """Read the topic that the agent's last ``group_by`` or ``through`` writes to instead."""
        self.input = source
        if self.causality is not None:
            self.causality.expect_repartitioned_records()

    @property
    def body_successes(self) -> int:
        """Only these show that the agent works."""
        return self.successes - self.unseen

    def start(self, body: Callable[[Actor], Any], emit: Any = None) -> None:
        self._unwatch_executors = self.host.watch_executors()
        self.controls_changed()
        self.actors = [Actor(self, body, emit) for _ in range(self.options.concurrency)]
        self._tick()

    async def stop(self) -> None:
        self.stopping, self.open = True, False
        self.failures.stop()
        if self._ticker is not None:
            self._ticker.cancel()
        if self._unwatch_executors is not None:
            self._unwatch_executors()
            self._unwatch_executors = None
        self.scheduler.wake_all()
        tasks = [actor.task for actor in self.actors]
        if tasks:
            await asyncio.wait(tasks, timeout=_STOP_SECONDS)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=_STOP_SECONDS)
        self._update_monitor()

    def open_reader(self, tp: TP, first_reader: bool, start: Progress) -> PartitionReader:
        decoder = self.input.decoder(tp)
        self.readers[tp] = PartitionReader(self, tp, decoder, start, first_reader=first_reader)
        return self.readers[tp]

    def reader_closed(self, reader: PartitionReader) -> None:
        """Send its waiting jobs to ``ready``, where they are dropped in their lanes' order."""
        if self.readers.get(reader.tp) is reader:
            del self.readers[reader.tp]
        self.lanes.ready.extend(self.failures.recall(lambda job: job.origin is reader))
        if reader.tombstones is not None:
            self.lanes.ready.extend(reader.tombstones.detained())
            reader.tombstones = None
        if self.causality is not None:
            self.causality.forget_closed_readers()
            for job in reader.tracker.pending.values():
                self.causality.stop_waiting(job)
        self._release_held()
        self._unpause()

    def add(self, partition: int, jobs: Sequence[Job]) -> None:
        self.lanes.add(partition, jobs)
        if self.causality is not None and self.controls.skipped:
            self._hasten_skips()
        if self.gathering.locked():
            self.scheduler.wake_all()  # its lanes may have grown
        self.wake()

    def tombstone_arrived(self) -> None:
        self._has_had_tombstones, self.simple = True, False

    def wake(self) -> None:
        if self.open:
            self.scheduler.wake_one()

    @property
    def may_start(self) -> bool:
        return self.open and not self.lease.lapsed

    def admit(self, job: Any) -> bool:
        """Whether a job from ``ready`` may run. If not, it has been put where it belongs."""
        controls = self.controls
        if job.origin.closed:
            self.drop(job)
            return False
        if self._halted and job.origin.tp in self._halted:
            self._held.append(job)
            return False
        if controls.pauses(job) and not controls.skips(job):
            self.paused.append(job)
            return False
        self.lanes.prepare(job)
        if (tombstones := job.origin.tombstones) is not None and tombstones.detain(job):
            return False
        if controls.skips(job):
            self.failures.skip_for_operator(job)
            return False
        error = job.failure.unplaced if job.failure else None
        if error is not None and not isinstance(error, CausalError):
            return self._place_again(job, error)
        if error is None and self.causality is not None:
            try:
                self.causality.check(job)
            except CausalError as refusal:
                error = refusal
        if error is not None:
            self.failures.failed(job, error, hopeless=True)
        return error is None

    def _place_again(self, job: Any, error: Exception) -> bool:
        """An attempt at a record whose lanes could not be worked out when it arrived."""
        undecoded = job.failure.undecoded
        if job.failure.attempts:
            (trial,) = self.key_extractor.jobs(
                job.origin, [job.record], job.origin.decode, sized=False
            )
            if trial.failure is None:
                if not self.topics:
                    return True
                # Later records of its lanes have gone ahead, so they must run again after it.
                self.host.reread(job.origin.tp, self.name)
                self.drop(job)
                return False
            error, undecoded = trial.failure.unplaced or error, trial.failure.undecoded
        # A codec may call a schema registry, but key functions are pure.
        self.failures.failed(job, error, hopeless=not undecoded)
        return False

    def succeed(self, job: Any, runtime: float, *, follower_taken: bool = False) -> None:
        self.successes += 1
        self.runtimes[bisect_left(RUNTIME_BOUNDS, runtime)] += 1
        self.runtime_total += runtime
        self.last_runtime = runtime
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
        if origin.tombstones is not None:
            self._free_detained(job)
        origin.ran += 1
        job.holds -= 1
        if job.holds:
            return
        if self.causality is None:
            origin.finish(job)  # all that ``done`` would do, and this runs for every record
        else:
            origin.done(job)

    def dispose(self, job: Any) -> None:
        """The user's policy or an operator has dealt with it, so it is done."""
        self.failures.forget(job)
        if self.causality is not None:
            self.causality.ran(job, succeeded=False)
        self.lanes.finish(job)
        if job.origin.tombstones is not None:
            self._free_detained(job)
        job.origin.ran += 1
        job.release()
        self.wake()

    def _free_detained(self, job: Any) -> None:
        if freed := job.origin.tombstones.finish(job):
            self.lanes.ready.extend(freed)
            self.wake()

    def detained(self) -> Iterator[Job]:
        """Jobs that wait for a tombstone, and tombstones that wait for their Kafka key."""
        for reader in self.readers.values():
            if reader.tombstones is not None:
                yield from reader.tombstones.detained()

    def drop(self, job: Job) -> None:
        """Its partition has gone, so it is the next owner's to run."""
        self.failures.forget(job)
        self.lanes.finish(job)
        self.wake()

    def resume(self) -> None:
        """Let the records of every partition start."""
        self.open = True
        if self._halted:
            self._halted.clear()
            self._update_simple()
            self._release_held()
        self.wake()

    def stop_starting(self) -> None:
        """Start no record at all until ``resume``. Any thread may call it."""
        self.open = False

    def halt(self, tps: Collection[TP]) -> None:
        """Start no record of these partitions until ``resume``."""
        self._halted.update(tp for tp in tps if tp.topic in self.topics)
        self._update_simple()
        if self.gathering.locked():
            self.scheduler.wake_all()  # so that a part-filled batch runs now

    def has_halted(self, jobs: Iterable[Any]) -> bool:
        """Whether any of them is from a halted partition."""
        return bool(self._halted) and any(job.origin.tp in self._halted for job in jobs)

    def _release_held(self) -> None:
        self.lanes.ready.extendleft(reversed(self._held))
        self._held.clear()

    def make_room(self, now: float, shared_topics: Collection[str]) -> None:
        """Spill what cannot run. ``shared_topics`` are those that another agent reads too."""
        self.spill_policy.make_room(now, shared_topics)

    def fetching_stopped(self, full: Collection[TP]) -> None:
        """Run a part-filled batch of these partitions, unless work under way will make room."""
        if not self.gathering.locked() or self.lingering:
            return
        if self.causality is None and self.is_unsettled(self.readers):
            return
        if not all(actor.filling for actor in self.running()):
            return
        stopped = {reader for tp, reader in self.readers.items() if tp in full}
        for actor in self.running():
            if actor.batch and any(job.origin in stopped for job in actor.jobs):
                actor.batch.out_of_room = True
                self.scheduler.wake_all()

    def running(self) -> Iterator[Actor]:
        return (actor for actor in self.actors if actor.completion is not None)

    def _is_drained_with(self, tps: Collection[TP], jobs: Sequence[Any]) -> bool:
        """Whether a drain of these partitions must see these jobs end.

        That includes what is left of a partition that has gone, and an in-memory channel's items.
        """
        return not self.topics or any(job.origin.closed or job.origin.tp in tps for job in jobs)

    def is_busy(self, tps: Collection[TP]) -> bool:
        """Whether a record of these partitions is still running, in the body or an executor."""
        if self.open and not self.topics and (self.lanes.ready or not self.input.empty()):
            return True  # nothing else will ever run an in-memory channel's items
        holders: list[Actor | LingeringAttempt] = [*self.running(), *self.lingering]
        return any(self._is_drained_with(tps, holder.jobs) for holder in holders)

    def in_executor(self, tps: Collection[TP]) -> Job | None:
        """An unfinished record with a call of its own in an executor. Any thread may ask."""
        holders: list[LingeringAttempt | Actor] = [*self.lingering.attempts.copy().values()]
        for holder in holders + self.actors:
            calling = holder.calls and owns_running_call(holder.calls)
            if calling and (jobs := holder.jobs) and self._is_drained_with(tps, jobs):
                return jobs[0]
        return None

    def is_unsettled(self, tps: Collection[TP]) -> bool:
        """Whether the output of a record of these partitions that has run is still on its way."""
        readers = (each for tp, each in self.readers.items() if tp in tps or not self.topics)
        waiting = any(reader.ran > reader.finished for reader in readers)
        return waiting or self.failures.dead_letters_in_flight > 0

    def cancel_running(self, tps: Collection[TP]) -> None:
        for actor in self.running():
            if self._is_drained_with(tps, actor.jobs):
                actor.interrupt(None)

    def _update_simple(self) -> None:
        unusual = self.key_extractor.needs_graph or self._has_had_tombstones
        self.simple = not (unusual or self.controls or self._halted)

    def controls_changed(self) -> None:
        self._update_simple()
        self._unpause()
        if self.controls.skipped:
            self._hasten_skips()
        self.wake()

    def _unpause(self) -> None:
        self.lanes.ready.extend(self.paused)
        self.paused.clear()

    def _hasten_skips(self) -> None:
        controls = self.controls
        for topic, partition, offset in controls.skipped:
            reader = self.readers.get(TP(topic, partition))
            job = reader.tracker.pending.get(offset) if reader else None
            if job is None:
                continue
            if job.failure is not None:
                self.lanes.ready.extend(self.failures.recall(controls.skips))
            if self.causality is not None:
                self.causality.stop_waiting(job)
            for actor in self.running():
                if job in actor.jobs:
                    actor.interrupt(None)

    def _tick(self) -> None:
        timeout = self.options.timeout
        interval = min(_TICK_SECONDS, timeout / 4) if timeout else _TICK_SECONDS
        tick = self.faults.guarded(f"the timer of {self.name}", self._tick)
        self._ticker = self._loop.call_later(interval, tick)
        now = time.monotonic()
        for actor in self.running():
            if actor.calls:
                actor.note_waiters()
            if actor.output_waits or actor.filling:
                actor.started = now
            elif timeout and now - actor.started >= timeout and not actor.interrupted:
                actor.interrupt(RecordTimeout(f"still running after timeout={timeout:g} seconds"))
        if self.lingering.conclude_ended():
            self._hasten_skips()
        if self.causality is not None and self.open:
            self.causality.expire(now)
        self.wake()  # the copy that was last woken may have been cancelled
        self.failures.log.flush(now)
        self._update_monitor()

    def _update_monitor(self) -> None:
        running = sum(len(actor.jobs) for actor in self.running())
        self.observers.update(self.started, running, self.last_runtime)
