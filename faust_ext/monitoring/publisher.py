"""Takes a snapshot every second, so that no reader of the status has to wait for the event loop."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable

from faust.types import AppT

from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.engine.engine import Engine
from faust_ext.monitoring.snapshot import take_snapshot
from faust_ext.monitoring.status import Snapshot, Status
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.health import Health

log = logging.getLogger("faust_ext.ops.service")

_SNAPSHOT_SECONDS = 1.0
#: How many figures of throughput are kept: five minutes' worth.
_HISTORY = 300


class StatusPublisher:
    """Holds the latest snapshot and the recent throughput, for the pages, metrics and user."""

    def __init__(
        self, app: AppT, engine: Engine, sinks: SinkHost, health: Callable[[], Health]
    ) -> None:
        self._app = app
        self._engine = engine
        self._sinks = sinks
        self._health = health
        #: Replaced as a whole and never changed, since other threads read it.
        self._latest: tuple[Snapshot, list[tuple[int, float]]] | None = None
        self._rates: deque[tuple[int, float]] = deque(maxlen=_HISTORY)
        #: When the last snapshot was taken, and how many records had succeeded by then.
        self._last_count: tuple[float, int] | None = None
        self._rest: object = None
        self._warned = False

    def current(self) -> Status | None:
        """The last snapshot with the present health, for any thread. None before the start."""
        if (latest := self._latest) is None:
            return None
        snapshot, throughput = latest
        age = round(max(0.0, time.time() - snapshot["time"]), 1)
        health = self._health()
        return {
            **snapshot,
            "throughput": throughput,
            "age": age,
            "health": {
                "live": health.live,
                "ready": health.ready,
                "status": health.status,
                "reasons": health.reasons,
            },
        }

    async def run(self, *, before_snapshot: Callable[[], None]) -> None:
        """Publish until cancelled. Only an error from ``before_snapshot`` ends it sooner."""
        while True:
            before_snapshot()
            try:
                self._publish()
            except Exception:
                # A broken report must not end the worker. The snapshot's age shows the fault.
                if not self._warned:
                    log.exception("Cannot take a status snapshot; the page and metrics go stale")
                self._warned = True
            await asyncio.sleep(_SNAPSHOT_SECONDS)

    def _publish(self) -> None:
        # An idle worker may have thousands of partitions, whose rows stay as they are.
        rest = self._describe_rest()
        same = self._latest[0] if self._latest and rest and rest == self._rest else None
        snapshot = take_snapshot(self._app, self._engine, self._sinks, same)
        # Only an agent's last stage runs its body. The others would count a record twice.
        stages = [agent["stages"][-1] for agent in snapshot["agents"] if agent["stages"]]
        now, count = time.monotonic(), sum(stage["outcomes"]["succeeded"] for stage in stages)
        if self._last_count is not None:
            then, before = self._last_count
            rate = max(0, count - before) / (now - then)
            self._rates.append((int(snapshot["time"]), round(rate, 1)))
        self._last_count = now, count
        self._latest = snapshot, list(self._rates)
        self._rest = rest

    def _describe_rest(self) -> object:
        """None while there is work. Otherwise a value that changes if any partition's row does."""
        consumer = started_consumer(self._app)
        if consumer is None or not consumer.fetching.at_rest:
            return None
        commits = [each.committed for each in consumer.assignments.partitions.values()]
        return consumer.fetching.busy_at, commits
