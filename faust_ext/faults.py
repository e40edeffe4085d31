"""Faults after which a worker must not go on."""

from dataclasses import dataclass, field

from faust.exceptions import DecodeError, PartitionsMismatch

from faust_ext.errors import ConfigurationError

# The last two would fail every record in the same way.
_FATAL = (MemoryError, ImportError, SystemError, ConfigurationError, PartitionsMismatch)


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

    Any other ``raise ... from`` is its author's verdict on the error, and is left alone.
    """
    found = {id(member): member for member in members_of(error)}
    queue = list(found.values())
    for member in queue:
        if isinstance(member, DecodeError) and member.__cause__ is not None:
            inner = [each for each in members_of(member.__cause__) if id(each) not in found]
            found.update((id(each), each) for each in inner)
            queue += inner
    return queue


def root_causes(error: BaseException) -> list[BaseException]:
    """The innermost of ``causes_of``. An error that wraps nothing is its own."""
    return [cause for cause in causes_of(error) if not _is_wrapper(cause)] or [error]


def _is_wrapper(error: BaseException) -> bool:
    return _is_group(error) or (isinstance(error, DecodeError) and error.__cause__ is not None)


def is_always_fatal(error: BaseException) -> bool:
    return any(
        isinstance(member, _FATAL) or not isinstance(member, Exception)
        for member in members_of(error)
    )
