"""A stage's timer, whose ticks come further and further apart while it has no records."""

import asyncio
import time
from collections.abc import Callable

from faust_ext.settings import Settings
from faust_ext.worker.rest import rest_seconds

_TICK_SECONDS = 0.1


class Ticker:
    """Calls ``tick`` once for each ``schedule``, often enough to enforce a record's ``timeout``."""

    def __init__(self, tick: Callable[[], None], settings: Settings, timeout: float | None) -> None:
        self._tick = tick
        self._settings = settings
        self._usual = min(_TICK_SECONDS, timeout / 4) if timeout else _TICK_SECONDS
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        #: When the stage last had records.
        self.busy_at = time.monotonic()
        #: Whether the next tick is later than usual.
        self.resting = False

    def schedule(self, now: float) -> None:
        """Set the next tick, in place of any that is set already."""
        self.cancel()
        interval = rest_seconds(self._settings, now - self.busy_at, self._usual)
        self.resting = interval > self._usual
        self._timer = self._loop.call_later(interval, self._tick)

    def cancel(self) -> None:
        self.resting = False
        if self._timer is not None:
            self._timer.cancel()
