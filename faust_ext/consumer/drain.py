"""Winds work down for a rebalance, stop or surrender, and commits what is done."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace

from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.plain_agents.crashes import cancel_busy_agents
from faust_ext.common.faults import Fault
from faust_ext.common.stacks import thread_stacks
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.committer import Committer
from faust_ext.runtime import Runtime

log = logging.getLogger("faust_ext.transport.drain")

_POLL_SECONDS = 0.005
#: What cancelled records get to unwind, and output gets beyond the deadline.
_GRACE_SECONDS = 0.5
_COMMIT_ATTEMPTS = 3
_EXECUTOR_POLL_SECONDS = 0.05
#: The part of ``ext_surrender_timeout`` that a stop waits for executors. At one half, the
#: watchdog would surrender without saying why.
_STOP_SHARE = 1 / 3


class Drain:
    def __init__(
        self,
        runtime: Runtime,
        assignments: AssignmentManager,
        ack_tracker: AckTracker,
        committer: Committer,
    ) -> None:
        self._runtime = runtime
        self._assignments = assignments
        self._ack_tracker = ack_tracker
        self._committer = committer
        self._task: asyncio.Task[None] | None = None
        self._deadline = 0.0
        self._gave_up_on_executors = False
        #: Whether the last drain ended with nothing cancelled and everything committed.
        self.clean = True

    async def run(self, timeout: float) -> None:
        """Drain before a rejoin or a leave. It returns once the partitions may move."""
        conf = self._runtime.app.conf
        if self._runtime.ending:
            patience = timeout + conf.ext_surrender_timeout * _STOP_SHARE
        else:
            # The group began to count up to a heartbeat ago, and a surrender must still fit in.
            limit = conf.broker_rebalance_timeout
            spare = conf.broker_heartbeat_interval + conf.ext_surrender_timeout
            patience = max(limit / 2, limit - spare)
        deadline = time.monotonic() + patience
        await self.finish_and_commit(timeout)
        await self._outwait_executors(deadline)

    async def finish_and_commit(self, timeout: float) -> None:
        """A second caller joins the drain under way, and may bring its deadline forward."""
        if self._gave_up_on_executors:
            return  # all that could be committed has been
        deadline = time.monotonic() + timeout
        if self._task is None or self._task.done():
            self._assignments.halt()
            self._deadline = deadline
            self._task = self._runtime.spawn("the drain", self._run())
        self._deadline = min(self._deadline, deadline)
        await asyncio.shield(self._task)

    @property
    def executors_busy(self) -> bool:
        """Whether an unfinished record has a call in an executor. Any thread may ask."""
        return self._call_in_executor() is not None

    def _call_in_executor(self) -> Fault | None:
        for stage in list(self._runtime.stages):
            if stage.topics and (job := stage.in_executor) is not None:
                place = job.origin.topic, job.origin.partition, job.record.offset
                return Fault("", None, stage.agent, *place)
        return None

    async def _outwait_executors(self, deadline: float) -> None:
        """A thread cannot be cancelled, and its write could land after the next owner's."""
        runtime = self._runtime
        if not self.executors_busy:
            return
        log.warning("Keeping the partitions until cancelled records' calls in executors have ended")
        while (where := self._call_in_executor()) is not None:
            overdue = time.monotonic() - deadline
            if overdue >= 0 and not self._gave_up_on_executors:
                self._gave_up_on_executors = True
                cause = (
                    "a thread or process that a record started in an executor has outlasted a "
                    "rebalance or stop. Give the blocking call a time-out of its own"
                )
                runtime.fail(replace(where, cause=cause, stacks=thread_stacks()))
            elif overdue >= runtime.app.conf.ext_surrender_timeout:
                return  # an embedded app, whose surrender does not end the process
            await asyncio.sleep(_EXECUTOR_POLL_SECONDS)

    async def _run(self) -> None:
        runtime, ack_tracker = self._runtime, self._ack_tracker
        stages = [stage for stage in runtime.stages if stage.topics or runtime.ending]
        runtime.sinks.disable_linger(True)

        def idle() -> bool:
            # A surrendering worker does not count acks, so plain agents are not worth waiting for.
            plain_idle = ack_tracker.ignore_acks or ack_tracker.abandoned or not ack_tracker.in_hand
            return plain_idle and not any(stage.busy for stage in stages)

        patient = runtime.app.conf.stream_wait_empty
        finished = await self._until(idle) if patient else idle()
        self.clean = finished or not patient
        ack_tracker.stop_counting_acks()
        if not finished:
            if patient:
                log.warning("Cancelling records that outlasted the drain; they will run again")
            for stage in stages:
                stage.cancel_running()
            cancel_busy_agents(ack_tracker)
            unwound_by = time.monotonic() + _GRACE_SECONDS
            await self._until(
                lambda: idle() or time.monotonic() >= unwound_by, grace=_GRACE_SECONDS
            )
        ack_tracker.in_hand.clear()

        flushed = asyncio.ensure_future(runtime.sinks.flush())

        def settled() -> bool:
            ack_tracker.settle()
            return flushed.done() and not (
                ack_tracker.unsettled or any(s.unsettled for s in stages)
            )

        def a_sink_stopped() -> bool:
            return flushed.done() and flushed.exception() is not None

        def only_held_output() -> bool:
            """Nothing more goes to Kafka until the worker has rejoined."""
            return flushed.done() and runtime.lease.lapsed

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
        await self._commit()

    async def _commit(self) -> None:
        committer = self._committer
        for _ in range(_COMMIT_ATTEMPTS):
            await committer.commit()
            if committer.up_to_date or time.monotonic() > self._deadline:
                break
            await asyncio.sleep(0.1)
        self.clean &= committer.up_to_date
        committer.membership = None

    async def _until(self, condition: Callable[[], bool], grace: float = 0.0) -> bool:
        earliest_end = time.monotonic() + grace
        while not condition():
            if time.monotonic() >= max(self._deadline, earliest_end):
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return True
