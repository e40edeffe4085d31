"""One of the long-lived tasks that run an agent's body, and the record that it has in hand.

A record succeeds only when its actor is asked for the next one with no error noted. Whatever else
ends its attempt, an exception, a time-out or a cancellation, leaves it unfinished.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from time import monotonic

from faust_ext.common.faults import Fault
from faust_ext.core.scheduling.job import UNDECODED, Job
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.engine.batch import Batch, current_batch
from faust_ext.engine.calls import Call, still_running
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.lingering import LingeringAttempt, LingeringAttempts, Outcome
from faust_ext.engine.output_tracker import OutputTracker
from faust_ext.engine.ports import Observers
from faust_ext.engine.sink_output import SinkOutput
from faust_ext.errors import ConfigurationError, RecordTimeout
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.scope import Completion, waiting_for_output

#: Stands for one run of a body, in its task and in every task that it starts.
_current_run: ContextVar[object] = ContextVar("faust_ext_run", default=None)


class Actor:
    """An async iterator of values for the body, and the ``Scope`` of all that the body sends.

    It starts ``run(self)`` as its task.
    """

    has_failure_policy = True

    # There may be thousands, and most of these are read for every record.
    __slots__ = (
        "__weakref__",
        "_current_event",
        "_extended",
        "_false_starts",
        "_faults",
        "_filtered",
        "_lingering",
        "_observers",
        "_outputs",
        "_tell_observers",
        "_this_run",
        "_turn",
        "agent",
        "attempt",
        "batch",
        "calls",
        "completion",
        "dispatcher",
        "error",
        "found_full_at",
        "index",
        "interrupted",
        "loop_task",
        "output_waits",
        "stage_name",
        "started",
        "stream",
        "task",
    )

    def __init__(
        self,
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
        self.stage_name = stage_name
        self.index = index
        self.dispatcher = dispatcher
        self.agent = dispatcher.agent
        self._lingering = lingering
        self._observers = observers
        self._current_event = current_event
        self._faults = faults
        #: The job in hand, or the batch.
        self.completion: Job | Batch | None = None
        self.batch: Batch | None = None
        #: What the record in hand has staged. Only a ``StagingActor`` has one.
        self.attempt: Attempt | None = None
        #: How many of the jobs in hand gave the body no value, because of a filter.
        self._filtered = 0
        #: When the attempt began, or was last seen to be waiting for output or for its batch.
        self.started = 0.0
        self.output_waits = 0
        self.found_full_at = 0.0
        #: A job or batch, and the seconds by which its time-out has been put off.
        self._extended: tuple[object, float] = None, 0.0
        #: The attempt cannot succeed any more, and what the body raises is not the record's error.
        self.interrupted = False
        #: Fails the record in hand, even if the body goes on.
        self.error: BaseException | None = None
        #: What Faust's sensors are told that the records went through.
        self.stream: object = None
        #: What the attempt in hand has running in executors.
        self.calls: set[Call] = set()
        self._outputs = OutputTracker(dispatcher, self.fail, self.mark_interrupted)
        #: Each tells the observers that the attempt at one of the jobs in hand has ended.
        self._tell_observers: list[Callable[[BaseException | None], None]] = []
        #: The scheduler's turn in which it last took a record.
        self._turn: float | None = None
        self._false_starts = 0
        self._this_run: object = None
        #: The task that loops over the stream, which need not be the body's own.
        self.loop_task: asyncio.Task[object] | None = None
        self.task = faults.spawn(f"an actor of {stage_name}", run(self))

    @property
    def jobs(self) -> Sequence[Job]:
        held = self.completion
        if held is None:
            return ()
        return (held,) if isinstance(held, Job) else held.jobs

    @property
    def filling(self) -> bool:
        return self.batch is not None and self.batch.filling

    @property
    def cancelled_by_drain(self) -> bool:
        """If so, the next owner of its records may already be running them."""
        dispatcher = self.dispatcher
        return self.interrupted and (not dispatcher.open or dispatcher.has_halted(self.jobs))

    def lane_ends(self) -> Sequence[Job]:
        """The last job that it has of each lane."""
        return self.jobs if self.batch is None else list(self.batch.lane_ends)

    # The body, and the tasks that it starts.

    def begin_run(self) -> None:
        """The body is about to be called, in the running task."""
        self._this_run = object()
        _current_run.set(self._this_run)

    def end_run(self) -> asyncio.Task[object] | None:
        """Returns the task that looped over the stream, if that was not the body's own."""
        self._this_run = object()
        reader, self.loop_task = self.loop_task, None
        return None if reader is self.task else reader

    def count_false_start(self) -> int:
        """The body raised with no record in hand. Returns how often it has, since it had one."""
        self._false_starts += 1
        return self._false_starts

    def set_stream(self, stream: object) -> None:
        self.stream = stream

    def set_loop_task(self, task: asyncio.Task[object] | None) -> None:
        self.loop_task = task

    def runs_body(self, task: object) -> bool:
        return task is self.task or task is self.loop_task

    def calls_for(self, task: object) -> set[Call] | None:
        """Where a call by this task belongs, or None if it works for no unfinished attempt.

        A task works for the record or batch that was in hand when it was started.
        """
        inherited = current_batch.get(), self._current_event.get(None)
        owners = [each for each in inherited if each is not None]
        # If another task draws the records, the body's own tasks inherit no owner.
        drawn_elsewhere = not owners and self.loop_task is not self.task
        if self.runs_body(task) or drawn_elsewhere or self.completion in owners:
            return None if self.completion is None else self.calls
        return next((attempt.calls for attempt in map(self._lingering.of, owners) if attempt), None)

    def _note_waiters(self) -> None:
        """The body may begin to wait for a task long after that task made its call."""
        for call in still_running(self.calls):
            call.note_waiters()

    def check_reader(self) -> None:
        """End a task that has outlived its body, and would mark the next run's record done."""
        if _current_run.get() is not self._this_run:
            raise asyncio.CancelledError("the body that started this task has ended")

    def check_after_wait(self, filling: Batch | None = None) -> None:
        """Raise if another task took a record from this actor while the caller waited."""
        self.check_reader()
        if self.completion is not filling or (filling and not filling.filling):
            raise ConfigurationError(
                f"Two tasks of {self.agent} wait for a record of one stream. Ask for one at "
                "a time, and raise concurrency= instead."
            )

    # Beginning an attempt.

    def __aiter__(self) -> Actor:
        return self

    async def __anext__(self) -> object:
        try:
            dispatcher = self.dispatcher
            if _current_run.get() is not self._this_run:
                self.check_reader()
            output = self._outputs.current
            if output is not None and output.awaited:
                await Actor.check_output(self)
            now = monotonic()
            if self.completion is not None and self.end_attempt(now):
                await self.wait_for_room()
                self.check_after_wait()
                now = monotonic()
            ready, scheduler = dispatcher.lanes.ready, dispatcher.scheduler
            body_waited = self._turn is not scheduler.ends
            while True:
                if (
                    dispatcher.open
                    and ready
                    and now < dispatcher.lease.ends
                    and (not (paced := dispatcher.paced) or dispatcher.flow.lets_next_start(now))
                ):
                    turn = scheduler.ends or scheduler.begin(now)
                    if now > turn and not body_waited:
                        await scheduler.give_way()
                    else:
                        self._turn = turn
                        # Hot path: the job is taken straight from the lanes' queue.
                        job = ready.popleft()
                        if self.prepare(job):
                            if paced:
                                dispatcher.flow.started((job,), now)
                            self.completion = job
                            self.started = now
                            self._current_event.set(job)
                            return job.value
                elif dispatcher.stopping:
                    break
                else:
                    await scheduler.idle()
                self.check_after_wait()
                now = monotonic()
                body_waited = False
        except Exception as error:
            self.scheduling_failed(error)
            raise
        raise StopAsyncIteration

    def prepare(self, job: Job) -> bool:
        """Whether a job from ``ready`` can run. If not, it has been put where it belongs."""
        dispatcher = self.dispatcher
        unusual = not dispatcher.admits_all or job.failure is not None or job.origin.closed
        if unusual and not dispatcher.admission.admit(job):
            return False
        if job.value is UNDECODED:
            try:
                job.value = job.origin.decode(job.record)
            except Exception as error:
                dispatcher.decoding_failed(job, error)
                return False
        # Hot path: the counter is changed here to save a call.
        dispatcher.counters.started += 1
        if self._observers.listening:
            self._tell_observers.append(self._observers.record_started(self.stream, job))
        return True

    def prepare_follower(self, job: Job) -> bool:
        """Whether it can join the batch in hand. If not, it stays as it is, in its lane."""
        dispatcher = self.dispatcher
        if not dispatcher.admission.lets_follow(job):
            return False
        if job.value is UNDECODED:
            try:
                job.value = job.origin.decode(job.record)
            except Exception:
                return False  # ``prepare`` meets the error again, and reports it
        dispatcher.counters.started += 1
        if self._observers.listening:
            self._tell_observers.append(self._observers.record_started(self.stream, job))
        return True

    def hold_batch(self, batch: Batch) -> None:
        """The batch is about to get its first job, so a drain must wait for it."""
        self.completion = self.batch = batch

    def start_batch(self, batch: Batch) -> None:
        """The batch goes to the body, and its time-out runs from here."""
        batch.mark_filled()
        current_batch.set(batch)
        self.started = monotonic()
        if self.dispatcher.paced:
            self.dispatcher.flow.started(batch.jobs, self.started)

    async def wait_for_room(self) -> None:
        """Take no further record while too many of the stage's attempts linger."""
        await self._lingering.wait_for_room()

    def scheduling_failed(self, error: Exception) -> None:
        """Our own bookkeeping raised, so some job may be in no queue at all."""
        self._faults.fail(Fault("scheduling failed", error, self.agent))

    # During an attempt.

    def note_filtered(self) -> None:
        self._filtered += 1

    def fail(self, error: BaseException) -> None:
        """Fail the attempt, whatever the body goes on to do. An earlier error stands."""
        self.error = self.error or error

    def step_raised(self, error: BaseException) -> None:
        """A filter or processor raised, which fails the attempt even if the body catches it."""
        if not self.interrupted:
            self.error = error

    def mark_interrupted(self) -> None:
        """The records in hand run again, whatever the body does, and lose no attempt by it."""
        self.interrupted = True

    def interrupt(self, error: BaseException | None) -> None:
        """Cancel the record in hand. With no error, that does not count as an attempt."""
        self._note_waiters()
        self.interrupted = True
        self.error = self.error or error
        self.task.cancel()

    def tick(self, now: float, timeout: float | None) -> None:
        """Enforce ``timeout``. A wait for output, or for a batch to fill, starts it afresh."""
        if self.calls:
            self._note_waiters()
        if self.output_waits:
            self._outputs.stop_waiting_if_held_back()
        if self.output_waits or self.filling:
            self.started = now
        elif timeout and now - self.started >= timeout + self._extra_time and not self.interrupted:
            self.interrupt(RecordTimeout(f"still running after timeout={timeout:g} seconds"))

    def excuse(self, seconds: float, *, from_stall: bool) -> None:
        """It has waited that long for its turn at something, which ``timeout`` does not count."""
        if from_stall:
            self.started = min(self.started + seconds, monotonic())
        else:
            self._extended = self.completion, self._extra_time + seconds

    @property
    def _extra_time(self) -> float:
        attempt, seconds = self._extended
        return seconds if attempt is self.completion else 0.0

    def output_failed(self, completion: Completion, error: BaseException) -> None:
        assert isinstance(completion, Job | Batch)
        if completion is self.completion:
            self.fail(error)
        elif attempt := self._lingering.of(completion):
            attempt.output_failed(error)
        elif not (completion.failure if isinstance(completion, Job) else completion.given_back):
            # Later records of its lane may have run since, so only a restart can put it right.
            job = completion if isinstance(completion, Job) else completion.jobs[0]
            cause = "Kafka refused what was sent for a record"
            self.dispatcher.failures.surrender(cause, job, error)
            return
        completion.release()

    def track_output(self) -> SinkOutput | None:
        if self.completion is None or not self._task_works_for_attempt():
            return None
        return self._outputs.track(self.completion, staged=self.attempt is not None)

    def begin_flush(self) -> bool:
        if self.completion is None or not self._task_works_for_attempt():
            return False
        self._outputs.note_awaited()
        return True

    def raise_if_output_lost(self) -> None:
        if self._task_works_for_attempt():
            self._outputs.raise_if_lost()

    def _task_works_for_attempt(self) -> bool:
        """Whether the running task works for the attempt in hand, not for an earlier record."""
        task = asyncio.current_task()
        return task is self.task or self.calls_for(task) is self.calls

    def surrender(self, cause: str, error: BaseException) -> None:
        """End the worker over the record in hand, which stays unfinished if the body goes on."""
        self.interrupted = True
        self.dispatcher.failures.blame_and_surrender(cause, self.jobs, error)

    # Ending an attempt.

    async def check_output(self) -> None:
        """Await it before ending an attempt, which may have to wait for its sinks."""
        output, held = self._outputs.current, self.completion
        if output is None or not output.awaited or self.interrupted or self.error is not None:
            return
        with waiting_for_output():
            await output.wait()
        if self.completion is not held:
            self.check_after_wait()

    def end_attempt(self, now: float) -> bool:
        """The body has asked for more. Says whether the attempt may be lingering."""
        if self.interrupted or self.error is not None or (self.batch and self.batch.filling):
            self.give_back(None)
            return True
        if self._tell_observers:
            self._report_end(None)
        self._false_starts = 0
        job = self.completion
        if isinstance(job, Job) and not (self._filtered or self.calls):
            self.completion = None
            dispatcher = self.dispatcher
            if dispatcher.paced:
                dispatcher.setbacks.succeeded((job,), self.started, filtered=False)
            output = self._outputs.current and self._outputs.attempt_succeeded()
            dispatcher.succeed(job, now - self.started, output)
            return False
        return self._succeed_after_calls(now - self.started)

    def _succeed_after_calls(self, seconds: float) -> bool:
        dispatcher, jobs, batch, filtered = self.dispatcher, self.jobs, self.batch, self._filtered
        started, output = self.started, self._outputs.attempt_succeeded()

        def succeed(refusal: BaseException | None) -> None:
            if refusal is not None:
                dispatcher.run_again(jobs, batch, refusal, started)
                return
            if dispatcher.paced:
                dispatcher.setbacks.succeeded(jobs, started, filtered=filtered == len(jobs))
            dispatcher.counters.add_filtered(filtered)
            for job in jobs:
                taken = batch is not None and job not in batch.lane_ends
                dispatcher.succeed(job, seconds, output, follower_taken=taken)
            dispatcher.wake()

        self._note_waiters()
        # A call that the body has not waited for was meant to run in the background.
        return self._let_go([call for call in still_running(self.calls) if call.awaited], succeed)

    def give_back(self, raised: BaseException | None) -> None:
        """End the attempt at the jobs in hand without success."""
        error = self.error if self.interrupted else raised or self.error
        if self.interrupted and hasattr(self.task, "uncancel"):
            while self.task.uncancel():
                pass
        jobs, batch, started = self.jobs, self.batch, self.started
        self._outputs.attempt_failed()
        self.error = None
        self.interrupted = False
        self._extended = None, 0.0
        self._false_starts = 0
        self._report_end(error)
        self._note_waiters()
        for call in still_running(self.calls):
            call.abandon()
        self._let_go(
            still_running(self.calls),
            lambda refusal: self.dispatcher.run_again(jobs, batch, error or refusal, started),
        )

    def leave_unfinished(self) -> None:
        """The jobs in hand keep their lanes for good."""
        self._outputs.attempt_failed()
        self._let_go(still_running(self.calls), lambda refusal: None)

    def give_up(self, cause: str, error: BaseException | None) -> None:
        """The body has ended and will not start again, so end the worker."""
        jobs = self.jobs
        self.leave_unfinished()
        if jobs:
            self.dispatcher.failures.blame_and_surrender(cause, jobs, error)
        else:
            self._faults.fail(Fault(cause, error, self.agent))

    def _report_end(self, error: BaseException | None) -> None:
        reports, self._tell_observers = self._tell_observers, []
        for report in reversed(reports):  # tracing contexts nest
            report(error)

    def _let_go(self, calls: list[Call], outcome: Outcome) -> bool:
        """Free this actor at once, and the lanes when these calls have ended."""
        if calls:
            attempt = LingeringAttempt(self.jobs, self.lane_ends(), set(calls), outcome)
            self._lingering.add(self.completion, attempt)
        if self.calls:
            self.calls = set()
        self.completion = self.batch = None
        self._filtered = 0
        if not calls:
            outcome(None)
        return bool(calls)
