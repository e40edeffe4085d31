"""Faults after which a worker must not go on."""

from dataclasses import dataclass, field
from json import JSONDecodeError

from faust.exceptions import DecodeError, PartitionsMismatch

from faust_ext.errors import ConfigurationError, RetryAfter, Throttled

#: Mistakes in the app or its installation, which are no fault of the record that meets them.
DEPLOY_ERRORS = (ImportError, ConfigurationError, PartitionsMismatch)
#: No retry helps with these.
_FATAL = (MemoryError, SystemError, *DEPLOY_ERRORS)


@dataclass(frozen=True)
class Fault:
    """Why a worker surrendered. ``cause`` never holds a record's key or value; ``error`` may."""

    cause: str
    error: BaseException | None = None
    agent: str | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    #: Where threads or tasks were stuck, for a fault that raised nothing.
    stacks: str = field(default="", repr=False)


def _is_group(error: BaseException) -> bool:
    # By name, because Python 3.10 has exception groups only as a backport.
    return any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)


def members_of(error: BaseException) -> list[BaseException]:
    """The error itself and, if it is an exception group, everything in it."""
    if _is_group(error):
        inner = getattr(error, "exceptions", ())
        return [error, *(member for each in inner for member in members_of(each))]
    return [error]


def causes_of(error: BaseException) -> list[BaseException]:
    """The error and all that it only wraps: a group's members, and what a codec raised.

    Any other ``raise ... from`` is not followed: its author chose which error callers should see.
    """
    found = {id(member): member for member in members_of(error)}
    queue = list(found.values())
    for member in queue:
        if (cause := _codec_failure(member)) is not None:
            inner = [each for each in members_of(cause) if id(each) not in found]
            found.update((id(each), each) for each in inner)
            queue += inner
    return queue


def root_causes(error: BaseException) -> list[BaseException]:
    """The innermost of ``causes_of``. An error that wraps nothing is its own."""
    causes = causes_of(error)
    return [each for each in causes if not _is_group(each) and not _codec_failure(each)] or [error]


def _codec_failure(error: BaseException) -> BaseException | None:
    """What a codec raised inside a ``DecodeError``, unless it only says that the text is bad."""
    cause = error.__cause__ if isinstance(error, DecodeError) else None
    return None if isinstance(cause, JSONDecodeError | UnicodeDecodeError) else cause


def requested_waits(error: BaseException) -> tuple[list[float], list[float]]:
    """The seconds of each ``Throttled`` in the error, and of each ``RetryAfter``."""
    causes = causes_of(error)
    refusals = [each.retry_after or 0.0 for each in causes if isinstance(each, Throttled)]
    return refusals, [each.seconds for each in causes if isinstance(each, RetryAfter)]


def is_always_fatal(error: BaseException) -> bool:
    return any(
        isinstance(member, _FATAL) or not isinstance(member, Exception)
        for member in members_of(error)
    )
