"""Decides whether an attempt that has run to its end may succeed, and stages it if so."""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from faust_ext.core.scheduling.graph import GraphJob
from faust_ext.core.scheduling.job import FailureState, Job
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.core.transactions.claims import Claims
from faust_ext.core.transactions.staging import Staging
from faust_ext.core.transactions.writes import Name, Write
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.exactly_once.trials import Trials
from faust_ext.engine.ports import WritesRefused

log = logging.getLogger("faust_ext.agents.transactions")

_ROOM_POLL_SECONDS = 0.002

_Waiter = tuple[Dispatcher, Job]


class Referee:
    """One for all the stages of a worker, since they share its tables and its transaction."""

    def __init__(self, limit: int) -> None:
        self.staging = Staging(limit)
        self.claims: Claims[_Waiter] = Claims()
        #: None until the worker has a connection to Kafka.
        self.trials: Trials | None = None
        #: Whether Kafka has ever refused a write, so that some may need a trial.
        self.has_doubts = False
        self._room = asyncio.Lock()
        self._on_restart: list[Callable[[], None]] = []

    def try_writes_with(self, trials: Trials) -> None:
        self.trials, self.has_doubts = trials, False
        self._room = asyncio.Lock()

    def on_restart(self, forget_uncommitted: Callable[[], None]) -> None:
        self._on_restart.append(forget_uncommitted)

    # Before an attempt.

    async def wait_for_room(self, stopping: Callable[[], bool]) -> None:
        if self.staging.full:
            async with self._room:  # so that one actor polls, and not thousands
                while self.staging.full and not stopping():
                    await asyncio.sleep(_ROOM_POLL_SECONDS)

    def must_wait(self, dispatcher: Dispatcher, job: Job) -> bool:
        """Whether another attempt has a claim that the job needs. If so, the job is kept."""
        wanted = job.failure and job.failure.contested
        return bool(wanted and self.claims.must_wait((dispatcher, job), wanted))

    def tick(self) -> None:
        _requeue(self.claims.forgotten())

    # At its end.

    async def check_writes(self, attempt: Attempt, *, failed_before: bool) -> None:
        """Wait for the sends that it has begun, and fail it if Kafka would refuse any write."""
        while attempt.expected:
            await asyncio.sleep(0)
            if attempt.expected:
                await asyncio.sleep(_ROOM_POLL_SECONDS)
        writes = [*attempt.sends, *attempt.changes.values()]
        doubtful = self.doubtful(writes, failed_before=failed_before)
        if doubtful and attempt.error is None and (error := await self.try_writes(doubtful)):
            attempt.fail(error)

    def doubtful(self, writes: list[Write], *, failed_before: bool) -> list[Write]:
        if self.trials is None or not self.has_doubts:
            return []
        return self.trials.doubtful(writes, failed_before=failed_before)

    async def try_writes(self, writes: list[Write]) -> BaseException | None:
        assert self.trials is not None
        return await self.trials.first_refusal(writes)

    def conflicts(self, attempt: Attempt) -> dict[Name, bool]:
        """The keys on which it has lost to another attempt, as it would have to claim them."""
        stale = self.staging.stale_reads(attempt)
        lost = {name: name in attempt.changes for name in stale}
        if self.claims.holders and attempt.changes:
            lost |= dict.fromkeys(self.claims.in_the_way(attempt, attempt.changes), True)
        return lost

    def note_conflicts(self, jobs: Sequence[Job], lost: dict[Name, bool]) -> None:
        """A single record's next attempt claims these keys too.

        A batch is only taken apart, since nothing tells which of its records used which key.
        """
        for job in jobs:
            failure = job.failure = job.failure or FailureState()
            if len(jobs) == 1:
                before = failure.contested or {}
                failure.contested = before | {n: c or before.get(n, False) for n, c in lost.items()}

    def accept(
        self, attempt: Attempt, dispatcher: Dispatcher | None, jobs: Sequence[Job], *, held: bool
    ) -> None:
        """``held`` is whether anything but the body holds a job, or will for a while."""
        staging = self.staging
        lanes = partial(_lanes, dispatcher, jobs) if held or staging.has_held else None
        staging.accept(attempt, jobs, lanes)

    def release_claims(self, attempt: Attempt) -> None:
        _requeue(self.claims.release(attempt))

    # Going back to the last commit.

    def note_refusal(self, refusal: WritesRefused) -> None:
        """Kafka has refused output of records that had succeeded, so they must run again."""
        assert self.trials is not None
        for topic in {write.topic for write in refusal.writes}:
            self.trials.refusals.note_refused(topic)
        self.has_doubts = True
        self.staging.give_up()
        log.warning(
            "Kafka refused a write (%r). The worker goes back to its last commit, and from now on "
            "tries such writes before their record succeeds, so that only that record fails.",
            refusal.error,
        )

    def restart(self) -> None:
        """A generation begins in which nothing has carried on."""
        if self.staging.broken:
            for forget_uncommitted in self._on_restart:
                forget_uncommitted()
        self.staging.restart()


def _requeue(waiters: Sequence[_Waiter]) -> None:
    for dispatcher, job in reversed(waiters):
        dispatcher.lanes.requeue_first((job,))
        dispatcher.wake()


def _lanes(dispatcher: Dispatcher | None, jobs: Sequence[Job]) -> Iterator[Hashable]:
    """All that a record keeps its order in, so that no commit has it without those before it."""
    for job in jobs:
        assert dispatcher is not None
        for lane in dispatcher.key_extractor.lanes_of(job):
            yield dispatcher, job.origin.partition, lane
        if job.origin.tombstones is not None and job.key is not None:
            yield dispatcher, job.origin.tp, job.key
        if isinstance(job, GraphJob) and job.position is not None:
            yield dispatcher, job.position[0]
