"""The operator's side of a running worker: snapshots, pages and the control topic."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict

from mode import Service

from faust_ext.adapters.faust.app_parts import serves_faust_pages
from faust_ext.app.control_topic import ControlTopic
from faust_ext.monitoring.pages import add_pages
from faust_ext.monitoring.snapshot import Snapshot, take_snapshot
from faust_ext.runtime import Runtime
from faust_ext.supervision.health import Health

log = logging.getLogger("faust_ext.ops.service")

_SNAPSHOT_SECONDS = 1.0
_HISTORY = 300


class Operations(Service):
    logger = log
    mundane_level = "debug"

    def __init__(self, runtime: Runtime, health: Callable[[], Health]) -> None:
        super().__init__()
        self._runtime = runtime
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
        runtime = self._runtime
        if runtime.app.conf.ext_control and self._control is None:
            self._control = ControlTopic(runtime)
            runtime.logs.append(self._control.log)
        if serves_faust_pages(runtime.app):
            add_pages(runtime.app, self.status)
        self._ticking = runtime.spawn("the status snapshot", self._tick())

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
        snapshot = take_snapshot(self._runtime)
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
