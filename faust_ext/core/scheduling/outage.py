"""Tells a dependency that is down from one key's destination that is, and paces the way back.

Several keys that meet an outage error with no success between them open an outage. Then one
attempt at a time probes, with backoff. A success closes it, and a ramp brings the stage back to
its full concurrency.

A key that keeps failing while others succeed is *isolated*: it waits alone, on a longer backoff,
and says nothing more about the dependency. Where there are such keys, a run of failures is likely
to be more of the same, so it must be longer to open an outage.
"""

import math
import random
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from faust_ext.common.backoff import backoff_delay
from faust_ext.core.scheduling.job import Job

#: Distinct keys that open an outage.
OPENING_KEYS = 5
#: That number doubles for each key that has failed again after another's success, up to this.
_MOST_OPENING_KEYS = 200
#: Fewer keys are enough once nothing has succeeded for this long.
_OPENING_SECONDS = 5.0
#: The ramp begins with this many keys that had failed, to learn whether they are still down.
_CHECKS = 6
#: Times that a key must fail again after another's success. Once can be a second blip.
_ISOLATING_STRIKES = 2
_SHORTEST_WAIT_SECONDS = 0.05
#: So that the dependency's return is noticed soon, whatever the agent's ``Retry(maximum=)``.
_LONGEST_PROBE_WAIT_SECONDS = 2.0
#: While probes find keys that have not been tried, any of which may work.
_LONGEST_SEARCH_WAIT_SECONDS = 0.5
_JITTER = 0.25
#: The ramp doubles with each round of successes, and also in this time, for a slow body's sake.
_RAMP_SECONDS = 0.25
#: After this long, every third try is a record on its own: one key may be failing its batches.
_WHOLE_BATCH_SECONDS = 10.0


@dataclass(slots=True)
class _Waiter:
    """What one job has met."""

    since: float
    #: The stage's successes when it last failed.
    successes: int
    failures: int = 0
    strikes: int = 0


@dataclass(slots=True)
class _Ramp:
    """Allows two starts for each success, and a number that doubles with time besides."""

    since: float
    starts: int = 0
    successes: int = 0

    def window(self, now: float) -> int:
        return 2 << min(int((now - self.since) / _RAMP_SECONDS), 32)

    def room(self, now: float) -> int:
        return max(0, self.window(now) + 2 * self.successes - self.starts)

    @property
    def due(self) -> float:
        owed = max(1, self.starts - 2 * self.successes)
        return self.since + (owed.bit_length() - 1) * _RAMP_SECONDS


