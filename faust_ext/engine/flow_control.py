"""Decides when a stage may start its next attempt: rate limits, throttling, outages and pauses.

Jobs that are held stay in ``lanes.ready`` and the actors sleep, so waiting costs one timer for
the whole stage. Only those that a limit for their own key holds are set aside.
"""

import math
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Protocol

from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.core.scheduling.outage import Outage
from faust_ext.core.scheduling.pacing import KeyPacer, Pacer
from faust_ext.core.scheduling.throttle import Throttle
from faust_ext.engine.alarm import Alarm
from faust_ext.options import AgentOptions
from faust_ext.worker.fault_handler import FaultHandler


class _Gate(Protocol):
    """Something that limits the starts of a whole stage."""

    @property
    def due(self) -> float:
        """When it next has room."""

    def room(self, now: float) -> int: ...


class FlowControl:
    """One stage's gates. ``wake`` is called when one of them may have opened."""

    def __init__(
        self,
        options: AgentOptions,
        lanes: Lanes,
        *,
        keys_of: Callable[[Job], Collection[Hashable]],
        probe_patience: float,
        faults: FaultHandler,
        wake: Callable[[], None],
    ) -> None:
        self._lanes = lanes
        self._wake = wake
        self._alarm = Alarm(faults.guarded("the flow control's timer", self._ring))
        self._limit = limit = options.rate_limit
        self._pacer: Pacer | None = None
        self._key_pacer: KeyPacer | None = None
        if limit is not None and limit.scope == "key":
            self._key_pacer = KeyPacer(limit.interval, limit.burst, keys_of)
        elif limit is not None:
            self._pacer = Pacer(limit.interval, limit.burst)
        self.outage = Outage(
            concurrency=options.concurrency,
            initial=options.retry.initial,
            maximum=options.retry.maximum,
            patience=probe_patience,
        )
        self.throttle: Throttle | None = None
        #: An operator has paused the agent.
        self.paused = False
        self._last_started: Job | None = None

    @property
    def is_in_use(self) -> bool:
        """If not, every attempt may start, and it need not be told of any."""
        limited = self._limit is not None or self.throttle is not None or self.paused
        return limited or self.outage.limits_starts(time.monotonic())

    @property
    def stopped(self) -> bool:
        """Whether records wait for something that may take any time."""
        return self.paused or self.outage.is_open

    def is_held(self, now: float) -> bool:
        """Whether it is ``stopped``, or waits out the ``retry_after`` of a ``Throttled``."""
        return self.stopped or (self.throttle is not None and now < self.throttle.held_until)

    @property
    def is_slowed(self) -> bool:
        """Whether ready records start more slowly than the actors could take them."""
        return self.stopped or bool(self._pacers())

    @property
    def shares_a_limit(self) -> bool:
        return self._limit is not None and self._limit.scope == "group"

    def set_paused(self, paused: bool) -> None:
        self.paused = paused

    def set_share(self, share: float) -> None:
        """This worker's part of the group's limit."""
        assert self._limit is not None and self._pacer is not None
        if share:
            burst = max(1, int(self._limit.burst * share))
            self._pacer.set_pace(self._limit.interval / share, burst)

    def start_throttling(self, now: float) -> Throttle:
        self.throttle = self.throttle or Throttle(now)
        return self.throttle

    def _pacers(self) -> list[Pacer | Throttle]:
        return [pacer for pacer in (self._pacer, self.throttle) if pacer is not None]

    def room(self, now: float) -> int:
        """How many attempts may start. If none, ``wake`` is called when that changes."""
        if self.paused:
            return 0
        gates: list[_Gate] = [self.outage, *self._pacers()]
        room = min(gate.room(now) for gate in gates)
        if not room:
            self._alarm.set(max(gate.due for gate in gates))
        return room

    def lets_next_start(self, now: float) -> bool:
        """Ask only while a job is ready. In an outage, it puts the one to probe with first."""
        if not self.room(now):
            return False
        if self.outage.is_open:
            self.outage.put_probe_first(self._lanes.ready)
        else:
            self.outage.put_check_first(self._lanes.ready)
        return True

    def is_early(self, job: Job) -> bool:
        """Whether its key's limit would have it wait."""
        return self._key_pacer is not None and self._key_pacer.is_early(job, time.monotonic())

    def detain(self, job: Job) -> bool:
        """Keep it if it is early. It goes back to ``ready`` when it is due."""
        if self._key_pacer is None or not self._key_pacer.detain(job, time.monotonic()):
            return False
        self._alarm.set(self._key_pacer.next_due)
        return True

    def detained(self) -> Iterator[Job]:
        return iter(self._key_pacer or ())

    @property
    def detained_count(self) -> int:
        return 0 if self._key_pacer is None else self._key_pacer.waiting

    def release_detained(self) -> None:
        """Have each looked at again, since it may have been skipped or its partition gone."""
        if self._key_pacer is not None:
            self._lanes.requeue(self._key_pacer.release_all())

    def started(self, jobs: Sequence[Job], now: float) -> None:
        """One attempt, at a record or a batch."""
        self._last_started = jobs[0]
        self.outage.start(jobs[0], now)
        for pacer in self._pacers():
            pacer.start(now)
        if self._key_pacer is not None:
            self._key_pacer.start(jobs, now)

    def ended(self, jobs: Sequence[Job], *, filtered: bool = False) -> None:
        """An attempt that a filter kept from the body called nothing, so it gives its turn back."""
        self.outage.ended(jobs[0])
        if jobs[0] is not self._last_started:
            return  # later turns have been counted from this one
        self._last_started = None
        if filtered:
            for pacer in self._pacers():
                pacer.refund()
            if self._key_pacer is not None:
                self._key_pacer.refund(jobs)

    def tick(self, now: float) -> None:
        if self.throttle is not None and self.throttle.is_over(now):
            self.throttle = None
        if self._key_pacer is not None:
            self._key_pacer.forget_idle(now)

    def _ring(self) -> None:
        if (key_pacer := self._key_pacer) is not None:
            self._lanes.requeue(key_pacer.pop_due(time.monotonic()))
            if key_pacer.next_due < math.inf:
                self._alarm.set(key_pacer.next_due)
        self._wake()

    def stop(self) -> None:
        self._alarm.cancel()
