"""A log of failed records that stays readable however many there are."""

import logging
import time
from collections import Counter

from faust_ext.common.faults import root_causes
from faust_ext.common.text import describe_error, describe_traceback
from faust_ext.core.scheduling.job import Job

log = logging.getLogger("faust_ext.failures")

_WINDOW_SECONDS = 10.0
_LINES_IN_A_WINDOW = 10
#: The other lines are kept for errors, which follow the warnings of the same records.
_WARNINGS_IN_A_WINDOW = 5
_MAX_KINDS = 20


class _EscapeTracebacks(logging.Filter):
    """A formatter would print ``exc_info`` raw, with any control characters of a record's value."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and (error := record.exc_info[1]) is not None:
            record.exc_text = describe_traceback(error)
        return True


log.addFilter(_EscapeTracebacks())


class FailureLog:
    """Logs the first few failures of each ten seconds, and only a count of the rest."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._window_ends = 0.0
        self._lines = 0
        self._traced: set[type] = set()
        self._left_out: Counter[str] = Counter()
        #: How many of those would have been errors.
        self._errors_left_out = 0

    def note(self, what: str, error: BaseException, job: Job) -> None:
        """A warning, for a record that will run again soon."""
        if not self._has_room(_WARNINGS_IN_A_WINDOW, error):
            return
        cause, fields = type(root_causes(error)[0]), self._fields(job)
        if cause in self._traced or error.__traceback__ is None:
            log.warning("%s: %s: %s", self._agent, what, describe_error(error), extra=fields)
        else:
            self._traced.add(cause)
            log.warning("%s: %s:\n%s", self._agent, what, describe_traceback(error), extra=fields)

    def give_up(self, what: str, error: BaseException, job: Job) -> None:
        """An error, for a record that is parked, skipped or dead-lettered."""
        if self._has_room(_LINES_IN_A_WINDOW, error):
            text, fields = describe_error(error), self._fields(job)
            log.error("%s: %s: %s", self._agent, what, text, exc_info=error, extra=fields)
        else:
            self._errors_left_out += 1

    def _fields(self, job: Job) -> dict[str, object]:
        return {
            "agent": self._agent,
            "topic": job.origin.topic,
            "partition": job.origin.partition,
            "offset": job.record.offset,
        }

    def _has_room(self, lines: int, error: BaseException) -> bool:
        """If not, the error is counted."""
        self.flush(time.monotonic())
        if self._lines < lines:
            self._lines += 1
            return True
        kind = type(root_causes(error)[0]).__name__
        known = kind in self._left_out or len(self._left_out) < _MAX_KINDS
        self._left_out[kind if known else "others"] += 1
        return False

    def flush(self, now: float) -> None:
        if now >= self._window_ends:
            self.log_left_out()
            self._window_ends = now + _WINDOW_SECONDS
            self._lines = 0
            self._traced.clear()

    def log_left_out(self) -> None:
        if self._left_out:
            kinds = ", ".join(f"{count} {kind}" for kind, count in self._left_out.most_common())
            if self._errors_left_out:
                kinds += f". {self._errors_left_out} of them were parked, skipped or dead-lettered"
            log.log(
                logging.ERROR if self._errors_left_out else logging.WARNING,
                "%s: %d more failures were not logged: %s",
                *(self._agent, self._left_out.total(), kinds),
                extra={"agent": self._agent},
            )
        self._left_out.clear()
        self._errors_left_out = 0
