"""How long a suspect may run alone, while the rest of the worker waits."""

from faust_ext.core.offsets.crash_notes import Case

#: A record that had run for longer than this at a death is not taken to have caused it.
SLOWEST_KILL_SECONDS = 200
#: For a first turn: at most, at least, and all the suspects of one death together.
_FIRST, _LEAST, _ALL_FIRST = 2.0, 0.02, 30.0
#: For all the longer turns: of records that have been running at two deaths, and at more.
_ALL_SECOND, _ALL_LATER = 30.0, 600.0
_RENEW_SECONDS = 3600.0


class Patience:
    """One worker's. Long turns have a budget, since honest slow records would get them too."""

    def __init__(self) -> None:
        self._spent = 0.0
        self._renew_at = 0.0

    def for_turn(self, case: Case, suspects: int, now: float) -> float:
        if now >= self._renew_at:
            self._spent, self._renew_at = 0.0, now + _RENEW_SECONDS
        wanted = _FIRST
        if case.outlasted and case.ran <= SLOWEST_KILL_SECONDS:
            # ``ran`` is as of the last commit before the death.
            wanted = max(min(_FIRST * 4**case.outlasted, 32), 1.25 * case.ran + 5)
        budget = _ALL_SECOND if case.outlasted == 1 else _ALL_LATER
        if case.deaths or (wanted > _FIRST and self._spent + wanted <= budget):
            return wanted
        return max(_LEAST, min(_FIRST, _ALL_FIRST / suspects))

    def note_turn(self, case: Case, seconds: float) -> None:
        if case.outlasted:
            self._spent += seconds
