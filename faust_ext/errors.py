"""The errors that users may meet, and those that they may raise."""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Literal, SupportsFloat

from faust.exceptions import ImproperlyConfigured

#: A dependency cannot stop an agent for longer with one answer. It is asked again after this.
_LONGEST_THROTTLE_SECONDS = 3600.0

_Delay = SupportsFloat | timedelta | str | bytes | None


class ConfigurationError(ImproperlyConfigured):
    """An option, setting or combination of them that cannot be honoured."""


class RecordTimeout(TimeoutError):
    """A record ran past its agent's ``timeout=``."""


class CausalError(Exception):
    """A record's place in causal order is malformed or cannot be reached."""


class TableMisuse(Exception):
    """One table key was written from two partitions."""


class RejectedValue(ValueError):
    """A sink can never deliver this value. A ``BatchSink``'s ``write`` may raise it too."""

    #: Set by a sink whose destination had the value: no other attempt can help, or it failed
    #: again and again with nothing to show whether it or the destination is at fault.
    verdict: Literal["final", "unproven"] | None = None


class PartialWrite(Exception):
    """Raise it from a ``BatchSink``'s ``write`` that has stored all but some of its values.

    Both arguments take positions in the list that ``write`` was given, or a mapping from those
    to reasons. ``failed`` values are written again. ``rejected`` ones can never be stored.
    """

    def __init__(
        self,
        failed: Iterable[int] | Mapping[int, object] = (),
        rejected: Iterable[int] | Mapping[int, object] = (),
    ) -> None:
        self.failed, self.rejected = _with_reasons(failed), _with_reasons(rejected)
        super().__init__(self.failed, self.rejected)

    def __str__(self) -> str:
        return f"{len(self.failed)} failed and {len(self.rejected)} rejected"


def _with_reasons(positions: Iterable[int] | Mapping[int, object]) -> dict[int, object]:
    return dict(positions) if isinstance(positions, Mapping) else dict.fromkeys(positions)


class StagingLimit(ValueError):
    """Under exactly-once, one attempt has written more than ``ext_max_staged_bytes``."""


class SinkStopped(RuntimeError):
    """The sink met a fatal error or was closed, and delivers nothing more."""


class ProcessDied(RuntimeError):
    """The child process that was running a ``ProcessPool`` call has ended."""


class Quarantined(Exception):
    """A record has ended ``max_crashes`` workers, so ``on_failure`` applies without its running."""


class Throttled(Exception):
    """Raise it when a dependency wants fewer calls. The agent slows down, and no attempt is used.

    No record of the agent starts for ``retry_after`` seconds. It may be the text of an HTTP
    Retry-After header, which counts as None unless it is a number.
    """

    def __init__(self, retry_after: _Delay = None) -> None:
        self.retry_after = _seconds(retry_after)
        if self.retry_after is None:
            super().__init__()
        else:
            self.retry_after = min(self.retry_after, _LONGEST_THROTTLE_SECONDS)
            super().__init__(self.retry_after)


class RetryAfter(Exception):
    """Raise it when a record is not due yet. Only its key waits, and no attempt is used.

    It takes the same as ``Throttled``, and waits a second if that gives no number.
    """

    def __init__(self, seconds: _Delay) -> None:
        given = _seconds(seconds)
        self.seconds = 1.0 if given is None else given
        super().__init__(self.seconds)


def _seconds(given: _Delay) -> float | None:
    """An odd header is no error, which would count against a good record."""
    if given is None:
        return None
    try:
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
    except ValueError:
        return None
    except TypeError:
        raise TypeError(f"{given!r} is no delay. Give seconds, or a timedelta.") from None
    # A time that was worked out from the clock may have passed since.
    return max(0.0, seconds) if math.isfinite(seconds) else None
