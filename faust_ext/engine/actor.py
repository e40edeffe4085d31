"""One long-lived task that runs an agent's body and draws records for it.

A record succeeds only when its copy asks for the next one with no error noted. Whatever else
ends its turn, an exception, a time-out or a cancellation, leaves it unfinished.
"""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import TYPE_CHECKING, Any

from faust_ext.common.faults import Fault
from faust_ext.common.text import describe_traceback
from faust_ext.core.scheduling.job import UNDECODED, FailureState, Job
from faust_ext.engine.calls import Call, still_running
from faust_ext.engine.lingering import LingeringAttempt
from faust_ext.errors import ConfigurationError
from faust_ext.worker.scope import Completion, current_scope

if TYPE_CHECKING:
    from faust_ext.engine.batches import Batch
    from faust_ext.engine.stage import Stage

log = logging.getLogger("faust_ext.agents.copy")

#: Times in a row that a body may raise without a record in hand.
_MAX_FALSE_STARTS = 7

#: Passes on a yielded value. It returns something to await only if it has to wait.
Emit = Callable[["Actor", Any], Awaitable[None] | None]

#: Stands for one run of a body, in its task and in every task that it starts.
_current_run: ContextVar[object] = ContextVar("faust_ext_run", default=None)
#: The batch that a task was given, or that was in hand when the task was started.
current_batch: ContextVar[Batch | None] = ContextVar("faust_ext_batch", default=None)


