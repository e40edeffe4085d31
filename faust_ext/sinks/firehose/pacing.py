"""When the next call may start, and how big it may be. No I/O; the caller passes the time.

Firehose does not tell its quota, and other producers may share it. But at the moment it
throttles, what it took from us in the last second is our share. The pacer sends a little above
that, so the quota stays used, and speeds up ever faster for as long as nothing is throttled.
"""

import math
import random
from collections import deque

from faust_ext.common.backoff import backoff_delay
from faust_ext.sinks.delivery import MAX_BACKOFF

FIRST_BACKOFF = 0.05

#: Seconds over which accepted bytes are summed to find our share of the quota.
_WINDOW = 1.0
_HEADROOM = 1.1
#: Bytes a second added to the limit. It is the same for all workers, so one with a small share
#: of the quota gains on one with a big share.
_PROBE_RATE = 5_000.0
#: Seconds without throttling after which pacing ends.
_FORGET_AFTER = 4.0
#: A paced call carries this many seconds' worth of bytes.
_CALL_SPAN = 0.1


def backoff(failures: int, rng: random.Random) -> float:
    """Seconds to wait after so many failures in a row."""
    return backoff_delay(failures, first=FIRST_BACKOFF, longest=MAX_BACKOFF, jitter=0.5, rng=rng)


class Pacer:
    """Spaces out one sink's calls while they are throttled or failing."""

    def __init__(self, rng: random.Random) -> None:
        #: Calls in a row that failed as a whole.
        self.failed_calls = 0
        self._rng = rng
        self._paced_until = -math.inf
        self._paused_until = -math.inf
        self._throttled_at = -math.inf
        self._share = 0.0
        self._recent: deque[tuple[float, int]] = deque()
        self._recent_bytes = 0

    @property
    def not_before(self) -> float:
        """The earliest time at which the next call may start."""
        return max(self._paced_until, self._paused_until)

    def rate(self, now: float) -> float:
        """The limit in bytes a second; infinite when there is none."""
        calm = now - self._throttled_at
        if calm >= _FORGET_AFTER:
            return math.inf
        return (self._share * _HEADROOM + _PROBE_RATE) * math.pow(2, calm**3)

    def budget(self, now: float) -> float:
        """The bytes that a call starting now may carry."""
        return self.rate(now) * _CALL_SPAN

    def sent(self, size: int, now: float) -> None:
        # Count from when this call was due, so that a late timer costs no throughput. Go back
        # only one call's span, or a long idle spell would be followed by a burst.
        start = max(self._paced_until, now - _CALL_SPAN)
        self._paced_until = start + min(size / self.rate(now), _WINDOW)
        if self.failed_calls:
            self._pause(now)

    def answered(self, accepted_bytes: int, throttled: bool, now: float) -> None:
        """Firehose gave a verdict on each entry of a call."""
        self.failed_calls = 0
        self._paused_until = -math.inf
        self._measure(accepted_bytes, throttled, now)

    def failed(self, throttled: bool, now: float) -> None:
        """A call failed as a whole. Until one succeeds, calls start one backoff apart."""
        self.failed_calls += 1
        self._pause(now)
        self._measure(0, throttled, now)

    def _pause(self, now: float) -> None:
        self._paused_until = now + backoff(self.failed_calls, self._rng)

    def _measure(self, accepted_bytes: int, throttled: bool, now: float) -> None:
        self._recent.append((now, accepted_bytes))
        self._recent_bytes += accepted_bytes
        while self._recent[0][0] < now - _WINDOW:
            self._recent_bytes -= self._recent.popleft()[1]
        if throttled:
            self._throttled_at = now
            self._share = self._recent_bytes / _WINDOW
