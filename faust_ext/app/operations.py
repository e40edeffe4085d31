"""The operator's side of a running worker: snapshots, pages and the control topic."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from mode import Service

from faust_ext.adapters.faust.app_parts import serves_faust_pages
from faust_ext.app.control_topic import ControlTopic
from faust_ext.consumer.gates import StartGates
from faust_ext.engine.engine import Engine
from faust_ext.monitoring.pages import add_pages
from faust_ext.monitoring.snapshot import Snapshot, take_snapshot
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.health import Health
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.waits import Waits

log = logging.getLogger("faust_ext.ops.service")

_SNAPSHOT_SECONDS = 1.0
_HISTORY = 300


class Operations(Service):
    logger = log
    mundane_level = "debug"

    def __init__(
        self,
        app: Any,
        *,
        faults: FaultHandler,
        waits: Waits,
        engine: Engine,
        sinks: SinkHost,
        gates: StartGates,
        health: Callable[[], Health],
    ) -> None:
        super().__init__()
        self._app = app
        self._faults = faults
        self._waits = waits
        self._engine = engine
        self._sinks = sinks
        self._gates = gates
        self._health = health
        self._control: ControlTopic | None = None
        self._snapshot: Snapshot | None = None
        self._ticking: asyncio.Task[None] | None = None
        self._rates: deque[tuple[int, float]] = deque(maxlen=_HISTORY)
        self._last_count: tuple[float, int] | None = None
        self._failing = False

    def status(self) -> Snapshot | None:
        """The last snapshot with the present health, for any thread. None before the start."""
        if (snapshot := self._snapshot) is None:
            return None
        age = round(max(0.0, time.time() - snapshot["time"]), 1)
        return {**snapshot, "age": age, "health": asdict(self._health())}

    async def on_start(self) -> None:
        if self._app.conf.ext_control and self._control is None:
            self._control = ControlTopic(self._app, self._engine, self._faults, self._waits)
            self._gates.follow(self._control.log)
        if serves_faust_pages(self._app):
            add_pages(self._app, self.status)
        self._ticking = self._faults.spawn("the status snapshot", self._tick())

    async def _tick(self) -> None:
        while True:
            if self._control is not None:
                self._control.clear_used_skips()
            try:
                self._publish()
            except Exception:
                # A report is not worth a worker. The snapshot's age shows that it has stopped.
                if not self._failing:
                    log.exception("Cannot take a status snapshot; the page and metrics go stale")
                self._failing = True
            await asyncio.sleep(_SNAPSHOT_SECONDS)

    def _publish(self) -> None:
        snapshot = take_snapshot(self._app, self._engine, self._sinks)
        stages = [agent["stages"][-1] for agent in snapshot["agents"] if agent["stages"]]
        now, count = time.monotonic(), sum(stage["outcomes"]["succeeded"] for stage in stages)
        if self._last_count is not None:
            then, before = self._last_count
            rate = max(0, count - before) / (now - then)
            self._rates.append((int(snapshot["time"]), round(rate, 1)))
        self._last_count = now, count
        self._snapshot = {**snapshot, "throughput": list(self._rates)}

    async def wind_down(self) -> None:
        if self._control is not None:
            await self._control.finish()

    async def on_stop(self) -> None:
        if self._ticking is not None:
            self._ticking.cancel()
