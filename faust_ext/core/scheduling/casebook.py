"""What one reader knows of worker deaths, and which of its records are under suspicion.

An owner cannot write after it has died, so it says beforehand what it is about to run, in more
detail after each death:

1. At first, only that it is running records.
2. After a death, which ones. They are *watched*: each is listed in a commit before it starts.
3. After another, those listed are *suspects*, and each runs alone, named in a commit.

A death counts against a record only if it was running alone, or raised the fatal error itself.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

from msgspec import structs

from faust_ext.core.offsets.crash_notes import Case, CrashNotes

#: So many suspects that fail stay suspects for their retries.
_MOST_RETRYING = 16
_MOST_CAUSE_CHARACTERS = 80
_UNEXPLAINED = "the worker died while it ran alone"
_RUNNING = CrashNotes(running=True)


class Casebook:
    """``is_unfinished`` says whether an offset may yet run here, ``has_work`` whether any may."""

    def __init__(
        self,
        inherited: CrashNotes | None,
        max_crashes: int,
        *,
        is_unfinished: Callable[[int], bool],
        has_work: Callable[[], bool],
        opened_at: float,
    ) -> None:
        notes = inherited or CrashNotes()
        self._max_crashes = max_crashes
        self._is_unfinished = is_unfinished
        self._has_work = has_work
        self.opened_at = opened_at
        self.cases = {offset: structs.replace(case) for offset, case in notes.cases.items()}
        self.suspects = set(accumulate(notes.suspects))
        self._suspects_witnessed = notes.witnessed
        self.watched = notes.watched or notes.running
        #: Whether a commit has said that this owner runs records.
        self.announced = False
        #: Offsets that the last commit listed, and those that the next is to list as well.
        self.listed: set[int] = set()
        self._listing: set[int] = set()
        self._alone: tuple[int, bool] | None = None
        self._resting: int | None = None
        self._retrying: set[int] = set()
        self._drained = False
        #: The case that the last owner's death has added to.
        self.latest: Case | None = None
        for case in self.cases.values():
            case.quarantined &= case.deaths >= max_crashes
        if notes.running:
            self._judge_death(notes)

    def _judge_death(self, notes: CrashNotes) -> None:
        if notes.alone is not None:
            self.latest = self.count_death(notes.alone, None, confirmed=not notes.in_company)
        elif notes.resting is not None:
            self.cases.pop(notes.resting, None)  # workers die without its help

    def count_death(self, offset: int, cause: str | None, *, confirmed: bool) -> Case:
        case = self.open_case(offset)
        case.deaths += 1
        case.confirmed |= confirmed
        case.unexplained, case.blameless = cause is None, False
        case.cause = (cause or _UNEXPLAINED)[:_MOST_CAUSE_CHARACTERS]
        case.quarantined = case.confirmed and case.deaths >= self._max_crashes
        self._alone = None
        return case

    def open_case(self, offset: int) -> Case:
        if offset not in self.cases:
            self.cases[offset] = Case(
                witnessed=self._suspects_witnessed and offset in self.suspects
            )
        return self.cases[offset]

    def is_suspect(self, offset: int) -> bool:
        return offset in self.suspects or (offset in self.cases and self.cases[offset].deaths > 0)

    @property
    def in_force(self) -> bool:
        return bool(self.watched or self.cases or self.suspects)

    def suspect(self, offsets: Iterable[int]) -> None:
        self.suspects.update(offsets)

    def begin_listing(self, offsets: Iterable[int]) -> None:
        self._listing = set(offsets)

    def end_listing(self, running: Iterable[int]) -> None:
        """The commit has been made, so they may start. Others that have not begun ask again."""
        if self.watched and not self._listing:
            # This commit listed records of other partitions only. Keep the old list, or records
            # that causal order makes ready in turn would each need a commit to be listed again.
            return
        self.listed = self._listing | self.listed.intersection(running)
        self._listing = set()

    def note_resting(self, offset: int | None) -> None:
        self._resting = offset

    def note_alone(self, offset: int, until: int, *, in_company: bool) -> None:
        self.open_case(offset).alone_until = until
        self._alone, self._resting = (offset, in_company), None

    def acquit(self, offset: int, *, still_running: bool) -> None:
        """It has run alone and the worker lives. If it runs on, it gets longer next time."""
        case = self.cases.pop(offset, Case())
        self.suspects.discard(offset)
        self._alone = None
        if still_running:
            self.cases[offset] = Case(witnessed=case.witnessed, outlasted=case.outlasted + 1)
            self.listed.add(offset)

    def note_failed(self, offset: int) -> None:
        """It has run alone and will be retried, which may be when it kills."""
        self._retrying = {each for each in self._retrying if self.is_suspect(each)}
        if offset in self._retrying or len(self._retrying) < _MOST_RETRYING:
            self._retrying.add(offset)
            self.call_off()
        else:
            self.acquit(offset, still_running=False)

    def call_off(self) -> None:
        self._alone = self._resting = None

    def stop_watching(self) -> None:
        self.watched = False

    def note_announced(self) -> None:
        self.announced = True

    def note_drained(self, drained: bool) -> None:
        self._drained = drained
        if drained:
            self.listed, self._listing = set(), set()
            self.call_off()

    def give_another_chance(self) -> None:
        """The worker is being stopped, perhaps for a deploy that mends what ended the others."""
        for case in self.cases.values():
            if case.quarantined and (case.blameless or not case.witnessed):
                case.deaths, case.quarantined = self._max_crashes - 1, False

    def forget_finished(self) -> None:
        unfinished = self._is_unfinished
        self.cases = {offset: case for offset, case in self.cases.items() if unfinished(offset)}
        self.suspects = set(filter(unfinished, self.suspects))
        self.listed = set(filter(unfinished, self.listed))

    def notes(self, *, inquiring: bool, succeeded: bool) -> CrashNotes | None:
        """``inquiring`` says that some suspect runs alone, and so these suspects do not run.

        ``succeeded`` says that some record has succeeded on this worker.
        """
        running = not self._drained and self._has_work()
        if not (self.in_force or self.listed):
            return _RUNNING if running else None
        self.forget_finished()
        alone, in_company = self._alone or (None, False)
        waiting = set() if inquiring else self.suspects
        suspects = (
            waiting | self.listed | set(filter(self._is_unfinished, self._listing))
        ).difference([alone])
        beside_listed = succeeded and bool(self.listed or self._listing)
        witnessed = beside_listed or (self._suspects_witnessed and bool(waiting))
        for offset in self.listed & self.cases.keys():
            if not self.cases[offset].deaths:  # one that has killed never runs among others
                self.cases[offset].witnessed |= succeeded
        notes = CrashNotes(
            running=running or alone is not None,
            watched=self.watched and self._has_work(),
            cases={offset: structs.replace(case) for offset, case in self.cases.items()},
            suspects=[later - earlier for earlier, later in pairwise([0, *sorted(suspects)])],
            witnessed=witnessed and bool(suspects),
            alone=alone,
            in_company=in_company,
            resting=self._resting,
        )
        return None if notes == CrashNotes() else notes
