"""The time by which a table's windows expire: set back while their records are unfinished."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from aiokafka.errors import KafkaError
from faust.exceptions import ConsumerNotStarted
from faust.types import TP

from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.partition import Reader
from faust_ext.engine.actor import Actor
from faust_ext.engine.engine import Engine
from faust_ext.engine.stage import Stage
from faust_ext.worker.scope import current_scope

_LOOKUP_SECONDS = 10.0


class _Consumer(Protocol):
    """What the clock needs of ``app.consumer``."""

    assignments: AssignmentManager

    async def earliest_offsets(self, *partitions: TP) -> Mapping[TP, int]: ...

    async def highwaters(self, *partitions: TP) -> Mapping[TP, int]: ...


class ExpiryClock:
    """The wall clock, set back to the oldest unfinished record of the agents that use a table.

    By the wall clock alone, a window would close while a record that belongs in it still waits.
    """

    def __init__(self, app: Any, engine: Engine) -> None:
        self._app = app
        self._engine = engine
        #: The names of the stages that are known to use the table.
        self._users: set[str] = set()
        #: Where each source partition's log began and ended after the last rebalance.
        self._backlogs: dict[TP, tuple[int, int]] | None = None

    @property
    def _consumer(self) -> _Consumer:
        consumer: _Consumer = self._app.consumer
        return consumer

    def wait_for(self, stage: Stage) -> None:
        """Have that stage's unfinished records hold the clock back."""
        self._users.add(stage.name)

    def note_use(self) -> None:
        """Call it when the running code reads or writes the table, to learn of its stage."""
        if isinstance(scope := current_scope.get(), Actor):
            self._users.add(scope.stage_name)

    def rebalanced(self) -> None:
        self._backlogs = None

    async def learn_backlogs(self) -> None:
        """Look for records not yet fetched since a rebalance, which may belong in old windows."""
        if self._backlogs is None:
            with contextlib.suppress(KafkaError, ConsumerNotStarted, asyncio.TimeoutError):
                await asyncio.wait_for(self._ask_kafka(), _LOOKUP_SECONDS)

    async def _ask_kafka(self) -> None:
        consumer = self._consumer
        epoch, tps = consumer.assignments.epoch, list(consumer.assignments.partitions)
        starts = await consumer.earliest_offsets(*tps) if tps else {}
        ends = await consumer.highwaters(*tps) if tps else {}
        if epoch == consumer.assignments.epoch:
            self._backlogs = {tp: (starts.get(tp) or 0, ends.get(tp) or 0) for tp in tps}

    def earliest(self) -> float:
        """Nothing sets the clock back further than this."""
        return time.time() - float(self._app.conf.ext_max_record_age)

    def now(self, *, recovered: bool) -> float:
        """The time for windows that this worker wrote, or for ``recovered`` ones.

        Until an agent is known to use the table, the recovered ones wait for every agent.
        """
        readers: Iterable[tuple[TP, Reader]] = ()
        if self._users:
            stages = (stage for stage in self._engine.stages if stage.name in self._users)
            readers = (item for stage in stages for item in stage.readers.items())
        elif recovered:
            partitions = self._consumer.assignments.partitions.values()
            readers = ((each.tp, reader) for each in partitions for reader in each.readers.values())
        stamps = [self._oldest_unfinished(tp, reader) for tp, reader in readers]
        return max(min([time.time(), *stamps]), self.earliest())

    def _oldest_unfinished(self, tp: TP, reader: Reader) -> float:
        if stamp := reader.timestamp_at(reader.tracker.low):
            return stamp / 1000
        return -math.inf if self._has_unfetched_backlog(tp) else math.inf

    def _has_unfetched_backlog(self, tp: TP) -> bool:
        if self._backlogs is None:
            return True
        partition = self._consumer.assignments.partitions.get(tp)
        start, end = self._backlogs.get(tp, (0, 0))
        return partition is not None and max(partition.position or 0, start) < end
