"""What the worker is waiting for, so that health can name a wait that goes on too long."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Wait:
    #: Completes "waiting for ...". Never a record's key or value.
    what: str
    #: Why the last try failed, if one has.
    error: str = ""
    #: Every worker would wait for it too, so a body that it holds up is no stall.
    shared: bool = False
    since: float = field(default_factory=time.monotonic)


class Waits:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._waits: dict[Wait, None] = {}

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
