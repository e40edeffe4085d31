"""The sink for any destination, as users and the worker see it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from faust_ext.common.checks import unknown_name
from faust_ext.common.faults import is_always_fatal
from faust_ext.common.text import name_of
from faust_ext.errors import RejectedValue
from faust_ext.options import ErrorTest
from faust_ext.sinks.base import Serialized, SinkHost
from faust_ext.sinks.batch.backlog import claims_on
from faust_ext.sinks.batch.delivery import BatchDelivery
from faust_ext.sinks.batch.options import Options, Write
from faust_ext.sinks.delivery import Reports
from faust_ext.sinks.sink import OnReject, Sink
from faust_ext.worker.scope import Completion

#: The two kinds of time-out are one from Python 3.11 on.
_OUTAGE = tuple(dict.fromkeys((OSError, TimeoutError, asyncio.TimeoutError)))


class BatchSink(Sink[BatchDelivery]):
    """Gives values to ``write`` in batches, at least once.

    A source record is done only when ``write`` has returned for every value sent for it.

    Args:
        write: Stores a list of values. It may be async or blocking, and may raise
            ``PartialWrite``, ``RejectedValue`` or ``Throttled``.
        max_records: Values in one call.
        linger: Seconds that a value may wait for its batch to fill.
        max_in_flight: Calls under way at once. With one, values keep their order.
        executor: Runs a blocking ``write``; never shut down by the sink. ``None`` makes
            ``max_in_flight`` threads for this sink alone.
        name: What health, logs and metrics call the sink. ``None`` takes the function's name.
        outage: Errors that mean that the destination is down, and are waited out: exception
            classes, or a function of the error.
        attempts: Calls in which a value must fail alone before it can be rejected.
        serializer: Turns each value, as it is given, into what ``write`` gets.
        on_reject: For a value that can never be stored. ``"fail"`` fails its source record,
            ``"skip"`` drops the value, and a function ``(value, error)`` takes it over.
        max_buffered_records: Values not stored yet at which callers wait. ``None`` is four
            batches for each call in flight, and 2,000 at least.
        call_timeout: Seconds after which an async ``write`` is cancelled and retried.
    """

    def __init__(
        self,
        write: Write,
        *,
        max_records: int = 500,
        linger: float = 0.1,
        max_in_flight: int = 1,
        executor: Executor | None = None,
        name: str | None = None,
        outage: ErrorTest = _OUTAGE,
        attempts: int = 5,
        serializer: Callable[[Any], object] | None = None,
        on_reject: OnReject = "fail",
        max_buffered_records: int | None = None,
        call_timeout: float = 60.0,
        **unknown: object,
    ) -> None:
        for option in unknown:
            raise unknown_name("BatchSink option", option, Options.__dataclass_fields__)
        self._options = options = Options(
            write=write,
            max_records=max_records,
            linger=linger,
            max_in_flight=max_in_flight,
            executor=executor,
            name=name_of(write) if name is None else name,
            outage=outage,
            attempts=attempts,
            serializer=serializer,
            on_reject=on_reject,
            max_buffered_records=max_buffered_records,
            call_timeout=call_timeout,
        )
        super().__init__(options.name, options.linger, on_reject)

    def __repr__(self) -> str:
        return f"BatchSink({self.name!r})"

    def offer(self, value: object, completion: Completion | None) -> None:
        data = value
        if self._options.serializer is not None:
            if (serialized := self.serialize(value)) is None:
                return
            data = serialized.data
        delivery = self._delivery
        if delivery is None or delivery.stopped is not None:
            self._refuse_stopped(completion)
            return
        delivery.add(value, data, self._track(completion))
        self.full = delivery.backlog.full

    def serialize(self, value: object) -> Serialized | None:
        serializer = self._options.serializer
        try:
            return Serialized(value if serializer is None else serializer(value))
        except Exception as error:
            if is_always_fatal(error):
                raise
            reason = RejectedValue(f"serializer= raised {type(error).__name__}")
            reason.__cause__ = error
        self._reject(value, reason)
        return None

    def holds_back_all(self) -> bool:
        backlog = None if self._delivery is None else self._delivery.backlog
        return backlog is not None and 0 < len(backlog) == backlog.in_doubt

    def end_stale_calls(self) -> bool:
        calls = {} if self._delivery is None else self._delivery.calls
        stale = [call for call, each in calls.items() if set(claims_on(each).values()) - {"ours"}]
        for call in stale:
            call.cancel()
        return bool(stale)

    def has_call_in_executor(self) -> bool:
        calls = [] if self._delivery is None else list(self._delivery.calls.copy())
        return any(call.in_executor for call in calls)

    def overdue_seconds(self) -> float:
        if self._delivery is None:
            return 0.0
        return max(0.0, self._delivery.longest_call() - self._options.call_timeout)

    def _start_delivery(self, reports: Reports, host: SinkHost) -> BatchDelivery:
        return BatchDelivery(self._options, reports, host, self._reject_late)

    def _destination(self, stream: str | None) -> str:
        return f"Sink {self.name!r}"
