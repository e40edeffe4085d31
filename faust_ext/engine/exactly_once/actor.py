"""An actor whose body's output is staged, and takes effect only if the attempt succeeds."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextvars import ContextVar

from faust_ext.core.scheduling.job import Job
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.engine.actor import Actor
from faust_ext.engine.calls import Call
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.exactly_once.current import current_attempt
from faust_ext.engine.exactly_once.referee import Referee
from faust_ext.engine.lingering import LingeringAttempts, Outcome
from faust_ext.engine.ports import Observers
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.scope import waiting_for_output


class StagingActor(Actor):
    """Opens an ``Attempt`` with each record or batch, and has the referee judge it at the end."""

    def __init__(
        self,
        referee: Referee,
        stage_name: str,
        index: int,
        run: Callable[[Actor], Coroutine[object, None, None]],
        *,
        dispatcher: Dispatcher,
        lingering: LingeringAttempts,
        observers: Observers,
        current_event: ContextVar[object],
        faults: FaultHandler,
    ) -> None:
        super().__init__(
            stage_name,
            index,
            run,
            dispatcher=dispatcher,
            lingering=lingering,
            observers=observers,
            current_event=current_event,
            faults=faults,
        )
        self._referee = referee
        self._staging = referee.staging

    def begin_run(self) -> None:
        super().begin_run()
        current_attempt.set(None)  # code before the loop is no part of the last run's attempt

    def __anext__(self) -> Coroutine[object, None, object]:
        """Not itself a coroutine, to save making two for each record."""
        attempt = self.attempt
        if attempt is not None and (attempt.expected or self._referee.has_doubts):
            return self._next_once_checked()
        return Actor.__anext__(self)

    async def _next_once_checked(self) -> object:
        self.check_reader()
        await self.check_output()
        return await Actor.__anext__(self)

    async def check_output(self) -> None:
        await super().check_output()
        attempt, held = self.attempt, self.completion
        if attempt is None or self.interrupted or self.error is not None:
            return
        failed_before = any(job.failure and job.failure.attempts for job in self.jobs)
        with waiting_for_output():
            await self._referee.check_writes(attempt, failed_before=failed_before)
        if self.completion is not held:
            self.check_after_wait()

    def prepare(self, job: Job) -> bool:
        failure = job.failure
        if failure is not None and self._referee.must_wait(self.dispatcher, job):
            return False
        if not Actor.prepare(self, job):
            return False
        if self.attempt is None:
            self.attempt = self._staging.begin()
            current_attempt.set(self.attempt)
        if failure is not None and failure.contested:
            self._referee.claims.take(self.attempt, failure.contested)
        return True

    async def wait_for_room(self) -> None:
        await super().wait_for_room()
        with waiting_for_output():
            await self._referee.wait_for_room(lambda: self.dispatcher.stopping)

    def end_attempt(self, now: float) -> bool:
        attempt = self.attempt
        assert attempt is not None
        if attempt.error is not None:
            self.fail(attempt.error)
        if not (
            self.interrupted or self.error is not None or self.filling or self._accept(attempt)
        ):
            self.give_back(None)
            return True
        return Actor.end_attempt(self, now) or self._staging.full

    def _accept(self, attempt: Attempt) -> bool:
        """If not, its records run again, and lose no attempt by it."""
        jobs, held = self.jobs, bool(self.calls)
        for job in jobs:
            if job.origin.closed:
                return False
            held |= job.holds > 1
        staging = self._staging
        if staging.is_void(attempt):
            return False
        contested = self._referee.claims.holders or staging.stale_reads(attempt)
        if contested and self._lost_to_another(attempt):
            return False
        self._referee.accept(attempt, self.dispatcher, jobs, held=held)
        self._close(attempt)
        return True

    def _lost_to_another(self, attempt: Attempt) -> bool:
        if not (lost := self._referee.conflicts(attempt)):
            return False
        self._referee.note_conflicts(self.jobs, lost)
        self.dispatcher.counters.add_conflict()
        return True

    def give_back(self, raised: BaseException | None) -> None:
        attempt = self.attempt
        if attempt is not None and (raised or self.error):
            # What it failed on, such as a balance that was too low, may have changed since.
            stale = not self.interrupted and self._staging.stale_reads(attempt)
            if stale and self._lost_to_another(attempt):
                raised = self.error = None
            else:
                self._give_up_claims()
                self._staging.note_failed(attempt, self.jobs)
        super().give_back(raised)

    def _give_up_claims(self) -> None:
        """A record that goes on failing must not keep others from its keys each time."""
        for job in self.jobs:
            if job.failure is not None:
                job.failure.contested = None

    def _let_go(self, calls: list[Call], outcome: Outcome) -> bool:
        if self.attempt is not None:
            self._close(self.attempt)
        return super()._let_go(calls, outcome)

    def _close(self, attempt: Attempt) -> None:
        attempt.close()
        self.attempt = None
        if not attempt.accepted and current_attempt.get() is attempt:
            current_attempt.set(None)  # or what the body sends after its loop would be dropped
        if self._referee.claims.holders:
            self._referee.release_claims(attempt)
