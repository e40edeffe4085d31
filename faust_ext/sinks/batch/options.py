"""The options of a ``BatchSink``, checked."""

import inspect
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from faust_ext.common.checks import (
    bad_value,
    check_callable,
    check_count,
    check_error_test,
    check_seconds,
    check_text,
    is_plain_function,
)
from faust_ext.errors import ConfigurationError
from faust_ext.options import ErrorTest
from faust_ext.sinks.sink import ON_REJECT_CHOICES, OnReject, is_on_reject

#: The type of the values is the user's.
Write = Callable[[list[Any]], object]
_MOST_IN_FLIGHT = 256


@dataclass(frozen=True)
class Options:
    """The arguments of ``BatchSink``, which describes them. A bad one is refused at once."""

    write: Write
    max_records: int
    linger: float
    max_in_flight: int
    executor: Executor | None
    name: str
    outage: ErrorTest
    attempts: int
    serializer: Callable[[Any], object] | None
    on_reject: OnReject
    max_buffered_records: int | None
    call_timeout: float

    def __post_init__(self) -> None:
        self._check_write()
        check_text("BatchSink(name=)", self.name)
        for option in ("max_records", "attempts"):
            check_count(f"BatchSink({option}=)", getattr(self, option))
        check_count("BatchSink(max_in_flight=)", self.max_in_flight, most=_MOST_IN_FLIGHT)
        check_count("BatchSink(max_buffered_records=)", self.buffer_limit)
        for option in ("linger", "call_timeout"):
            given = getattr(self, option)
            seconds = check_seconds(f"BatchSink({option}=)", given, zero=option == "linger")
            object.__setattr__(self, option, seconds)
        object.__setattr__(self, "outage", check_error_test("BatchSink(outage=)", self.outage))
        if self.serializer is not None and not is_plain_function(self.serializer):
            raise bad_value("BatchSink(serializer=)", self.serializer, "a function, not async")
        if not is_on_reject(self.on_reject):
            raise bad_value("BatchSink(on_reject=)", self.on_reject, ON_REJECT_CHOICES)

    @property
    def buffer_limit(self) -> int:
        """By default, enough to keep the calls busy. More would slow the garbage collector."""
        if self.max_buffered_records is None:
            return max(2000, 4 * self.max_records * self.max_in_flight)
        return self.max_buffered_records

    @property
    def is_async(self) -> bool:
        return self._write_is(inspect.iscoroutinefunction)

    def _write_is(self, test: Callable[[object], bool]) -> bool:
        return test(self.write) or test(type(self.write).__call__)

    def _check_write(self) -> None:
        wanted = "a function that stores a list of values, and returns when it has"
        check_callable("BatchSink's write", self.write, wanted)
        if self._write_is(inspect.isgeneratorfunction) or self._write_is(
            inspect.isasyncgenfunction
        ):
            raise bad_value("BatchSink's write", self.write, f"{wanted}, without yield")
        if not isinstance(self.executor, Executor | None):
            raise bad_value("BatchSink(executor=)", self.executor, "a concurrent.futures.Executor")
        if self.executor is not None and self.is_async:
            raise ConfigurationError(
                f"BatchSink {self.name!r} has executor=, but its write is async and runs on the "
                "event loop. Leave executor= out, or make write a plain function."
            )
