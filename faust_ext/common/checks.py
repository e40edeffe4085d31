"""Checks of options and settings, with errors that name the value and the remedy."""

import difflib
import inspect
import math
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

from faust_ext.errors import ConfigurationError


def check_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    whole = isinstance(value, int) and not isinstance(value, bool)
    if not (whole and isinstance(value, int) and least <= value <= (most or value)):
        wanted = f"from {least} to {most}" if most else f"of {least} or more"
        raise ConfigurationError(f"{name} is {value!r}. Give a whole number {wanted}.")
    return value


def check_seconds(name: str, value: object, *, zero: bool = False) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not math.isfinite(seconds)
        or seconds < 0
        or (seconds == 0 and not zero)
    ):
        wanted = "0 or more" if zero else "above 0"
        raise ConfigurationError(f"{name} is {value!r}. Give a number of seconds {wanted}.")
    return float(seconds)


def check_choice(name: str, value: object, choices: Iterable[str], also: str = "") -> str:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join([*map(repr, choices), *filter(None, [also])])
        raise ConfigurationError(f"{name} is {value!r}. Give one of {listed}.")
    return value


def check_function(name: str, value: object) -> Callable[[Any], Any]:
    """A plain function of a record's value, or a field of a Faust model."""
    getter = getattr(value, "getattr", value)
    if not callable(getter) or inspect.iscoroutinefunction(getter):
        raise ConfigurationError(
            f"{name} is {value!r}. Give a plain (not async) function of the record's value."
        )
    function: Callable[[Any], Any] = getter
    return function


def check_exception_types(name: str, value: Any) -> tuple[Any, ...]:
    types = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in types):
        raise ConfigurationError(f"{name} is {value!r}. Give an exception class, or several.")
    return types


def unknown_name(kind: str, name: str, known: Iterable[str]) -> ConfigurationError:
    known = sorted(known)
    close = difflib.get_close_matches(name, known, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(known)}."
    return ConfigurationError(f"There is no {kind} {name!r}. {remedy}")
