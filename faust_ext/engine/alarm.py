"""One timer for any number of things that wait."""

import asyncio
import time
from collections.abc import Callable

#: Event loops round a shorter delay down to none, and would spin until the time has come.
_SHORTEST_SECONDS = 0.001


class Alarm:
    """Calls back once, at the earliest of the times that it has been set to since it last did."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0

    def set(self, due: float) -> None:
        if self._timer is not None and self._due <= due:
            return
        self.cancel()
        delay = due - time.monotonic()
        delay = max(delay, _SHORTEST_SECONDS) if delay > 0 else 0
        self._timer, self._due = asyncio.get_running_loop().call_later(delay, self._ring), due

    def _ring(self) -> None:
        self._timer = None
        self._callback()

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
