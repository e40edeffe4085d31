"""Gathers the reasons for degraded health."""

from collections.abc import Iterator, Sequence

from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.engine.engine import Engine
from faust_ext.settings import Settings
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.agent_health import agent_reasons
from faust_ext.supervision.partition_health import PartitionCheck
from faust_ext.supervision.stall import Busy
from faust_ext.worker.state import Worker
from faust_ext.worker.waits import Notices, Waits


class HealthCheck:
    """Asks the sinks, waits, agents and partitions of a worker what is wrong with them."""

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
        self._partitions = PartitionCheck(settings, worker, engine, sinks)

    def reasons(self, consumer: Consumer | None, busy: Sequence[Busy]) -> Iterator[str]:
        """Call it on the event loop's thread."""
        yield from self._notices.values()
        for sink in self._sinks.sinks:
            if reason := sink.trouble():
                yield reason
        if reason := self._engine.spill.trouble:
            yield f"fetching may pause: {reason}"
        slow = min(self._settings.ext_slow_record_timeout, self._settings.ext_stall_timeout)
        yield from self._waits.held_writes
        yield from self._waits.overdue(slow)
        yield from agent_reasons(self._engine.stages, busy, slow)
        if consumer is not None:
            if not self._worker.ending and (reason := consumer.idleness.trouble(slow)):
                yield reason
            yield from self._partitions.reasons(consumer, slow)
