"""The one formula for a delay that grows with each failure."""

import math
import random

#: Keeps the power within a float, however long the failures go on.
_MAX_DOUBLINGS = 64


def backoff_delay(
    failures: int,
    *,
    first: float,
    longest: float = math.inf,
    jitter: float = 0.0,
    rng: random.Random | None = None,
) -> float:
    """Seconds to wait after ``failures`` in a row: ``first`` after one, doubling to ``longest``.

    Up to the share ``jitter`` (0 to 1) is taken off at random, so that callers that failed
    together do not all come back together.
    """
    delay = min(longest, first * 2.0 ** min(failures - 1, _MAX_DOUBLINGS))
    return delay * (rng or random).uniform(1.0 - jitter, 1.0) if jitter else delay
