"""Holds one stage's jobs back until a commit has said that they are about to run."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Protocol

from faust_ext.core.offsets.crash_notes import Case, CrashNotes
from faust_ext.core.scheduling.casebook import Casebook
from faust_ext.core.scheduling.job import Job, Origin
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.core.scheduling.patience import SLOWEST_KILL_SECONDS
from faust_ext.engine.counters import StageCounters
from faust_ext.engine.crash_watch import CrashWatch, TurnState
from faust_ext.engine.failure_policy import FailurePolicy
from faust_ext.worker.kafka import TP

#: How long records are watched after a death, and how long with nothing to run ends that.
_WATCH_SECONDS, _IDLE_SECONDS = 30.0, 2.0
#: One commit lists about as many records as run in this time, within these bounds.
_WAVE_SECONDS, _LEAST_WAVE, _MOST_WAVE = 0.05, 16, 1000


class GuardOwner(Protocol):
    """The stage's dispatcher."""

    lanes: Lanes
    counters: StageCounters
    failures: FailurePolicy

    @property
    def may_start(self) -> bool: ...

    @property
    def idle_actors(self) -> int: ...

    def has_halted(self, jobs: Iterable[Job]) -> bool: ...

    def update_admits_all(self) -> None: ...

    def wake(self) -> None: ...


