"""What the parts of one installed app share."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any

from faust_ext.common.faults import Fault
from faust_ext.core.offsets.checkpoint import reader_id
from faust_ext.core.scheduling.controls import Controls
from faust_ext.core.scheduling.spill import SpillStore
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.lease import Lease
from faust_ext.worker.waits import Waits

if TYPE_CHECKING:
    from faust.types import TP

    from faust_ext.adapters.faust.compacted import CompactedLog
    from faust_ext.engine.stage import Stage


class Runtime:
    def __init__(
        self,
        app: Any,
        *,
        fail: Callable[[Fault], None],
        is_fatal: Callable[[BaseException], bool],
    ) -> None:
        self.app = app
        #: Makes the worker surrender. Any thread may call it, any number of times.
        self.fail = fail
        self.is_fatal = is_fatal
        self.sinks = SinkHost(lambda cause, error: fail(Fault(cause, error)))
        self.controls = Controls()
        self.lease = Lease()
        #: The running parts of every ``@ext.agent``.
        self.stages: list[Stage] = []
        #: Topics that must be read to their end before any record starts.
        self.logs: list[CompactedLog] = []
        #: Also awaited before any record starts, at each assignment.
        self.gates: list[Callable[[], Awaitable[None]]] = []
        self.waits = Waits()
        #: The internal topics through which ``@ext.agent``s forward their records.
        self.repartition_topics: set[str] = set()
        #: Standing reasons for degraded health, by their source. Never a key or value.
        self.notices: dict[str, str] = {}
        #: Why writes to Kafka are held up. While there are any, a waiting body is no stall.
        self.output_troubles: list[str] = []
        #: Set for good when a stop or surrender begins.
        self.ending = False

    @cached_property
    def spill(self) -> SpillStore:
        conf = self.app.conf
        return SpillStore(conf.appdir.absolute(), conf.ext_max_spill_bytes, time.monotonic)

    def reread(self, tp: TP, stage: str) -> None:
        """Have a stage take a partition up afresh from what it has done, as after a restart."""
        self.app.consumer.assignments.partitions[tp].reread(reader_id(stage))

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that the worker cannot do without."""

        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) is not None:
                self.fail(Fault(f"{name} died", error))

        task = asyncio.get_running_loop().create_task(work, name=f"faust_ext: {name}")
        task.add_done_callback(check)
        return task

    def guarded(self, name: str, callback: Callable[[], None]) -> Callable[[], None]:
        """A timer's callback whose error ends the worker instead of going to the loop's log."""

        def run() -> None:
            try:
                callback()
            except Exception as error:
                self.fail(Fault(f"{name} failed", error))

        return run
