"""A log of failed records that stays readable however many there are."""

import logging
import time
from collections import Counter

from faust_ext.common.faults import root_causes
from faust_ext.common.text import describe_error, describe_traceback

log = logging.getLogger("faust_ext.failures")

_WINDOW_SECONDS = 10.0
_LINES_IN_A_WINDOW = 10
_MAX_KINDS = 20


class FailureLog:
    """Logs the first few failures of each ten seconds, and only a count of the rest."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._window_ends = 0.0
        self._lines = 0
        self._traced: set[type] = set()
        self._left_out: Counter[str] = Counter()

    def note(self, what: str, error: BaseException) -> None:
        self.flush(time.monotonic())
        self._lines += 1
        cause = type(root_causes(error)[0])
        if self._lines > _LINES_IN_A_WINDOW:
            kind = cause.__name__
            known = kind in self._left_out or len(self._left_out) < _MAX_KINDS
            self._left_out[kind if known else "others"] += 1
        elif cause in self._traced or error.__traceback__ is None:
            log.warning("%s: %s: %s", self._agent, what, describe_error(error))
        else:
            self._traced.add(cause)
            log.warning("%s: %s:\n%s", self._agent, what, describe_traceback(error))

    def flush(self, now: float) -> None:
        if now < self._window_ends:
            return
        if self._left_out:
            kinds = ", ".join(f"{count} {kind}" for kind, count in self._left_out.most_common())
            total = sum(self._left_out.values())
            log.warning("%s: %d more failures were not logged: %s", self._agent, total, kinds)
        self._window_ends = now + _WINDOW_SECONDS
        self._lines = 0
        self._traced.clear()
        self._left_out.clear()