class CrashGuard:
    """One stage's side of the ``CrashWatch``. ``in_hand`` gives each running job and its start."""

    def __init__(
        self,
        agent: str,
        owner: GuardOwner,
        watch: CrashWatch,
        in_hand: Callable[[], dict[Job, float]],
    ) -> None:
        self.agent = agent
        self._owner = owner
        self._watch = watch
        self._in_hand = in_hand
        self.books: dict[Origin, Casebook] = {}
        #: Jobs that wait for a commit or for the suspects, and suspects that wait for their turn.
        self.waiting: deque[Job] = deque()
        self.suspects: dict[Job, Casebook] = {}
        #: The books that make the dispatcher ask about each job, and since when.
        self._in_force: dict[Casebook, float] = {}
        self._wave: list[Job] = []
        self._last_wave = time.monotonic(), 0
        self._asked_at = time.monotonic()
        #: The suspect that may start, and whether it has.
        self._turn: Job | None = None
        self._turn_taken = False

    @property
    def in_force(self) -> bool:
        return bool(self._in_force) or self._watch.closed

    @property
    def has_succeeded(self) -> bool:
        return self._owner.counters.body_successes > 0

    def open_book(self, origin: Origin, notes: CrashNotes | None, max_crashes: int) -> Casebook:
        tracker = origin.tracker
        self.books[origin] = book = Casebook(
            notes,
            max_crashes,
            is_unfinished=lambda offset: offset >= tracker.end or tracker.is_unfinished(offset),
            has_work=lambda: bool(tracker.unfinished or tracker.inherited),
            opened_at=time.monotonic(),
        )
        tracker.take_crash_notes_from(
            lambda: book.notes(inquiring=self._watch.inquiring, succeeded=self.has_succeeded)
        )
        return book

    def jobs_arrived(self, origin: Origin) -> None:
        book = self.books.get(origin)
        if book is not None and not book.announced and book not in self._in_force:
            self._in_force[book] = self._asked_at = time.monotonic()
            self._owner.update_admits_all()

    def origin_closed(self, origin: Origin) -> None:
        if (book := self.books.pop(origin, None)) is not None:
            self._in_force.pop(book, None)
        closed = [job for job in (*self.waiting, *self.suspects) if job.origin is origin]
        self.waiting = deque(job for job in self.waiting if job.origin is not origin)
        self.suspects = {
            job: each for job, each in self.suspects.items() if job.origin is not origin
        }
        self._owner.lanes.requeue(closed)

    def note_drained(self, tps: Collection[TP], *, drained: bool) -> None:
        for origin, book in self.books.items():
            if (origin.tp in tps) == drained:
                book.note_drained(drained)

    def is_cleared(self, job: Job) -> bool:
        """Whether it may start with no more ado."""
        if self._watch.closed:
            return False
        book, offset = self.books.get(job.origin), job.record.offset
        if book is None or book not in self._in_force:
            return True
        listed = offset in book.listed or not book.watched
        return book.announced and listed and not book.is_suspect(offset)

    def lets_start(self, job: Job) -> bool:
        """If not, it keeps the job, which goes back to ``ready`` when it may."""
        self._asked_at = time.monotonic()
        if job is self._turn and not self._turn_taken:
            self._turn_taken = True
            return True
        if self.is_cleared(job):
            return True
        book = self.books.get(job.origin)
        if book is not None and book.is_suspect(job.record.offset):
            self.suspects[job] = book
            self._watch.close_gate()
        else:
            self.waiting.append(job)
            self._watch.attend()
        return False

    def runs_alone(self, job: Job) -> bool:
        return job is self._turn

    def is_idle(self, now: float) -> bool:
        """Whether the stage has had nothing that it could start for a while."""
        if self.is_holding or self._wave or now - self._asked_at < _IDLE_SECONDS:
            return False
        return all(self._case_of(job).deaths for job in self._owner.lanes.ready)

    def _case_of(self, job: Job) -> Case:
        book = self.books.get(job.origin)
        return Case() if book is None else book.cases.get(job.record.offset, Case())

    def tick(self, now: float) -> None:
        if not self._in_force:
            return
        running = self._in_hand()
        for job, started in running.items():
            if (case := self._case_of(job)).outlasted and not (case.deaths or job is self._turn):
                case.ran = min(int(now - started), SLOWEST_KILL_SECONDS + 1)
        over = self.is_idle(now) and not running
        for origin, book in self.books.items():
            if (since := self._in_force.get(book)) is None:
                continue
            book.forget_finished()
            if origin.tracker.inherited is not None or self._watch.closed:
                self._in_force[book] = now  # what the dead owner ran lies further on
            elif book.watched and (over or now - since >= _WATCH_SECONDS):
                book.stop_watching()
            if not book.watched and not self._wave:
                book.end_listing(job.record.offset for job in running if job.origin is origin)
            if book.announced and not (book.in_force or book.listed):
                del self._in_force[book]
        self._owner.update_admits_all()

    # What the watch calls.

    @property
    def is_holding(self) -> bool:
        return bool(self.waiting or self.suspects)

    @property
    def wants_commit(self) -> bool:
        """Not while the actors have enough, or every record would soon be listed."""
        return bool(self.waiting) and len(self._owner.lanes.ready) <= _LEAST_WAVE

    def begin_wave(self) -> None:
        now, successes = time.monotonic(), self._owner.counters.successes
        (then, before), self._last_wave = self._last_wave, (now, successes)
        size = len(self.waiting)
        if any(book.watched for book in self._in_force):
            recent = int((successes - before) * _WAVE_SECONDS / max(now - then, 0.001))
            size = max(_LEAST_WAVE, self._owner.idle_actors, min(recent, _MOST_WAVE))
        self._wave = [self.waiting.popleft() for _ in range(min(size, len(self.waiting)))]
        # With few keys, what waits behind them is listed too, to save a commit for each.
        lanes, spare = self._owner.lanes, size - len(self._wave)
        share = spare // max(1, len(self._wave))
        behind = [each for job in self._wave for each in islice(lanes.behind(job), share)]
        by_origin: dict[Origin, list[int]] = {}
        for job in (*self._wave, *behind, *islice(lanes.ready, _LEAST_WAVE)):
            by_origin.setdefault(job.origin, []).append(job.record.offset)
        # Any room that is left goes to the next offsets, which may not have been fetched yet.
        spare = (spare - len(behind)) // max(1, len(by_origin))
        for origin, offsets in by_origin.items():
            if (book := self.books.get(origin)) is not None and book.watched:
                following = range(first := max(offsets), first + spare)
                book.begin_listing([*offsets, *following])

    def end_wave(self, *, saved: bool) -> None:
        running = self._in_hand()
        for origin in {job.origin for job in self._wave} & self.books.keys():
            self.books[origin].note_announced()
        for origin, book in self.books.items():
            if book in self._in_force:
                book.end_listing(job.record.offset for job in running if job.origin is origin)
                if not saved:
                    book.stop_watching()  # with no commits there is nothing to be learnt
        wave, self._wave = self._wave, []
        # Jobs that came during the commit need none of their own, unless each must be listed.
        if all(map(self.is_cleared, self.waiting)) and not any(b.watched for b in self._in_force):
            wave += self.waiting
            self.waiting.clear()
        self._release(wave)

    def gate_changed(self) -> None:
        self._owner.update_admits_all()
        if not self._watch.closed:
            waiting, self.waiting = self.waiting, deque()
            self._release(list(waiting))

    def _release(self, jobs: Sequence[Job]) -> None:
        self._owner.lanes.requeue_first(jobs)
        self._owner.wake()

    def running(self) -> dict[Job, float]:
        return self._in_hand()

    def suspect(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if (book := self.books.get(job.origin)) is not None:
                book.suspect([job.record.offset])

    def can_run(self, job: Job) -> bool:
        owner = self._owner
        return owner.may_start and not (job.origin.closed or owner.has_halted((job,)))

    def give_back(self, job: Job) -> None:
        if self.suspects.pop(job, None) is not None:
            self._release([job])

    def let_run(self, job: Job | None) -> None:
        """It is this suspect's turn, or nobody's."""
        self._turn, self._turn_taken = job, False
        if job is not None:
            self.give_back(job)

    def turn_state_of(self, job: Job) -> TurnState:
        """Of the suspect whose turn it is."""
        if self._turn_taken and job in self._in_hand():
            return "running"
        if not self.can_run(job):
            return "stopped"
        if self._turn_taken:
            failures = self._owner.failures
            return "failed" if job in failures.failing and job not in failures.parked else "ended"
        return "waiting" if job in self._owner.lanes.ready else "stopped"
