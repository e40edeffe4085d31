"""Finds the rate that a dependency allows, from its refusals alone.

The first refusal says nothing of the rate, so a search begins low and speeds up with each
success. At each later refusal the limit lies between the rate that was accepted just before and
the rate that was refused. The pace drops below the first, and climbs quickly to a little below
the second. From there it creeps up: slowly at first, since the limit is probably still there,
and ever faster in case it has been lifted.

Some dependencies refuse a few calls at any rate. If halving the pace has not ended the refusals,
they cause no more cuts for as long as they stay few.
"""

import math
from collections import deque

from faust_ext.common.backoff import backoff_delay
from faust_ext.core.scheduling.pacing import Pacer

_FIRST_RATE = 20.0
#: Starts a second that each success adds during the search, which so doubles every 0.2 s.
_SEARCH_STEP = 3.5
#: A cut keeps this share of the accepted rate, and the climb ends at this share of the refused.
_OF_ACCEPTED, _OF_REFUSED = 0.92, 0.8
_DEEPEST_CUT = 0.25
#: The climb doubles the rate in this many seconds.
_DOUBLING_SECONDS = 1.5
#: The accepted rate is measured over a second, or over this many calls if they take longer.
_LEAST_CALLS = 5
#: Pacing ends at this rate, which no worker reaches.
_UNLIMITED = 500_000.0
_LONGEST_BACKOFF_SECONDS = 5.0
#: Far beyond ``_UNLIMITED``, and still within a float.
_MAX_GROWTH = 50.0
#: Refusals are few below this share of the last calls, of which about so many count.
_FEW, _RECENT_CALLS = 0.2, 100
#: Cuts, none at a higher rate than the first, that show that the rate is not the cause.
_VAIN_CUTS = 3


class Throttle:
    """Exists from a stage's first refusal until ``is_over``."""

    def __init__(self, now: float) -> None:
        #: The rates at which the climb begins and ends.
        self._low = self._high = _FIRST_RATE
        self._searching = True
        self._pacer = Pacer(1 / _FIRST_RATE)
        self._pacer.start(now)
        #: The last refusal that was acted on. Attempts from before it went at the old pace.
        self._refused_at = now
        #: The one before. A refusal is quick, and can overtake the success that came before it.
        self._refused_before = now
        self._refusals_in_a_row = 1
        #: When the latest successes ended.
        self._successes: deque[float] = deque()
        #: The seconds in which the creeping is counted.
        self._patience = 1.0
        self._calls, self._refused_share = 0, 0.0
        #: The rate at which a series of cuts began, and how many there have been since.
        self._first_cut_at, self._cuts = 0.0, 0
        self._tolerating = False
        #: Nothing starts before this time.
        self.held_until = self._climbs_from = now

    def rate(self, now: float) -> float:
        """Starts a second."""
        seconds = max(0.0, now - self._climbs_from)
        climb = _DOUBLING_SECONDS * math.log2(self._high / self._low)
        if seconds < climb:
            return self._low * math.exp(math.log(2) * seconds / _DOUBLING_SECONDS)
        age = (seconds - climb) / self._patience
        return self._high * math.exp(min(_MAX_GROWTH, age / 100 + age**3 / 3000))

    def is_over(self, now: float) -> bool:
        return self.rate(now) >= _UNLIMITED

    @property
    def due(self) -> float:
        return max(self.held_until, self._pacer.due)

    def room(self, now: float) -> int:
        return 0 if now < self.held_until else self._pacer.room(now)

    def start(self, now: float) -> None:
        self._pacer.set_pace(1 / self.rate(now))
        self._pacer.start(now)

    def refund(self) -> None:
        self._pacer.refund()

    def succeeded(self, started: float, now: float) -> None:
        self._count(refused=False)
        self._successes.append(now)
        self._forget_old_successes(now)
        if started > self._refused_before:
            self._refusals_in_a_row = 0
            if self._searching:
                self._low = self._high = self._high + _SEARCH_STEP

    def hold(self, until: float) -> None:
        self.held_until = max(self.held_until, until)
        if not self._tolerating:
            self._climbs_from = self.held_until

    def refused(self, started: float, now: float, retry_after: float) -> None:
        if started > self._refused_at and not self._tolerates(now):
            rate = self.rate(now)
            self._refused_before, self._refused_at = self._refused_at, now
            if self._refusals_in_a_row:
                # A quota that is used up refuses any rate, so wait instead of cutting further.
                self._low = rate
                self._high = max(rate, self._high)
                wait = backoff_delay(
                    self._refusals_in_a_row, first=1 / rate, longest=_LONGEST_BACKOFF_SECONDS
                )
                self.hold(now + wait)
            else:
                self._cut(rate, now, retry_after)
            self._refusals_in_a_row += 1
        self.hold(now + retry_after)

    def _count(self, *, refused: bool) -> None:
        self._calls = min(self._calls + 1, _RECENT_CALLS)
        self._refused_share += (refused - self._refused_share) / self._calls

    def _tolerates(self, now: float) -> bool:
        """Take note of a refusal, and say whether it is one of a few that no cut will end."""
        self._count(refused=True)
        if self._refused_share >= _FEW:
            self._first_cut_at, self._cuts, self._tolerating = 0.0, 0, False
        elif self._cuts >= _VAIN_CUTS and self.rate(now) <= self._first_cut_at / 2:
            self._tolerating = True
        return self._tolerating

    def _forget_old_successes(self, now: float) -> float:
        """Returns the seconds that the others cover."""
        seconds = max(1.0, _LEAST_CALLS / self._high)
        while self._successes and self._successes[0] < now - seconds:
            self._successes.popleft()
        return seconds

    def _cut(self, refused: float, now: float, retry_after: float) -> None:
        seconds = self._forget_old_successes(now)
        accepted = len(self._successes) / seconds
        self._low = min(refused, max(_OF_ACCEPTED * accepted, _DEEPEST_CUT * refused))
        # A refusal early in the climb may only mean that the dependency has yet to catch up.
        self._high = max(self._low, _OF_REFUSED * refused, self._high / 2)
        self.hold(now + 1 / self._low)
        # Refusals should be rarer where each costs a pause, or where calls are few.
        self._patience = seconds + min(retry_after, _LONGEST_BACKOFF_SECONDS)
        if refused > self._first_cut_at and not self._searching:  # a search overshoots
            self._first_cut_at, self._cuts = refused, 0
        self._cuts += 1
        self._searching = False
