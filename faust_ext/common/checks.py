"""Checks of options and settings, with errors that name the value and the remedy.

Each ``check_*`` returns the value to use, or raises ``ConfigurationError``. The ``is_*`` tests
behind them are for a caller that words its own error.
"""

import difflib
import inspect
import math
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeGuard, TypeVar, get_args

from faust_ext.errors import ConfigurationError

T = TypeVar("T")


def is_count(value: object, *, least: int = 1, most: int | None = None) -> TypeGuard[int]:
    if isinstance(value, bool) or not isinstance(value, int):
        return False
    return least <= value and (most is None or value <= most)


def is_seconds(value: object, *, zero: bool = False) -> TypeGuard[float]:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return 0 < value < math.inf or (zero and value == 0)


def as_seconds(value: object) -> object:
    """A ``timedelta``'s seconds. Any other value is left for ``is_seconds`` to judge."""
    return value.total_seconds() if isinstance(value, timedelta) else value


def is_plain_function(value: object) -> TypeGuard[Callable[..., object]]:
    return callable(value) and not inspect.iscoroutinefunction(value)


def bad_value(name: str, value: object, wanted: str) -> ConfigurationError:
    return ConfigurationError(f"{name} is {value!r}. Give {wanted}.")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> ConfigurationError:
    known = sorted(known)
    close = difflib.get_close_matches(name, known, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(known)}."
    return ConfigurationError(f"There is no {kind} {name!r}. {remedy}")


def check_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    if not is_count(value, least=least, most=most):
        bounds = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise bad_value(name, value, f"a whole number {bounds}")
    return value


def check_seconds(name: str, value: object, *, zero: bool = False) -> float:
    """A number of seconds, or a ``timedelta``."""
    seconds = as_seconds(value)
    if not is_seconds(seconds, zero=zero):
        raise bad_value(name, value, f"a number of seconds {'0 or more' if zero else 'above 0'}")
    return float(seconds)


def check_flag(name: str, value: object, *, wanted: str = "True or False") -> bool:
    if not isinstance(value, bool):
        raise bad_value(name, value, wanted)
    return value


def check_text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise bad_value(name, value, "a text that is not empty")
    return value


def check_choice(name: str, value: object, choices: Iterable[str], also: str = "") -> str:
    """``also`` names, for the error, a further choice that the caller has already ruled out."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join([*map(repr, choices), *filter(None, [also])])
        raise bad_value(name, value, f"one of {listed}")
    return value


def check_instance(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise bad_value(name, value, f"a {kind.__name__}(...)")
    return value


def check_callable(name: str, value: object, wanted: str) -> Callable[..., object]:
    """A function, plain or async. ``wanted`` describes it for the error."""
    if not callable(value):
        raise bad_value(name, value, wanted)
    return value


def check_function(name: str, value: object) -> Callable[..., Any]:
    """A plain function of a record's value, or a field of a Faust model."""
    getter = getattr(value, "getattr", value)
    if not is_plain_function(getter):
        raise bad_value(name, value, "a plain (not async) function of the record's value")
    return getter


def check_error_test(
    name: str, value: object
) -> tuple[type[BaseException], ...] | Callable[[BaseException], object]:
    """Exception classes, or a plain function of the error."""
    if isinstance(value, type) or not callable(value):
        return check_exception_types(name, get_args(value) or value)  # A | B, as isinstance takes
    if not is_plain_function(value):
        raise bad_value(name, value, "exception classes, or a plain (not async) function")
    return value


def check_exception_types(name: str, value: object) -> tuple[type[BaseException], ...]:
    types = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in types):
        raise bad_value(name, value, "an exception class, or several")
    return types
