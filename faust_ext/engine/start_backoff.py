"""Bodies that meet an outage before their loop, as when each one opens a connection there."""

import asyncio
import time

from faust_ext.common.backoff import backoff_delay

_FIRST_SECONDS, _LONGEST_SECONDS = 0.1, 2.0
#: With no further failure for this long, the outage counts as over.
_QUIET_SECONDS = 2 * _LONGEST_SECONDS


class StartBackoff:
    """Lets one stage's actors start afresh one at a time, ever faster while none of them fails."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._failures = 0
        self._pause = 0.0
        self._since = self._failed_at = 0.0

    def seconds(self, now: float) -> float | None:
        """How long this has gone on, or None if it is over."""
        lasts = self._failures and (self._turn.locked() or now - self._failed_at < _QUIET_SECONDS)
        return now - self._since if lasts else None

    async def wait(self, at_least: float) -> None:
        """Call it for a body that has just failed. It returns when that may start again."""
        now = time.monotonic()
        if self.seconds(now) is None:
            self._since, self._failures = now, 0
        self._failures += 1
        self._failed_at = now
        self._pause = backoff_delay(self._failures, first=_FIRST_SECONDS, longest=_LONGEST_SECONDS)
        self._pause = max(self._pause, at_least)
        async with self._turn:
            await asyncio.sleep(self._pause)
            self._pause /= 2
