"""Decides what becomes of a record that has ended workers.

Every record ends a broken host or a bad deploy. So before the run that would use up a record's
``max_crashes``, others get the chance to succeed, and none is given up until one has.
"""

import logging
import time
from collections.abc import Sequence

from faust_ext.common.faults import DEPLOY_ERRORS, members_of
from faust_ext.core.offsets.crash_notes import Case, CrashNotes
from faust_ext.core.scheduling.controls import Controls
from faust_ext.core.scheduling.job import Job, Origin
from faust_ext.engine.crash_guard import CrashGuard
from faust_ext.engine.crash_watch import CrashWatch
from faust_ext.engine.failure_policy import FailurePolicy
from faust_ext.errors import Quarantined
from faust_ext.options import AgentOptions
from faust_ext.worker.state import Worker

log = logging.getLogger("faust_ext.agents.quarantine")

_RECHECK_SECONDS = 0.1


class Quarantine:
    """One stage's. It keeps the jobs that may not run among the ``failures``' backoffs."""

    def __init__(
        self,
        options: AgentOptions,
        guard: CrashGuard,
        watch: CrashWatch,
        failures: FailurePolicy,
        controls: Controls,
        worker: Worker,
    ) -> None:
        self._max_crashes = None if options.on_failure == "crash" else options.max_crashes
        self._guard = guard
        self._watch = watch
        self._failures = failures
        self._controls = controls
        self._worker = worker
        #: A worker has died on a record with no success beside it, and none has come since.
        self._doubting = False
        self._held: dict[Job, Case] = {}

    def open(self, origin: Origin, notes: CrashNotes | None) -> None:
        if self._max_crashes is not None and self._watch.active:
            self._weigh(self._guard.open_book(origin, notes, self._max_crashes).latest)

    def _weigh(self, latest: Case | None) -> None:
        """If several records end workers and none succeeds, older successes prove nothing."""
        self._doubting |= latest is not None and not latest.witnessed
        if not self._doubting or self._guard.has_succeeded:
            return
        cases = [case for book in self._guard.books.values() for case in book.cases.values()]
        open_cases = [c for c in cases if c.deaths and not (c.quarantined and c.witnessed)]
        for case in open_cases if len(open_cases) > 1 else ():
            case.witnessed, case.doubted = False, True

    def blame(self, jobs: Sequence[Job], cause: str, error: BaseException | None) -> None:
        """The worker is about to surrender over this record, or batch."""
        if self._worker.ending:
            return
        errors = [] if error is None else list(members_of(error))
        # Memory can run out in one record because another has taken it.
        shared = any(isinstance(each, MemoryError) for each in errors)
        others = self._watch.suspect_running(but=jobs) if shared else 0
        books = self._guard.books
        if len(jobs) == 1 and (book := books.get(jobs[0].origin)) is not None:
            case = book.count_death(jobs[0].record.offset, cause, confirmed=not others)
            case.witnessed |= self._guard.has_succeeded
            case.blameless = any(isinstance(each, DEPLOY_ERRORS) for each in errors)
            self._weigh(case)
        elif len(jobs) > 1:
            self._guard.suspect(jobs)

    def give_another_chance(self) -> None:
        for book in self._guard.books.values():
            book.give_another_chance()

    def has_case(self, job: Job) -> bool:
        book = self._guard.books.get(job.origin)
        return book is not None and job.record.offset in book.cases

    def holds(self, job: Job) -> bool:
        """Whether the job may not run. If so, it has been put where it belongs."""
        book = self._guard.books.get(job.origin)
        case = None if book is None else book.cases.get(job.record.offset)
        if (
            case is None
            or not case.deaths
            or self._guard.runs_alone(job)
            or self._may_run(job, case)
        ):
            self._held.pop(job, None)
            return False
        first, self._held[job] = job not in self._held, case
        witnessed = case.witnessed or self._guard.has_succeeded
        if case.quarantined and witnessed and not case.blameless:
            case.witnessed = True
            error = Quarantined(f"it ended {case.deaths} worker(s); the last time, {case.cause}")
            self._failures.quarantine(job, error, case.deaths)
            return True
        if first and case.quarantined:
            until = "the next deploy" if case.blameless else "another record has succeeded"
            log.error(
                "%s: %s has ended %d worker(s) and is quarantined. It waits until %s.",
                *(self._guard.agent, job.place, case.deaths, until),
            )
        self._failures.postpone((job,), _RECHECK_SECONDS)
        return True

    def _may_run(self, job: Job, case: Case) -> bool:
        assert self._max_crashes is not None
        succeeded = self._guard.has_succeeded
        if self._controls.retries(job, case.deaths):
            return True
        if case.quarantined:
            # What ended the others too may have been mended since.
            return case.doubted and succeeded and not case.witnessed
        deciding = case.deaths >= self._max_crashes - 1
        return not deciding or succeeded or self._guard.is_idle(time.monotonic())

    def held(self) -> dict[Job, Case]:
        """The jobs that are quarantined, or wait for another to succeed before they run again."""
        self._held = {
            job: case
            for job, case in self._held.items()
            if not job.origin.closed and job.origin.tracker.pending.get(job.record.offset) is job
        }
        return self._held

    def quarantined(self) -> list[Job]:
        return [job for job, case in self.held().items() if case.quarantined]

    def suspects(self) -> list[Job]:
        """The jobs that wait to run alone."""
        waiting = (job for job, case in self.held().items() if not case.quarantined)
        return [*waiting, *self._guard.suspects]