class Actor:
    has_failure_policy = True

    def __init__(self, stage: Stage, body: Callable[[Actor], Any], emit: Emit | None) -> None:
        self.stage = stage
        self._body = body
        self._emit = emit
        #: The job in hand, or the batch.
        self.completion: Any = None
        self.batch: Batch | None = None
        #: How many of those gave the body no value.
        self.unseen = 0
        self.started = 0.0
        self.output_waits = 0
        self.interrupted = False
        #: What Faust's sensors are told that the records went through.
        self.stream: Any = None
        #: Fails the record in hand, even if the body goes on.
        self.error: BaseException | None = None
        #: What the attempt in hand has running in executors.
        self.calls: set[Call] = set()
        self._watches: list[Callable[[], None]] = []
        self._current_event = stage.host.current_event
        self._turn: float | None = None
        self._false_starts = 0
        self._this_run: object = None
        #: The task that loops over the stream, which need not be the body's own.
        self.loop_task: asyncio.Task[Any] | None = None
        self.task = stage.faults.spawn(f"an actor of {stage.name}", self._run())

    @property
    def jobs(self) -> Sequence[Job]:
        if self.batch is not None:
            return self.batch.jobs
        return () if self.completion is None else (self.completion,)

    @property
    def filling(self) -> bool:
        return self.batch is not None and self.batch.filling

    @property
    def cancelled_by_drain(self) -> bool:
        """If so, the next owner of its records may already be running them."""
        return self.interrupted and (not self.stage.open or self.stage.has_halted(self.jobs))

    def lane_ends(self) -> Sequence[Job]:
        """The last job that it has of each lane."""
        return self.jobs if self.batch is None else list(self.batch.lane_ends)

    def runs_body(self, task: object) -> bool:
        return task is self.task or task is self.loop_task

    def calls_for(self, task: object) -> set[Call] | None:
        """A task works for the record or batch that was in hand when it was started."""
        owners = [
            each
            for each in (current_batch.get(), self._current_event.get(None))
            if each is not None
        ]
        # If another task draws the records, the body's own tasks inherit no owner.
        drawn_elsewhere = not owners and self.loop_task is not self.task
        if self.runs_body(task) or drawn_elsewhere or self.completion in owners:
            return None if self.completion is None else self.calls
        attempts = self.stage.lingering.attempts
        return next((attempts[owner].calls for owner in owners if owner in attempts), None)

    def note_waiters(self) -> None:
        """The body may begin to wait for a task long after that task made its call."""
        for call in still_running(self.calls):
            call.note_waiters()

    def __aiter__(self) -> Actor:
        return self

    async def __anext__(self) -> Any:
        try:
            stage = self.stage
            if _current_run.get() is not self._this_run:
                self.check_reader()
            now = monotonic()
            if self.completion is not None and self.conclude(now):
                await stage.lingering.wait_for_room()
                self.check_after_wait()
                now = monotonic()
            ready, scheduler = stage.lanes.ready, stage.scheduler
            body_waited = self._turn is not scheduler.ends
            while True:
                if stage.open and ready and now < stage.lease.ends:
                    turn = scheduler.ends or scheduler.begin(now)
                    if now > turn and not body_waited:
                        await scheduler.give_way()
                    else:
                        self._turn = turn
                        job = ready.popleft()
                        if self.prepare(job):
                            self.completion = job
                            self.started = now
                            self._current_event.set(job)
                            return job.value
                elif stage.stopping:
                    break
                else:
                    await scheduler.idle()
                self.check_after_wait()
                now = monotonic()
                body_waited = False
        except Exception as error:
            self.broke(error)
            raise
        raise StopAsyncIteration

    def check_reader(self) -> None:
        """End a task that has outlived its body, and would mark the next run's record done."""
        if _current_run.get() is not self._this_run:
            raise asyncio.CancelledError("the body that started this task has ended")

    def check_after_wait(self, filling: Batch | None = None) -> None:
        self.check_reader()
        if self.completion is not filling or (filling and not filling.filling):
            raise ConfigurationError(
                f"Two tasks of {self.stage.agent} wait for a record of one stream. Ask for one at "
                "a time, and raise concurrency= instead."
            )

    def prepare(self, job: Any) -> bool:
        """Whether a job from ``ready`` can run. If not, it has been put where it belongs."""
        stage = self.stage
        unusual = not stage.simple or job.failure is not None or job.origin.closed
        if unusual and not stage.admit(job):
            return False
        if job.value is UNDECODED:
            try:
                job.value = job.origin.decode(job.record)
            except Exception as error:
                stage.failures.failed(job, error)
                return False
        stage.started += 1
        if stage.observers.listening:
            self._watches.append(stage.observers.record_started(self.stream, job))
        return True

    def broke(self, error: Exception) -> None:
        """Our own bookkeeping raised, so some job may now be in no queue at all."""
        self.stage.faults.fail(Fault("scheduling failed", error, self.stage.agent))

    def _unwatch(self) -> None:
        watched, self._watches = self._watches, []
        for ended in reversed(watched):  # tracing contexts nest
            ended()

    def conclude(self, now: float) -> bool:
        """The body has asked for more. Says whether the attempt may be lingering."""
        if self.interrupted or self.error is not None or (self.batch and self.batch.filling):
            self._give_back(None)
            return True
        if self._watches:
            self._unwatch()
        self._false_starts = 0
        if self.batch is None and not (self.unseen or self.calls):
            job, self.completion = self.completion, None
            self.stage.succeed(job, now - self.started)
            return False
        stage, jobs, batch = self.stage, self.jobs, self.batch
        unseen, seconds = self.unseen, now - self.started

        def succeed(refusal: BaseException | None) -> None:
            if refusal is not None:
                _run_again(stage, jobs, batch, refusal)
                return
            stage.unseen += unseen
            for job in jobs:
                taken = batch is not None and job not in batch.lane_ends
                stage.succeed(job, seconds, follower_taken=taken)
            stage.wake()

        self.note_waiters()
        # A call that the body has not waited for was meant to run in the background.
        return self._end_turn([call for call in still_running(self.calls) if call.awaited], succeed)

    def _end_turn(self, calls: list[Call], outcome: Callable[[BaseException | None], None]) -> bool:
        """Free this copy now, and the lanes once these calls have ended."""
        if calls:
            attempt = LingeringAttempt(self.jobs, self.lane_ends(), set(calls), outcome)
            self.stage.lingering.attempts[self.completion] = attempt
        if self.calls:
            self.calls = set()
        self.completion = self.batch = None
        self.unseen = 0
        if not calls:
            outcome(None)
        return bool(calls)

    def interrupt(self, error: BaseException | None) -> None:
        """Cancel the record in hand. With no error, that does not count as an attempt."""
        self.note_waiters()
        self.interrupted = True
        self.error = self.error or error
        self.task.cancel()

    def output_failed(self, completion: Any, error: BaseException) -> None:
        if completion is self.completion:
            self.error = self.error or error
        elif attempt := self.stage.lingering.attempts.get(completion):
            attempt.refusal = attempt.refusal or error
        elif not (completion.failure if isinstance(completion, Job) else completion.given_back):
            # Later records of its lane may have run since, so only a restart can put it right.
            job = getattr(completion, "jobs", (completion,))[0]
            self.stage.failures.surrender("Kafka refused what was sent for a record", job, error)
            return
        held: Completion = completion
        held.release()

    def _give_back(self, raised: BaseException | None) -> None:
        """End the turn of the jobs in hand without success."""
        stage = self.stage
        error = self.error if self.interrupted else raised or self.error
        if self.interrupted and hasattr(self.task, "uncancel"):
            while self.task.uncancel():
                pass
        jobs, batch = self.jobs, self.batch
        self.error = None
        self.interrupted = False
        self._false_starts = 0
        self._unwatch()
        self.note_waiters()
        for call in still_running(self.calls):
            call.abandon()
        self._end_turn(
            still_running(self.calls),
            lambda refusal: _run_again(stage, jobs, batch, error or refusal),
        )

    async def _run(self) -> None:
        stage = self.stage
        current_scope.set(self)
        while not stage.stopping:
            try:
                await self._run_body()
            except GeneratorExit:
                raise
            except BaseException as error:
                if stage.stopping or not await self._survive(error):
                    return
            else:
                if self.interrupted and not stage.stopping:
                    self._give_back(None)  # it caught the cancellation and left its loop
                    continue
                if stage.worker.ending:
                    self._leave_unfinished()
                elif not stage.stopping:
                    self._surrender("an agent returned", None)
                return

    async def _run_body(self) -> None:
        self._this_run = object()
        _current_run.set(self._this_run)
        try:
            await self._run_and_emit()
        finally:
            # A reader can outlive the body, as when a sibling in ``gather`` raises.
            self._this_run = object()
            reader, self.loop_task = self.loop_task, None
            if (
                reader
                and reader is not self.task
                and reader.cancel()
                and self.completion is not None
            ):
                await asyncio.wait([reader])  # or the next attempt would overlap this one

    async def _run_and_emit(self) -> None:
        running = self._body(self)
        if not inspect.isasyncgen(running):
            await running
            return
        emit = self._emit
        try:
            async for value in running:
                if emit is not None and (waiting := emit(self, value)) is not None:
                    await waiting
        finally:
            await running.aclose()

    async def _survive(self, error: BaseException) -> bool:
        """Deal with what the body raised, and say whether to start it afresh."""
        ours = self.interrupted and isinstance(error, asyncio.CancelledError)
        if not ours and self.stage.faults.is_fatal(error):
            self._surrender(f"an agent raised {type(error).__name__}", error)
            return False
        if self.completion is not None:
            await self._let_new_tasks_start()
            self._give_back(error)
            await self.stage.lingering.wait_for_room()
            return True
        self._false_starts += 1
        if self._false_starts >= _MAX_FALSE_STARTS:
            self._surrender("an agent keeps raising before it takes a record", error)
            return False
        if self is self.stage.actors[0]:
            trace = describe_traceback(error)
            log.error("%s raised outside its loop, and starts again:\n%s", self.stage.agent, trace)
        await asyncio.sleep(0.05 * 2**self._false_starts)
        return True

    async def _let_new_tasks_start(self) -> None:
        """A task that the body made just before it raised has not yet made its call."""
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            if self.stage.stopping or not self.interrupted:
                raise

    def _leave_unfinished(self) -> None:
        """The jobs in hand keep their lanes for good."""
        self._end_turn(still_running(self.calls), lambda refusal: None)

    def _surrender(self, cause: str, error: BaseException | None) -> None:
        jobs = self.jobs
        self._leave_unfinished()
        if jobs:
            self.stage.failures.surrender(cause, jobs[0], error)
        else:
            self.stage.faults.fail(Fault(cause, error, self.stage.agent))


def _run_again(
    stage: Stage, jobs: Sequence[Job], batch: Batch | None, error: BaseException | None
) -> None:
    """With no error, the turn does not count as an attempt."""
    for job in jobs:
        # The body may have changed the value.
        job.value, job.event = UNDECODED, None
    if batch is not None:
        batch.given_back = True
    if error is not None and len(jobs) == 1 and not (batch and batch.filling):
        stage.failures.failed(jobs[0], error)
        return
    if error is not None:
        stage.failures.log.note(f"A batch of {len(jobs)} failed; each runs alone", error)
        for job in jobs:
            job.failure = job.failure or FailureState()
    stage.lanes.ready.extendleft(reversed(jobs if batch is None else batch.lane_firsts))
    stage.wake()
