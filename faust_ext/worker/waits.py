"""What the worker is waiting for, so that health can name a wait that goes on too long."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

#: Standing reasons for degraded health, by their source. Never a record's key or value.
Notices = dict[str, str]


def set_notice(
    notices: Notices,
    source: str,
    reason: str | None,
    log: logging.Logger,
    level: int = logging.WARNING,
) -> None:
    """Log a reason once, however often it is found. None clears it."""
    if reason is None:
        notices.pop(source, None)
    elif notices.get(source) != reason:
        notices[source] = reason
        log.log(level, "%s", reason)


@dataclass(eq=False)
class Wait:
    """One wait for something outside the worker."""

    #: Completes "waiting for ...". Never a record's key or value.
    what: str
    #: Why the last try failed, if one has.
    error: str = ""
    #: Every worker would wait for it too, so a body that it holds up is no stall.
    shared: bool = False
    since: float = field(default_factory=time.monotonic)

    def note_error(self, error: str) -> None:
        self.error = error


class Waits:
    """The waits that are under way. Any thread may use it."""

    def __init__(self) -> None:
        self._waits: dict[Wait, None] = {}
        #: Why writes to Kafka are held up. While there are any, a waiting body is no stall.
        self.held_writes: Sequence[str] = ()

    def report_held_writes(self, reasons: Sequence[str]) -> None:
        self.held_writes = reasons

    @contextmanager
    def on(self, what: str, *, shared: bool = False) -> Iterator[Wait]:
        wait = Wait(what, shared=shared)
        self._waits[wait] = None
        try:
            yield wait
        finally:
            del self._waits[wait]

    @property
    def any_shared(self) -> bool:
        return any(wait.shared for wait in list(self._waits))

    def overdue(self, seconds: float) -> list[str]:
        """One reason for each thing that has been awaited for that long, oldest first."""
        now = time.monotonic()
        reasons: dict[str, str] = {}
        for wait in list(self._waits):
            if now - wait.since >= seconds:
                cause = f" ({wait.error})" if wait.error else ""
                reason = f"waiting {now - wait.since:.0f} s for {wait.what}{cause}"
                reasons.setdefault(wait.what, reason)
        return list(reasons.values())