class Outage:
    """One stage's view of its dependency. It is given only the first job of each lane.

    ``initial`` and ``maximum`` are those of the agent's ``Retry``. A probe that has run for
    ``patience`` seconds no longer keeps the next from starting.
    """

    def __init__(self, *, concurrency: int, initial: float, maximum: float, patience: float):
        self._concurrency = concurrency
        self._first = max(initial, _SHORTEST_WAIT_SECONDS)
        self._longest_alone = max(maximum, self._first)
        self._longest = max(self._first, min(maximum, _LONGEST_PROBE_WAIT_SECONDS))
        self._patience = patience
        #: Jobs whose last attempt met an outage error, oldest first.
        self.waiting: dict[Job, _Waiter] = {}
        self.isolated: set[Job] = set()
        self.is_open = False
        #: The keys that have failed since the last success, and when the first of them did.
        self._streak: set[Hashable] = set()
        self.since = 0.0
        #: When that attempt began. The success of an earlier one says nothing of the present.
        self._streak_started = 0.0
        #: The streak's jobs that failed for the first time.
        self._newcomers = 0
        #: Waiting jobs with a strike: a failure that came after another job's success.
        self._struck = 0
        self._successes = 0
        self._probing_from = self._next_probe = self._probe_started = 0.0
        self._probe: Job | None = None
        self._failed_probes = 0
        self._ramp: _Ramp | None = None
        self._next_recall = -math.inf

    def limits_starts(self, now: float) -> bool:
        ramp = self._ramp
        if ramp is not None and ramp.window(now) + ramp.successes >= self._concurrency:
            self._ramp = None
        return self.is_open or self._ramp is not None

    @property
    def due(self) -> float:
        if not self.is_open:
            return -math.inf if self._ramp is None else self._ramp.due
        if self._probe is None:
            return self._next_probe
        return max(self._next_probe, self._probe_started + self._patience)

    def room(self, now: float) -> int:
        if not self.limits_starts(now):
            return self._concurrency
        return int(now >= self.due) if self._ramp is None else self._ramp.room(now)

    def put_probe_first(self, ready: deque[Job]) -> None:
        """By turns a random key and the newest untried one, in case only some are down."""
        index = random.randrange(len(ready))
        if self._failed_probes % 2 == 0:
            newest_first = zip(range(len(ready) - 1, -1, -1), reversed(ready), strict=True)
            index = next((n for n, job in newest_first if job not in self.waiting), index)
        _move_to_front(ready, index)

    def put_check_first(self, ready: deque[Job]) -> None:
        """As a ramp begins, a key that had failed goes first, to show if it is still down."""
        if self._ramp is not None and self._ramp.starts < _CHECKS:
            _move_to_front(
                ready, next((n for n, job in enumerate(ready) if job in self.waiting), 0)
            )

    def runs_alone(self, job: Job, now: float) -> bool:
        """Whether it must not share a batch."""
        waiter = self.waiting.get(job)
        if not self.is_open:
            return waiter is not None and (
                job in self.isolated or _is_turn_alone(now - waiter.since, waiter.failures)
            )
        suspect = bool(self.isolated) or (waiter is not None and waiter.strikes > 0)
        return suspect or _is_turn_alone(now - self.since, self._failed_probes)

    def start(self, job: Job, now: float) -> None:
        """An attempt begins, of which this is the first job."""
        if self.is_open:
            self._probe, self._probe_started = job, now
        elif self._ramp is not None:
            self._ramp.starts += 1

    def ended(self, job: Job) -> None:
        """Call it however the attempt ended. Unless it met the outage, the next may probe now."""
        if job is self._probe:
            self._probe = None

    def failed(self, jobs: Sequence[Job], started: float, now: float) -> float:
        """One attempt met an outage error. Returns the seconds until its jobs are ready again."""
        was_probe = self.is_open and started >= self._probing_from
        for job in jobs:
            waiter = self.waiting.setdefault(job, _Waiter(now, self._successes))
            if not was_probe and waiter.successes != self._successes:
                waiter.successes = self._successes
                waiter.strikes += 1
                self._struck += waiter.strikes == 1
                if waiter.strikes == _ISOLATING_STRIKES:
                    self.isolated.add(job)
            waiter.failures += 1
        failures = min(self.waiting[job].failures for job in jobs)
        if was_probe:
            self._failed_probes += 1
            longest = self._longest if failures > 1 else _LONGEST_SEARCH_WAIT_SECONDS
            self._next_probe = now + self._wait(self._failed_probes + 1, max(self._first, longest))
        elif not self.is_open:
            self._extend_streak([job for job in jobs if job not in self.isolated], started, now)
        if self.isolated.issuperset(jobs):
            return self._wait(failures, self._longest_alone)
        return 0.0 if self.is_open else self._wait(failures, self._longest)

    def _wait(self, failures: int, longest: float) -> float:
        return backoff_delay(failures, first=self._first, longest=longest, jitter=_JITTER)

    def _extend_streak(self, jobs: Sequence[Job], started: float, now: float) -> None:
        if not self._streak:
            self.since, self._streak_started, self._newcomers = now, started, 0
        # With ordering="none" the records of one key are in many lanes.
        self._streak.update(job if job.lane is not None else job.key or job for job in jobs)
        self._newcomers += sum(self.waiting[job].failures == 1 for job in jobs)
        needed = min(_MOST_OPENING_KEYS, OPENING_KEYS << min(self._struck, 16))
        sure = not self._struck or self._newcomers >= needed or now - self.since >= _OPENING_SECONDS
        if sure and len(self._streak) >= OPENING_KEYS:
            self.is_open, self._ramp, self._probe, self._failed_probes = True, None, None, 0
            self._probing_from = self._next_probe = now + self._wait(1, self._longest)

    def succeeded(self, job: Job, started: float, now: float) -> bool:
        """Whether the isolated jobs should be tried now, since their destination may be back."""
        if self._streak and started < self._streak_started:
            return False
        self._successes += 1
        self._streak.clear()
        was_down = self.is_open and self._failed_probes > 0
        self.is_open = False
        if was_down:
            self._ramp = _Ramp(now)
        elif self._ramp is not None:
            self._ramp.successes += 1
        if self.isolated and (was_down or job in self.isolated) and now >= self._next_recall:
            self._next_recall = now + self._longest_alone
            return True
        return False

    def forget(self, job: Job) -> None:
        """It is done, has gone, or has failed in another way."""
        if (waiter := self.waiting.pop(job, None)) is not None:
            self._struck -= waiter.strikes > 0
            self.isolated.discard(job)
            if not self.waiting:
                self.is_open = False
                self._streak.clear()


def _move_to_front(ready: deque[Job], index: int) -> None:
    job = ready[index]
    del ready[index]
    ready.appendleft(job)


def _is_turn_alone(waited: float, tries: int) -> bool:
    return waited >= _WHOLE_BATCH_SECONDS and tries % 3 == 0
