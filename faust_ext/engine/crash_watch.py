"""Finds the record that kills a worker, by writing down what is about to run.

``core/scheduling/casebook.py`` has the idea. One task serves the whole worker, since a suspect must
run with nothing of any other agent beside it. Each stage's ``CrashGuard`` holds the jobs meanwhile.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Literal, Protocol

from faust_ext.core.offsets.crash_notes import Case
from faust_ext.core.scheduling.casebook import Casebook
from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.patience import Patience
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.state import Worker

log = logging.getLogger("faust_ext.agents.quarantine")

_POLL_SECONDS = 0.002
#: Records wait no longer than this for a commit, and then run without.
_SAVE_SECONDS = 3.0
#: How long a suspect's turn waits for an actor, and a rest may outlast the turn that it mirrors.
_START_SECONDS, _MOST_EXTRA_REST = 30.0, 60.0

#: How a suspect's turn stands. "stopped" is by a rebalance, a pause or the like.
TurnState = Literal["waiting", "running", "ended", "failed", "stopped"]


class Guard(Protocol):
    """One stage, as the watch needs it. ``CrashGuard`` explains each method."""

    agent: str
    suspects: dict[Job, Casebook]

    @property
    def is_holding(self) -> bool: ...

    @property
    def wants_commit(self) -> bool: ...

    @property
    def has_succeeded(self) -> bool: ...

    def begin_wave(self) -> None: ...

    def end_wave(self, *, saved: bool) -> None: ...

    def gate_changed(self) -> None: ...

    def running(self) -> dict[Job, float]: ...

    def suspect(self, jobs: Iterable[Job]) -> None: ...

    def can_run(self, job: Job) -> bool: ...

    def let_run(self, job: Job | None) -> None: ...

    def turn_state_of(self, job: Job) -> TurnState: ...

    def give_back(self, job: Job) -> None: ...


class CrashWatch:
    """Makes the commits that records wait for, and runs suspects one at a time."""

    def __init__(self, worker: Worker, faults: FaultHandler) -> None:
        self._worker = worker
        self._faults = faults
        self._save: Callable[[], Awaitable[bool]] | None = None
        self._task: asyncio.Task[None] | None = None
        self._patience = Patience()
        self.guards: list[Guard] = []
        #: While set, no record starts but the suspect whose turn it is.
        self.closed = False
        #: Whether a commit names a suspect as running alone.
        self.inquiring = False

    def save_with(self, save: Callable[[], Awaitable[bool]]) -> None:
        """Until then there are no commits to write in, and so no watch."""
        self._save = save

    def watch(self, guards: Sequence[Guard]) -> None:
        self.guards = list(guards)

    @property
    def active(self) -> bool:
        return self._save is not None

    def suspect_running(self, *, but: Sequence[Job]) -> int:
        """Put every other running record under suspicion, and say how many there are."""
        count = 0
        for guard in self.guards:
            others = guard.running().keys() - but
            guard.suspect(others)
            count += len(others)
        return count

    def attend(self) -> None:
        """A guard has begun to hold a job."""
        if self._task is None or self._task.done():
            self._task = self._faults.spawn("the watch for crashes", self._run())

    def close_gate(self) -> None:
        self._set_gate(closed=True)
        self.attend()

    def _set_gate(self, *, closed: bool) -> None:
        if closed != self.closed:
            self.closed = closed
            for guard in self.guards:
                guard.gate_changed()

    async def _run(self) -> None:
        while not self._worker.ending:
            if any(guard.suspects for guard in self.guards):
                await self._try_suspects()
            elif self.closed:
                await self._commit()  # or the last suspect would be blamed for what runs next
                self._set_gate(closed=any(guard.suspects for guard in self.guards))
            elif due := [guard for guard in self.guards if guard.wants_commit]:
                for guard in due:
                    guard.begin_wave()
                saved = await self._commit()
                for guard in due:
                    guard.end_wave(saved=saved)
            elif any(guard.is_holding for guard in self.guards):
                await asyncio.sleep(_POLL_SECONDS)
            else:
                return

    async def _commit(self) -> bool:
        assert self._save is not None
        deadline = time.monotonic() + _SAVE_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            saving = asyncio.ensure_future(self._save())
            await asyncio.wait([saving], timeout=left)
            if saving.done() and saving.result():
                return True
            await asyncio.sleep(min(left, 0.05))
        return False

    async def _try_suspects(self) -> None:
        """Those that have ended a worker go first, so that nothing else has started yet."""

        def deaths(entry: tuple[Guard, Job, Casebook]) -> int:
            return entry[2].cases.get(entry[1].record.offset, Case()).deaths

        queue = [(guard, *each) for guard in self.guards for each in guard.suspects.items()]
        random.shuffle(queue)  # so that each death gives others the long turns
        books = {book for _, _, book in queue}
        count = max(len(queue), sum(len(book.suspects) for book in books))
        for guard, job, book in sorted(queue, key=deaths, reverse=True):
            if job in guard.suspects and not self._worker.ending:
                case = book.open_case(job.record.offset)
                await self._try(
                    guard, job, book, self._patience.for_turn(case, count, time.monotonic())
                )

    async def _try(self, guard: Guard, job: Job, book: Casebook, patience: float) -> None:
        offset = job.record.offset
        case = book.open_case(offset)
        await self._wait_for_the_others(patience)
        if case.unexplained and case.deaths % 2 and job.failure is None and guard.can_run(job):
            # Whoever kills workers for another reason does so now too, and that clears the record.
            book.note_resting(offset)
            await self._commit()
            past_last_turn = book.opened_at + case.alone_until - time.monotonic()
            rest = max(patience, min(past_last_turn, patience + _MOST_EXTRA_REST)) + 1
            await self._wait(lambda: not guard.can_run(job), rest)
        if not guard.can_run(job):
            book.call_off()
            guard.give_back(job)
            return
        if case.deaths:
            log.warning(
                "%s: %s runs alone, having ended %d worker(s)", guard.agent, job.place, case.deaths
            )
        case.witnessed |= guard.has_succeeded
        began = time.monotonic()
        until = math.ceil(began + patience - book.opened_at)
        book.note_alone(offset, until, in_company=self._newest_start() is not None)
        self.inquiring = True
        await self._commit()
        guard.let_run(job)
        await self._wait(lambda: guard.turn_state_of(job) != "waiting", _START_SECONDS)
        await self._wait(lambda: guard.turn_state_of(job) != "running", patience)
        self._patience.note_turn(case, time.monotonic() - began)
        state = guard.turn_state_of(job)
        guard.let_run(None)
        if self._worker.ending:
            return  # the last commit will say whether it is to blame
        self.inquiring = False
        if state in ("running", "ended"):
            book.acquit(offset, still_running=state == "running")
        elif state == "failed":
            book.note_failed(offset)
        else:
            book.call_off()

    def _newest_start(self) -> float | None:
        return max((at for each in self.guards for at in each.running().values()), default=None)

    async def _wait_for_the_others(self, patience: float) -> None:
        """One that has run for that long without harm is not waited for."""

        def quiet() -> bool:
            start = self._newest_start()
            return start is None or time.monotonic() - start >= patience

        await self._wait(quiet, patience)

    async def _wait(self, condition: Callable[[], bool], seconds: float) -> None:
        began = time.monotonic()
        while not (condition() or self._worker.ending):
            if (waited := time.monotonic() - began) >= seconds:
                return
            await asyncio.sleep(min(0.05, _POLL_SECONDS + waited / 10))
