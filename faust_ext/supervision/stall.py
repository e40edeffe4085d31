"""Tells a worker that is stuck or broken from one that is idle or has a few bad keys."""

import asyncio
import time
from collections.abc import Container
from dataclasses import dataclass, replace

from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.plain_agents.crashes import fault_of
from faust_ext.adapters.faust.plain_agents.runs import PlainRun
from faust_ext.common.faults import Fault
from faust_ext.common.stacks import task_stacks, thread_stacks
from faust_ext.engine.calls import owns_running_call
from faust_ext.engine.engine import Engine
from faust_ext.engine.failure_policy import fault_at
from faust_ext.engine.lingering import LingeringAttempt
from faust_ext.engine.stage import Stage
from faust_ext.settings import Settings
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.waits import Waits

#: A plain agent is looked at closely only once it has taken no record for this long.
_QUIET_SECONDS = 0.5


@dataclass(frozen=True)
class Busy:
    """The longest-running work of one agent."""

    seconds: float
    #: Agent and record. The cause is not filled in.
    where: Fault
    #: Its agent's own ``timeout=`` will deal with it.
    timed: bool = False


class StallCheck:
    """Finds the fault, if any, in a worker where nothing succeeds for ``ext_stall_timeout``.

    That is a stall if an agent has been stuck all that time, or if ``ext_stall_keys`` keys have
    begun to fail, which points at the host and not at the records. Time spent waiting for a sink
    or for Kafka does not count. It runs on the event loop's thread, a few times a second.
    """

    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        sinks: SinkHost,
        waits: Waits,
        ack_tracker: AckTracker,
    ) -> None:
        self._settings = settings
        self._engine = engine
        self._sinks = sinks
        self._waits = waits
        self._ack_tracker = ack_tracker
        self._awake = 0.0
        self._successes = 0
        #: How often a plain agent was seen to move on to another record. That counts as success,
        #: since a record is acked only once every agent on its topic is done with it.
        self._plain_steps = 0
        #: When each run last moved or had nothing to do, and its ``taken`` at that time.
        self._plain_clocks: dict[PlainRun, tuple[float, int]] = {}
        #: Each stage's successes and freshly failing keys at the last check.
        self._seen: dict[Stage, tuple[int, int]] = {}
        #: How many of those keys were failing before the last success anywhere in the worker.
        self._failing_before: dict[Stage, int] = {}
        #: For a stage with records that no actor asks for: its attempts so far, and since when.
        self._unasked: dict[Stage, tuple[int, float]] = {}
        #: When each lingering attempt was first seen, by the awake clock.
        self._lingering: dict[LingeringAttempt, float] = {}
        #: Seconds since the last success for which work has been running, or many keys failing.
        self._running_for = self._failing_for = 0.0
        #: What the last check found, which health reports once it is slow.
        self.busy: list[Busy] = []

    def check(self, awake: float, *, flowing: bool) -> Fault | None:
        """``awake`` is a clock that stands still while the process is suspended."""
        settings = self._settings
        elapsed, self._awake = awake - self._awake, awake
        now = time.monotonic()
        self.busy = [*self._busy_stages(now), *self._busy_plain_agents(now, flowing)]
        failing = self._count_failing()
        if fault := self._endless_call(awake) or self._endless_write():
            return fault
        untimed = [busy for busy in self.busy if not busy.timed]
        if any(map(_may_keep_askers_waiting, self._engine.stages)):
            untimed = []
        sink_waits = any(sink.full or sink.trouble() for sink in self._sinks.sinks)
        if not flowing or sink_waits or self._waits.held_writes or self._waits.any_shared:
            return None
        self._running_for = self._running_for + elapsed if untimed else 0.0
        self._failing_for = (
            self._failing_for + elapsed if failing >= settings.ext_stall_keys else 0.0
        )

        limit = settings.ext_stall_timeout
        lead = f"nothing has succeeded for {limit:g} s (ext_stall_timeout)"
        longest = max(untimed, key=lambda busy: busy.seconds, default=None)
        if longest is not None and min(self._running_for, longest.seconds) >= limit:
            stacks = f"{task_stacks(self._busy_tasks())}\n{thread_stacks()}"
            return replace(longest.where, cause=f"{lead}, and an agent is stuck", stacks=stacks)
        if self._failing_for >= limit:
            return self._broken_host(f"{lead}, and {failing} keys have begun to fail")
        return None

    def _endless_call(self, awake: float) -> Fault | None:
        """A call that runs on in an executor after its attempt has ended.

        Other keys' successes do not excuse it, since only the process's end frees its key.
        """
        limit = self._settings.ext_stall_timeout
        before, self._lingering = self._lingering, {}
        for stage in self._engine.stages:
            for attempt in stage.lingering:
                self._lingering[attempt] = since = before.get(attempt, awake)
                if awake - since >= limit and owns_running_call(attempt.calls):
                    cause = (
                        f"an agent is stuck: a thread or process has run on in an executor for "
                        f"{limit:g} s (ext_stall_timeout) after its attempt ended"
                    )
                    where = fault_at(attempt.jobs[0], stage.agent)
                    return replace(where, cause=cause, stacks=thread_stacks())
        return None

    def _endless_write(self) -> Fault | None:
        """A sink's call that cannot be cancelled, and that all its later values wait behind."""
        limit = self._settings.ext_stall_timeout
        for sink in self._sinks.sinks:
            if sink.overdue_seconds() >= limit:
                cause = (
                    f"the sink {sink.name!r} is stuck: a call of its write has run on for "
                    f"{limit:g} s (ext_stall_timeout) past call_timeout"
                )
                return Fault(cause, stacks=thread_stacks())
        return None

    def _count_failing(self) -> int:
        """How many keys began to fail after the last success. A success restarts both clocks."""
        stages, before, now = self._engine.stages, self._seen, time.monotonic()
        # A stage that starts no records has no chance of a success.
        self._seen = {
            stage: (
                stage.counters.body_successes,
                0
                if stage.flow.is_held(now) or stage.setbacks.starts.seconds(now)
                else stage.failures.fresh,
            )
            for stage in stages
        }
        # Forwarding across a group_by() says nothing of the body behind it.
        bodies = sum(stage.counters.body_successes for stage in stages if stage.name == stage.agent)
        successes = self._ack_tracker.acks + self._plain_steps + bodies
        if successes != self._successes:
            self._successes = successes
            self._running_for = self._failing_for = 0.0
            self._failing_before = {
                stage: fresh
                for stage, (count, fresh) in before.items()
                if count == stage.counters.body_successes
            }
        return sum(
            max(0, fresh - self._failing_before.get(stage, 0))
            for stage, (_, fresh) in self._seen.items()
        )

    def _busy_stages(self, now: float) -> list[Busy]:
        found = []
        before, self._unasked = self._unasked, {}
        for stage in self._engine.stages:
            working = (each for each in stage.running() if not (each.output_waits or each.filling))
            if (actor := min(working, key=lambda each: each.started, default=None)) is not None:
                # A body that ignores its time-out's cancellation is as stuck as any.
                timeout = stage.options.timeout
                timed = timeout is not None and now - actor.started < 2 * timeout
                found.append(Busy(now - actor.started, fault_at(actor.jobs[0], stage.agent), timed))
            elif _has_work_to_ask_for(stage):
                attempts = stage.counters.started + stage.failures.counts.total()
                then, since = before.get(stage, (attempts, now))
                since = since if then == attempts else now
                self._unasked[stage] = attempts, since
                found.append(Busy(now - since, Fault("", None, stage.agent)))
        return found

    def _busy_plain_agents(self, now: float, flowing: bool) -> list[Busy]:
        ack_tracker = self._ack_tracker
        before, self._plain_clocks = self._plain_clocks, {}
        quiet: dict[PlainRun, float] = {}
        for run in ack_tracker.runs.values():
            moved_at, taken_then = before.get(run, (run.began, 0))
            taken = run.taken
            if taken != taken_then or run.output_waits or not flowing:
                if taken > max(1, taken_then) and not (run.batching or run.task.done()):
                    self._plain_steps += 1
                moved_at = now
            elif now - moved_at >= _QUIET_SECONDS:
                quiet[run] = moved_at
            self._plain_clocks[run] = moved_at, taken
        if not quiet:
            return []
        holders = ack_tracker.holders()
        found: dict[str, Busy] = {}
        for run in sorted(quiet, key=quiet.__getitem__):
            if run.agent in found:
                continue
            if self._is_working(run, holders):
                found[run.agent] = Busy(now - quiet[run], fault_of(ack_tracker, run, "", None))
            else:
                self._plain_clocks[run] = now, run.taken
        return list(found.values())

    def _is_working(self, run: PlainRun, holders: Container[object]) -> bool:
        has_work = run.stream in holders or run.has_backlog or self._ack_tracker.doubts(run)
        return has_work and not run.asking

    def _busy_tasks(self) -> list[tuple[str, asyncio.Task[object]]]:
        actors = (actor for stage in self._engine.stages for actor in stage.running())
        return [
            *(
                (f"{actor.agent} at {actor.jobs[0].place}", actor.task)
                for actor in sorted(actors, key=lambda each: each.started)
            ),
            *((stage.agent, stage.actors[0].task) for stage in self._unasked),
            *((run.agent, run.task) for run in self._ack_tracker.runs.values() if not run.asking),
        ]

    def _broken_host(self, cause: str) -> Fault:
        """Put the failures down to this host, and name the latest in the worst-hit stage."""
        self._engine.blame_host()
        stage = max(self._seen, key=lambda each: self._seen[each][1])
        stacks = task_stacks(self._busy_tasks())
        if (job := next(reversed(stage.failures.failing), None)) is None:  # all are on disk
            return Fault(cause, None, stage.agent, stacks=stacks)
        error = RuntimeError(f"the latest key failed with {job.failure and job.failure.error}")
        return replace(fault_at(job, stage.agent), cause=cause, error=error, stacks=stacks)


def _may_keep_askers_waiting(stage: Stage) -> bool:
    """An agent on an in-memory channel cannot answer ``ask`` during its outage or pause."""
    if stage.topics or not stage.lanes.size:
        return False
    return stage.flow.is_held(time.monotonic()) or any(stage.setbacks.waiting.values())


def _has_work_to_ask_for(stage: Stage) -> bool:
    if stage.setbacks.starts.seconds(time.monotonic()) is not None:
        return False
    ready = stage.may_start and stage.dispatcher.count_startable() > 0
    return ready and not any(actor.output_waits for actor in stage.actors)
