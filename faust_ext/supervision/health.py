"""Whether the worker is alive, ready and well, and if not, why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from faust.types import AppT

from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.engine.engine import Engine
from faust_ext.settings import Settings
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.agent_health import agent_troubles
from faust_ext.supervision.partition_health import PartitionCheck
from faust_ext.supervision.stall import Busy
from faust_ext.worker.state import Worker, WorkerState
from faust_ext.worker.waits import Notices, Waits


@dataclass(frozen=True)
class Health:
    """The reasons name agents, partitions and offsets, never a record's key or value."""

    live: bool
    ready: bool
    status: Literal["ok", "degraded", "failed"]
    reasons: tuple[str, ...] = ()


_NOT_READY = {
    WorkerState.JOINING: "joining the group",
    WorkerState.RECOVERING: "recovering state",
    WorkerState.OPENED: "recovering state",
}


def why_not_ready(app: AppT, worker: Worker, consumer: Consumer | None) -> str | None:
    """For an app that has started. Any thread may call it."""
    if worker.ending:
        return "the app is stopping"
    if app.client_only or app.producer_only:
        return None
    if consumer is None:
        return "connecting to the broker"
    return _NOT_READY.get(worker.state)


class HealthCheck:
    """Gathers the reasons for degraded health from every part of the worker."""

    def __init__(
        self,
        settings: Settings,
        worker: Worker,
        engine: Engine,
        sinks: SinkHost,
        waits: Waits,
        notices: Notices,
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._engine = engine
        self._sinks = sinks
        self._waits = waits
        self._notices = notices
        self._partitions = PartitionCheck(engine, sinks)

    def reasons(self, consumer: Consumer | None, busy: Sequence[Busy]) -> Iterator[str]:
        """Call it on the event loop's thread."""
        yield from self._notices.values()
        for sink in self._sinks.sinks:
            if trouble := sink.trouble():
                yield trouble
        if trouble := self._engine.spill.trouble:
            yield f"fetching may pause: {trouble}"
        slow = min(self._settings.ext_slow_record_timeout, self._settings.ext_stall_timeout)
        yield from self._waits.held_writes
        yield from self._waits.overdue(slow)
        yield from agent_troubles(self._engine.stages, busy, slow)
        if consumer is not None:
            if not self._worker.ending and (trouble := consumer.idleness.trouble(slow)):
                yield trouble
            yield from self._partitions.reasons(consumer, slow)
