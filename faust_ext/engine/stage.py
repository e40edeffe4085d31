"""One source's readers, the actors that run a body on their records, and what drains ask of them.

An agent is one stage, and one more for each ``group_by`` and ``through``. A record goes from a
``PartitionReader`` into the ``Dispatcher``'s lanes, and from there to an ``Actor``.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from faust_ext.core.offsets.progress import Progress
from faust_ext.core.scheduling.controls import Controls
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.actor import Actor
from faust_ext.engine.body_runner import Body, BodyRunner, Emit
from faust_ext.engine.calls import owns_running_call
from faust_ext.engine.crash_watch import CrashWatch
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.error_hooks import ErrorHooks
from faust_ext.engine.exactly_once.actor import StagingActor
from faust_ext.engine.exactly_once.dead_letters import StagedDeadLetters
from faust_ext.engine.exactly_once.referee import Referee
from faust_ext.engine.failure_policy import FailurePolicy
from faust_ext.engine.lingering import LingeringAttempt, LingeringAttempts
from faust_ext.engine.partition_reader import PartitionReader
from faust_ext.engine.ports import DeadLetterWriter, Host, Source
from faust_ext.engine.spill_file import SpillFile
from faust_ext.engine.spill_policy import SpillPolicy
from faust_ext.engine.ticker import Ticker
from faust_ext.options import AgentOptions
from faust_ext.settings import Settings
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker, WorkerState

_STOP_SECONDS = 1.0


class Stage:
    """Owns one source's readers, dispatcher and actors, for the consumer and health checks."""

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
        spill: SpillFile,
        crash_watch: CrashWatch,
        hooks: ErrorHooks,
        blame_host: Callable[[], None],
        channel_failures: Callable[[], Sequence[FailurePolicy]],
        referee: Referee | None,
    ) -> None:
        self._referee = referee
        self._channel_failures = channel_failures
        self._host = host
        self._spill = spill
        self._settings = settings
        self.worker = worker
        self.faults = faults
        self.controls = controls
        self.agent = agent
        #: Identifies its progress in checkpoints.
        self.name = name
        self.source = source
        self.options = options
        self._observers = host.observers(name)
        dead_letters: DeadLetterWriter = host
        if referee is not None:
            dead_letters = StagedDeadLetters(referee, host, faults, lambda: dispatcher)
        dispatcher: Dispatcher = Dispatcher(
            agent,
            options,
            reads_kafka=bool(source.topics),
            settings=settings,
            worker=worker,
            faults=faults,
            lease=lease,
            controls=controls,
            spill=spill,
            crash_watch=crash_watch,
            in_hand=self._jobs_in_hand,
            dead_letters=dead_letters,
            reread=lambda tp: host.reread(tp, name),
            hooks=hooks,
            observers=self._observers,
            blame_host=blame_host,
        )
        self.dispatcher = dispatcher
        # The dispatcher's, which status and health read.
        self.lanes = dispatcher.lanes
        self.paused = dispatcher.admission.paused
        self.failures = dispatcher.failures
        self.flow = dispatcher.flow
        self.setbacks = dispatcher.setbacks
        self.causality = dispatcher.causality
        self.counters = dispatcher.counters
        self.shelf = dispatcher.shelf
        self.quarantine = dispatcher.quarantine

        self.readers: dict[TP, PartitionReader] = {}
        self.actors: list[Actor] = []
        self.lingering = LingeringAttempts(options.concurrency)
        self.spill_policy = SpillPolicy(
            dispatcher, self.readers.values(), self._lane_ends_in_hand, settings
        )
        tick = faults.guarded(f"the timer of {name}", self._tick)
        self._ticker = Ticker(tick, settings, options.timeout)
        self._unwatch_executors: Callable[[], None] | None = None

    @property
    def topics(self) -> Sequence[str]:
        """Empty for an in-memory channel."""
        return self.source.topics

    @property
    def may_start(self) -> bool:
        return self.dispatcher.may_start

    def read_repartitioned(self, source: Source) -> None:
        """Read the topic that the agent's last ``group_by`` or ``through`` writes to instead."""
        self.source = source
        if self.causality is not None:
            self.causality.expect_repartitioned_records()

    def start(self, body: Body, emit: Emit | None = None) -> None:
        self._unwatch_executors = self._host.watch_executors()
        self.controls_changed()
        runner = BodyRunner(body, emit, self.worker, self.faults)
        make_actor = Actor if self._referee is None else partial(StagingActor, self._referee)
        self.actors = [
            make_actor(
                self.name,
                index,
                runner.run,
                dispatcher=self.dispatcher,
                lingering=self.lingering,
                observers=self._observers,
                current_event=self._host.current_event,
                faults=self.faults,
            )
            for index in range(self.options.concurrency)
        ]
        self._tick()

    async def stop(self) -> None:
        self.dispatcher.stop()
        self._ticker.cancel()
        if self._unwatch_executors is not None:
            self._unwatch_executors()
            self._unwatch_executors = None
        tasks = [actor.task for actor in self.actors]
        if tasks:
            await asyncio.wait(tasks, timeout=_STOP_SECONDS)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=_STOP_SECONDS)
        self._update_observers(self.running())

    def open_reader(self, tp: TP, first_reader: bool, start: Progress) -> PartitionReader:
        if start.surrendered and self._settings.ext_max_checkpoint_chars:
            for failures in (self.failures, *self._channel_failures()):
                failures.inherit_surrender()
        self.readers[tp] = PartitionReader(
            self,
            tp,
            start,
            decoder=self.source.decoder(tp),
            key_extractor=self.dispatcher.key_extractor,
            causality=self.causality,
            observers=self._observers if first_reader else None,
            sized=self.dispatcher.reads_kafka,
            max_buffered=self._settings.ext_max_buffered_records,
            surrendered=self._has_surrendered,
            exactly_once=self._referee is not None,
        )
        if self.topics and self._settings.ext_max_checkpoint_chars:
            self.quarantine.open(self.readers[tp], start.crashes)
        return self.readers[tp]

    def _has_surrendered(self) -> bool:
        """An agent on an in-memory channel has no checkpoint, so the others' speak for it."""
        others = (each.fails_after_surrender for each in self._channel_failures())
        # A sink's rejections park records first, and a stop meanwhile must not renew the limit.
        return self.failures.has_surrendered() or self.dispatcher.trails.rejects_all or any(others)

    def jobs_arrived(self, reader: PartitionReader, jobs: Sequence[Job]) -> None:
        self._end_rest()
        if reader.tombstones is not None and reader.tombstones.in_force:
            self.dispatcher.tombstone_arrived()
        self.dispatcher.guard.jobs_arrived(reader)
        if self.shelf:
            jobs = self.shelf.divert(reader.partition, jobs)
        self.lanes.add(reader.partition, jobs)
        if self.causality is not None and self.controls.skipped:
            self._hasten_skips()
        self.dispatcher.scheduler.jobs_arrived(reader.partition, jobs)
        self.dispatcher.wake()

    def reader_closed(self, reader: PartitionReader) -> None:
        if self.readers.get(reader.tp) is reader:
            del self.readers[reader.tp]
        if self._referee is not None:
            self._referee.staging.origin_closed(reader)
        self.dispatcher.origin_closed(reader)

    def shelved_timestamp(self, reader: PartitionReader, offset: int) -> int | None:
        stamp = self.shelf.timestamp_at(reader, offset)
        if stamp is None:  # with keys= or causal=, the job stays in memory
            found = (j for j in self.failures.backoffs if j.record.offset == offset)
            return next((job.record.timestamp for job in found if job.origin is reader), None)
        return stamp

    def note_drained(self, tps: Collection[TP]) -> None:
        """Their last commit is to say that no record was left running."""
        self.dispatcher.guard.note_drained(tps, drained=True)
        if self.worker.state is WorkerState.STOPPING:
            self.quarantine.give_another_chance()

    def resume(self, leaving: Collection[TP] = ()) -> None:
        """Let the records of every partition start, but for those that are leaving."""
        self._update_share()
        self.dispatcher.resume(leaving)

    def _update_share(self) -> None:
        if self.flow.shares_a_limit:
            self.flow.set_share(self._host.share_of(self.topics))

    def stop_starting(self) -> None:
        """Start no record at all until ``resume``. Any thread may call it."""
        self.dispatcher.stop_starting()

    def halt(self, tps: Collection[TP]) -> None:
        """Start no record of these partitions until ``resume``."""
        self.dispatcher.halt(tp for tp in tps if tp.topic in self.topics)

    def make_room(self, now: float, shared_topics: Collection[str]) -> None:
        """Spill what cannot run. ``shared_topics`` are those that another agent reads too."""
        alone = not any(topic in shared_topics for topic in self.topics)
        # With one lane for each partition, reading further would find nothing else to run.
        if self.topics and not (self.options.ordering == "partition" and alone):
            self.spill_policy.make_room(now, shared=not alone)

    def fetching_stopped(self, full: Collection[TP]) -> None:
        """Run a part-filled batch of these partitions, unless work under way will make room."""
        scheduler = self.dispatcher.scheduler
        if not scheduler.batch_lock.locked() or self.lingering:
            return
        if self.causality is None and self.is_unsettled(self.readers):
            return
        if not all(actor.filling for actor in self.running()):
            return
        stopped = {reader for tp, reader in self.readers.items() if tp in full}
        if full and not self.topics:  # a channel's items keep their senders in the buffer
            stopped = set(self.readers.values())
        for actor in self.running():
            if actor.batch and any(job.origin in stopped for job in actor.jobs):
                actor.batch.mark_out_of_room()
                scheduler.wake_all()

    def count_parked(self) -> int:
        return len(self.failures.parked) + self.shelf.count("parked")

    def count_retrying(self) -> int:
        return len(self.failures.failing) - len(self.failures.parked) + self.shelf.count("retrying")

    def running(self) -> list[Actor]:
        return [actor for actor in self.actors if actor.completion is not None]

    def count_running(self) -> int:
        """Records, of which an actor may have a batch."""
        return _count_jobs(self.running())

    def _jobs_in_hand(self) -> dict[Job, float]:
        """And when each attempt began."""
        running = {job: actor.started for actor in self.running() for job in actor.jobs}
        return running | {job: each.since for each in self.lingering for job in each.jobs}

    def _lane_ends_in_hand(self, since: float) -> list[Job]:
        """Leaves out attempts that wait for room in a sink, if that wait began after ``since``."""
        actors = (a for a in self.running() if not (a.output_waits and a.found_full_at > since))
        running = [job for actor in actors for job in actor.lane_ends()]
        return running + [job for attempt in self.lingering for job in attempt.lane_ends]

    def _is_drained_with(self, tps: Collection[TP], jobs: Sequence[Job]) -> bool:
        """Whether a drain of these partitions must see these jobs end.

        That includes what is left of a partition that has gone, and an in-memory channel's items.
        """
        return not self.topics or any(job.origin.closed or job.origin.tp in tps for job in jobs)

    def is_busy(self, tps: Collection[TP]) -> bool:
        """Whether a record of these partitions is still running, in the body or an executor."""
        reads_channel = self.dispatcher.open and not self.topics and not self.flow.stopped
        if reads_channel and (self.lanes.ready or not self.source.empty()):
            return True  # nothing else will ever run an in-memory channel's items
        holders: list[Actor | LingeringAttempt] = [*self.running(), *self.lingering]
        return any(self._is_drained_with(tps, holder.jobs) for holder in holders)

    def in_executor(self, tps: Collection[TP]) -> Job | None:
        """An unfinished record with a call of its own in an executor. Any thread may ask."""
        holders: list[LingeringAttempt | Actor] = [*self.lingering.snapshot(), *self.actors]
        for holder in holders:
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

    def controls_changed(self) -> None:
        self.dispatcher.controls_changed()
        if self.controls.skipped:
            self._hasten_skips()
        if self.controls.retried:
            self.lanes.requeue(self.failures.recall(self.quarantine.has_case))
        self.dispatcher.wake()

    def _hasten_skips(self) -> None:
        """A skip takes effect in ``admit``, so end whatever keeps its record from getting there."""
        controls = self.controls
        for topic, partition, offset in controls.skipped:
            reader = self.readers.get(TP(topic, partition))
            if reader is None or not reader.tracker.is_unfinished(offset):
                continue
            if (job := reader.tracker.pending.get(offset)) is None:
                self.shelf.wake_record(reader, offset)
                self.lanes.requeue(self.failures.recall(controls.skips))
                continue
            if job.failure is not None or job in self.setbacks.jobs:
                self.lanes.requeue(self.failures.recall(controls.skips))
            if self.causality is not None:
                self.causality.stop_waiting(job)
            self.dispatcher.trails.skip(job)
            for actor in self.running():
                if job in actor.jobs:
                    actor.interrupt(None)

    def _end_rest(self) -> None:
        now = self._ticker.busy_at = time.monotonic()
        if self._ticker.resting and not self.dispatcher.stopping:
            self._ticker.schedule(now)
            self._update_observers(())  # the app may have added a sensor since the last tick

    def _has_records(self) -> bool:
        # A job that is in none of the lanes' counts is on disk, or its values are in a sink.
        elsewhere = self._spill.rows or self.shelf or self.dispatcher.trails.by_lane
        return bool(self.lanes.size or elsewhere)

    def _tick(self) -> None:
        now, timeout = time.monotonic(), self.options.timeout
        if self._has_records() or self.dispatcher.guard.in_force:
            self._ticker.busy_at = now
        self._ticker.schedule(now)
        running, due = self.running(), now - (timeout or math.inf)
        for actor in running:
            # There may be thousands, and most need nothing.
            if actor.started <= due or actor.calls or actor.output_waits or actor.batch:
                actor.tick(now, timeout)
        if self.lingering.conclude_ended():
            self._hasten_skips()
        if self.causality is not None and self.setbacks.waits_for_dependency:
            self.causality.restart_timeouts(now)
        elif self.causality is not None and self.dispatcher.open:
            self.causality.expire(now)
        if self.dispatcher.open:
            self._update_share()
        if self._referee is not None:
            self._referee.tick()
        self.dispatcher.tick(now)
        self.spill_policy.wake_shelved(now)
        self.failures.notice_successes()
        self.dispatcher.wake()  # the actor that was last woken may have been cancelled
        self.failures.log.flush(now)
        self._update_observers(running)

    def _update_observers(self, running: Sequence[Actor]) -> None:
        counters = self.counters
        counters.tally()
        self._observers.update(counters.started, _count_jobs(running), counters.last_runtime)


def _count_jobs(running: Sequence[Actor]) -> int:
    return len(running) + sum([len(actor.batch.jobs) - 1 for actor in running if actor.batch])
