"""Keeps drained partitions until their cancelled records' calls in executors have ended."""

import asyncio
import logging
import time
from dataclasses import replace

from faust_ext.common.faults import Fault
from faust_ext.common.stacks import thread_stacks
from faust_ext.engine.engine import Engine
from faust_ext.engine.failure_policy import fault_at
from faust_ext.settings import Settings
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.state import Worker

log = logging.getLogger("faust_ext.transport.drain")

_POLL_SECONDS = 0.05
#: The part of ``ext_surrender_timeout`` that a stop waits for executors. At one half, the
#: watchdog would surrender without saying why.
_STOP_SHARE = 1 / 3


class ExecutorCalls:
    """The calls that one worker's records and sinks have in threads and processes."""

    def __init__(
        self,
        settings: Settings,
        worker: Worker,
        faults: FaultHandler,
        engine: Engine,
        sinks: SinkHost,
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._faults = faults
        self._engine = engine
        self._sinks = sinks
        #: A call has outlasted its deadline, and the worker surrenders.
        self.gave_up = False

    def seconds_allowed(self, drain_timeout: float) -> float:
        """How long the partitions may be kept, from the start of their drain."""
        settings = self._settings
        if self._worker.ending:
            return drain_timeout + settings.ext_surrender_timeout * _STOP_SHARE
        # The group began to count up to a heartbeat ago, and a surrender must still fit in.
        limit = settings.broker_rebalance_timeout
        spare = settings.broker_heartbeat_interval + settings.ext_surrender_timeout
        return max(limit / 2, limit - spare)

    def any_running(self, tps: frozenset[TP]) -> bool:
        """Whether an unfinished record has a call in an executor. Any thread may ask."""
        writing = any(sink.has_call_in_executor() for sink in list(self._sinks.sinks))
        return writing or self._call_in_executor(tps) is not None

    def _call_in_executor(self, tps: frozenset[TP]) -> Fault | None:
        """Where such a record is, as a fault with no cause yet."""
        for stage in list(self._engine.stages):
            if stage.topics and (job := stage.in_executor(tps)) is not None:
                return fault_at(job, stage.agent)
        return None

    def _late_writer(self, tps: frozenset[TP]) -> Fault | None:
        """A call whose write could land after the next owner's, as the fault that it would be."""
        if writing := [sink.name for sink in self._sinks.sinks if sink.end_stale_calls()]:
            return Fault(
                f"a call of the sink {writing[0]!r} has outlasted a rebalance or stop. Give its "
                "write a time-out of its own"
            )
        cause = (
            "a thread or process that a record started in an executor has outlasted a "
            "rebalance or stop. Give the blocking call a time-out of its own"
        )
        where = self._call_in_executor(tps)
        return None if where is None else replace(where, cause=cause)

    async def outwait(self, tps: frozenset[TP], deadline: float) -> None:
        """A thread cannot be cancelled, and its write could land after the next owner's."""
        if self._late_writer(tps) is None:
            return
        log.warning("Keeping the partitions until cancelled records' calls in executors have ended")
        while (fault := self._late_writer(tps)) is not None:
            overdue = time.monotonic() - deadline
            if overdue >= 0 and not self.gave_up:
                self.gave_up = True
                self._faults.fail(replace(fault, stacks=thread_stacks()))
            elif overdue >= self._settings.ext_surrender_timeout:
                return  # an embedded app, whose surrender does not end the process
            await asyncio.sleep(_POLL_SECONDS)
