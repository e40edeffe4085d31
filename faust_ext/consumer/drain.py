"""Winds work on some partitions down for a rebalance, stop or surrender, and commits it."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.committer import Committer
from faust_ext.consumer.executor_calls import ExecutorCalls
from faust_ext.consumer.ports import PlainAgents
from faust_ext.engine.actor import Actor
from faust_ext.engine.engine import Engine
from faust_ext.engine.stage import Stage
from faust_ext.settings import Settings
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker

log = logging.getLogger("faust_ext.transport.drain")

_POLL_SECONDS = 0.005
#: What cancelled records get to unwind, and output gets beyond the deadline.
_GRACE_SECONDS = 0.5
_COMMIT_ATTEMPTS = 3
_COMMIT_RETRY_SECONDS = 0.1


class _Scope(NamedTuple):
    """What one drain waits for."""

    tps: frozenset[TP]
    plain_agents: bool

    def covers(self, other: "_Scope") -> bool:
        return self.tps >= other.tps and self.plain_agents >= other.plain_agents


class Drain:
    """Brings partitions to the point where another worker may have them."""

    def __init__(
        self,
        *,
        settings: Settings,
        worker: Worker,
        faults: FaultHandler,
        lease: Lease,
        engine: Engine,
        sinks: SinkHost,
        assignments: AssignmentManager,
        committer: Committer,
        plain_agents: PlainAgents,
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._faults = faults
        self._lease = lease
        self._engine = engine
        self._sinks = sinks
        self._assignments = assignments
        self._committer = committer
        self._plain_agents = plain_agents
        #: The latest drain, what it is for and its deadline.
        self._task: asyncio.Task[None] | None = None
        self._scope = _Scope(frozenset(), plain_agents=False)
        self._deadline = 0.0
        self._executors = ExecutorCalls(settings, worker, faults, engine, sinks)
        #: Whether the last drain ended with nothing cancelled and everything committed.
        self.clean = True

    async def run(self, tps: Collection[TP], timeout: float) -> None:
        """Drain before a rejoin or a leave. It returns once the partitions may move."""
        deadline = time.monotonic() + self._executors.seconds_allowed(timeout)
        halted = await self.finish_and_commit(tps, timeout)
        await self._executors.outwait(halted, deadline)

    async def finish_and_commit(self, tps: Collection[TP], timeout: float) -> frozenset[TP]:
        """Give running records ``timeout`` seconds, and commit. Returns what was halted."""
        halted = self._assignments.halt(tps)
        # If other partitions run on, no plain agent has a record of these.
        await self._join_or_start(_Scope(halted, not self._assignments.flowing), timeout)
        return halted

    async def run_leaving(self, timeout: float) -> None:
        """Drain the partitions that the assignment has halted for a hand-over."""
        tps = self._assignments.leaving
        deadline = time.monotonic() + self._executors.seconds_allowed(timeout)
        await self._join_or_start(_Scope(tps, plain_agents=False), timeout)
        await self._executors.outwait(tps, deadline)

    async def run_plain_agents(self, timeout: float) -> None:
        """Faust cannot keep them going through a rebalance, whatever the other agents do."""
        if any(self._plain_agents.opener(tp) for tp in self._assignments.partitions):
            await self._join_or_start(_Scope(frozenset(), plain_agents=True), timeout)

    async def _join_or_start(self, scope: _Scope, timeout: float) -> None:
        """A second caller brings the deadline of the drain under way forward.

        It shares that drain if that covers its own, and otherwise starts its own next.
        """
        deadline = time.monotonic() + timeout
        # After giving up on executors, all that could be committed has been.
        while not self._executors.gave_up:
            if self._task is None or self._task.done():
                self._scope, self._deadline = scope, deadline
                self._task = self._faults.spawn("the drain", self._drain(scope))
            self._deadline = min(self._deadline, deadline)
            covered = self._scope.covers(scope)
            await asyncio.shield(self._task)
            if covered:
                return

    async def _drain(self, scope: _Scope) -> None:
        tps, plain_agents = scope.tps, self._plain_agents if scope.plain_agents else None
        # An in-memory channel has no partition to give up, so its stage is drained only at the end.
        stages = [stage for stage in self._engine.stages if stage.topics or self._worker.ending]
        channels = [stage for stage in self._engine.stages if not stage.topics]
        self._sinks.disable_linger(True)
        for stage in channels:
            stage.dispatcher.disable_linger(True)  # their items keep records from being done
        await self._end_running_records(tps, stages, plain_agents)
        await self._wait_for_output(tps, stages, plain_agents)
        await self._cut_off_channels(tps, channels)
        for stage in stages:
            stage.note_drained(tps)
        await self._commit()
        self._assignments.drained(tps)
        if self._assignments.flowing:
            self._sinks.disable_linger(False)

    async def _end_running_records(
        self, tps: frozenset[TP], stages: list[Stage], plain_agents: PlainAgents | None
    ) -> None:
        """Wait for them until the deadline, and cancel the rest."""

        def idle() -> bool:
            plain_busy = plain_agents is not None and plain_agents.busy
            return not (plain_busy or any(stage.is_busy(tps) for stage in stages))

        waits = self._settings.stream_wait_empty
        finished = await self._until(idle) if waits else idle()
        self.clean = finished or not waits
        if plain_agents is not None:
            plain_agents.stop_counting_acks()
        if not finished:
            if waits:
                log.warning("Cancelling records that outlasted the drain; they will run again")
            for stage in stages:
                stage.cancel_running(tps)
            if plain_agents is not None:
                plain_agents.cancel_busy()
            await self._let_unwind(idle)
        if plain_agents is not None:
            plain_agents.forget_records_in_hand()

    async def _wait_for_output(
        self, tps: frozenset[TP], stages: list[Stage], plain_agents: PlainAgents | None
    ) -> None:
        """Records that have run count as done only once sinks and Kafka have their output."""
        flushed = asyncio.ensure_future(self._sinks.flush())

        def settled() -> bool:
            if plain_agents is not None:
                plain_agents.settle()
                if plain_agents.unsettled:
                    return False
            return flushed.done() and not any(stage.is_unsettled(tps) for stage in stages)

        def a_sink_stopped() -> bool:
            return flushed.done() and flushed.exception() is not None

        def only_held_output() -> bool:
            """Without the lease, no record's output goes anywhere until the worker has rejoined."""
            return self._lease.lapsed and (flushed.done() or self._sinks.holds_back_all())

        await self._until(
            lambda: settled() or a_sink_stopped() or only_held_output(), grace=_GRACE_SECONDS
        )
        self.clean &= settled()
        if a_sink_stopped():
            # What it holds will never settle, so only Kafka's last acknowledgements are waited for.
            self.clean = False
            self._deadline = min(self._deadline, time.monotonic() + _GRACE_SECONDS)
            await self._until(settled)
        flushed.cancel()

    async def _cut_off_channels(self, tps: frozenset[TP], channels: list[Stage]) -> None:
        """Items that these partitions sent must not go on running beside the next owner's."""
        for stage in self._engine.stages:
            stage.dispatcher.ownership.note_cut_off(tps)
        for stage in channels:
            stage.dispatcher.disable_linger(False)

        def in_doubt() -> list[Actor]:
            actors = (actor for stage in channels for actor in stage.running())
            return [
                actor
                for actor in actors
                if any(actor.dispatcher.ownership.claim(job) != "ours" for job in actor.jobs)
            ]

        for actor in in_doubt():
            actor.interrupt(None)
        await self._let_unwind(lambda: not in_doubt())

    async def _let_unwind(self, ended: Callable[[], bool]) -> None:
        """Give bodies that have just been cancelled a moment to end, whatever the deadline."""
        unwound_by = time.monotonic() + _GRACE_SECONDS
        await self._until(lambda: ended() or time.monotonic() >= unwound_by, grace=_GRACE_SECONDS)

    async def _commit(self) -> None:
        committer = self._committer
        for _ in range(_COMMIT_ATTEMPTS):
            await committer.commit()
            # Kafka takes no commit for the moment between a join and its assignment.
            overdue = time.monotonic() > self._deadline and committer.failing
            if committer.up_to_date or overdue:
                break
            await asyncio.sleep(_COMMIT_RETRY_SECONDS)
        self.clean &= committer.up_to_date

    async def _until(self, condition: Callable[[], bool], grace: float = 0.0) -> bool:
        """Whether it came true by the deadline, or within ``grace`` seconds if that is later."""
        earliest_end = time.monotonic() + grace
        while not condition():
            if time.monotonic() >= max(self._deadline, earliest_end):
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return True

    @property
    def executors_busy(self) -> bool:
        """Whether an unfinished record has a call in an executor. Any thread may ask."""
        return self._executors.any_running(self._assignments.assigned)
