"""What happens after an error that is no fault of the record, and so uses no attempt.

That is ``Throttled``, ``RetryAfter``, or one of the agent's ``Retry(outage=)``.
"""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from faust_ext.common.backoff import backoff_delay
from faust_ext.common.faults import requested_waits, root_causes
from faust_ext.common.text import describe_error
from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.engine.failure_policy import FailurePolicy
from faust_ext.engine.flow_control import FlowControl
from faust_ext.engine.start_backoff import StartBackoff
from faust_ext.options import Retry

log = logging.getLogger("faust_ext.agents.setbacks")

Kind = Literal["outage", "throttled", "delayed"]

#: A record that is refused more often may have a limit of its own, and must not slow the rest.
_REFUSALS_THAT_COUNT = 2
_SHORTEST_DELAY_SECONDS = 0.01
_FIRST_BACKOFF_SECONDS = 0.1
#: An outage is logged once it has lasted this long. A few keys that are down open many short ones.
_LOGGED_AFTER_SECONDS = 1.0


@dataclass(slots=True)
class Setback:
    """Why a job waits."""

    kind: Kind
    since: float
    error: str = ""
    #: How many of its attempts in a row have ended so.
    count: int = 0


class Setbacks:
    """Sends such jobs to wait, and tells the stage's flow control what the dependency said."""

    def __init__(
        self, agent: str, retry: Retry, lanes: Lanes, flow: FlowControl, failures: FailurePolicy
    ) -> None:
        self._agent = agent
        self._retry = retry
        self._lanes = lanes
        self._flow = flow
        self._failures = failures
        #: Oldest first. A job stays until an attempt of it ends in another way.
        self.jobs: dict[Job, Setback] = {}
        #: Attempts since the worker started, and jobs at present, of each kind.
        self.totals: Counter[Kind] = Counter()
        self.waiting: Counter[Kind] = Counter()
        #: The name of the latest outage error's type. Its text may hold a record's value.
        self.outage_error = ""
        self.starts = StartBackoff()
        #: When the outage began that the log has told of.
        self._logged_outage: float | None = None

    def wait_out(
        self, jobs: Sequence[Job], heads: Sequence[Job], error: BaseException, started: float
    ) -> bool:
        """Whether the error is of these kinds. ``heads`` are the first jobs of their lanes."""
        refusals, delays = requested_waits(error)
        now = time.monotonic()
        if refusals:
            count = self._note(heads, "throttled", error, now)
            self._throttle(heads, count, max(refusals), started, now)
        elif delays:
            self._note(heads, "delayed", error, now)
            self._failures.postpone(heads, max(_SHORTEST_DELAY_SECONDS, *delays))
        elif self._retry.is_outage(error):
            if not self._flow.outage.is_open and heads[0] not in self.jobs:
                what = f"{heads[0].place} met an outage, and waits"
                self._failures.log.note(what, error, heads[0])
            self._note(heads, "outage", error, now)
            self.outage_error = type(root_causes(error)[0]).__name__
            self._failures.postpone(heads, self._flow.outage.failed(heads, started, now))
            self._failures.report_uncounted(jobs, error)
        else:
            for job in heads:
                self.forget(job)
            return False
        return True

    async def wait_to_start_again(self, error: BaseException) -> bool:
        """For a body that raised with no record in hand: wait if it is a setback, and say so."""
        refusals, delays = requested_waits(error)
        waits = refusals + delays
        if not waits and not self._retry.is_outage(error):
            return False
        self.outage_error = type(root_causes(error)[0]).__name__
        if self.starts.seconds(time.monotonic()) is None:
            log.warning("%s waits to start its body: %s", self._agent, describe_error(error))
        await self.starts.wait(max(waits, default=0.0))
        return True

    @property
    def waits_for_dependency(self) -> bool:
        """Whether a dependency or an operator may be why a record has yet to succeed."""
        now = time.monotonic()
        waiting = self.waiting["outage"] or self.waiting["throttled"]
        return bool(waiting) or self._flow.is_held(now) or self.starts.seconds(now) is not None

    def throttled_seconds(self, now: float) -> float:
        """The longest that a job has been refused."""
        jobs = self.jobs.values() if self.waiting["throttled"] else ()
        return next((now - each.since for each in jobs if each.kind == "throttled"), 0.0)

    def _note(self, jobs: Sequence[Job], kind: Kind, error: BaseException, now: float) -> int:
        """Returns how often in a row this has happened to every one of them."""
        self.totals[kind] += 1
        text = describe_error(error)
        for job in jobs:
            setback = self.jobs.get(job)
            if setback is None or setback.kind != kind:
                self.forget(job)
                setback = self.jobs[job] = Setback(kind, now)
                self.waiting[kind] += 1
            setback.error = text
            setback.count += 1
        return min(self.jobs[job].count for job in jobs)

    def _throttle(
        self, jobs: Sequence[Job], refusals: int, retry_after: float, started: float, now: float
    ) -> None:
        if self._flow.throttle is None:
            log.info("%s was throttled, and looks for the rate that is allowed", self._agent)
        throttle = self._flow.start_throttling(now)
        if refusals <= _REFUSALS_THAT_COUNT:
            throttle.refused(started, now, retry_after)
            self._lanes.requeue_first(jobs)
            return
        throttle.hold(now + retry_after)
        first = max(_FIRST_BACKOFF_SECONDS, retry_after)
        longest = max(first, self._retry.maximum)
        delay = backoff_delay(refusals - _REFUSALS_THAT_COUNT, first=first, longest=longest)
        self._failures.postpone(jobs, delay)

    def succeeded(self, jobs: Sequence[Job], started: float, *, filtered: bool) -> None:
        """One attempt. If it was ``filtered``, it did not reach the body or the dependency."""
        flow, now = self._flow, time.monotonic()
        flow.ended(jobs, filtered=filtered)
        if not filtered:
            if flow.throttle is not None:
                flow.throttle.succeeded(started, now)
            if flow.outage.succeeded(jobs[0], started, now):
                self._lanes.requeue(self._failures.recall(flow.outage.isolated.__contains__))
        if self.jobs:
            for job in jobs:
                self.forget(job)

    def forget(self, job: Job) -> None:
        if (setback := self.jobs.pop(job, None)) is not None:
            self.waiting[setback.kind] -= 1
            self._flow.outage.forget(job)

    def restore(self, job: Job, setback: Setback | None) -> None:
        """For a delayed job that comes back from disk."""
        if setback is not None:
            self.jobs[job] = setback
            self.waiting[setback.kind] += 1

    def outage_seconds(self, now: float) -> float | None:
        """How long the stage has been probing or, if not, its oldest key has met the outage."""
        outage = self._flow.outage
        if outage.is_open:
            return now - outage.since
        oldest = next(iter(outage.waiting), None)
        return self.starts.seconds(now) if oldest is None else now - self.jobs[oldest].since

    def log_outage(self, now: float) -> None:
        """Call it several times a second."""
        outage = self._flow.outage
        if self._logged_outage is not None and not outage.is_open:
            seconds, self._logged_outage = now - self._logged_outage, None
            log.warning("%s: the outage is over after %.0f s", self._agent, seconds)
        lasts = outage.is_open and now - outage.since >= _LOGGED_AFTER_SECONDS
        if lasts and self._logged_outage is None:
            self._logged_outage = outage.since
            log.warning(
                "%s: a dependency is down (%s). No record starts but a probe now and then.",
                *(self._agent, self.outage_error),
            )
