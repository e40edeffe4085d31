"""Delivery to the streams that a function names, each with its own batches and pacing.

The streams share the sink's client, buffer and calls in flight. Only a call shows whether a
stream exists, so a name is tried before it counts as in use. A name past ``max_streams`` waits
for those trials, or a burst of bad names would cost a good one its place.
"""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from faust_ext.common.faults import is_always_fatal
from faust_ext.errors import RejectedValue
from faust_ext.sinks.delivery import Reports
from faust_ext.sinks.firehose.backlog import Entry
from faust_ext.sinks.firehose.call_errors import Failure, Verdict, diagnose
from faust_ext.sinks.firehose.client import FirehoseClient
from faust_ext.sinks.firehose.delivery import FirehoseDelivery, StreamDelivery
from faust_ext.sinks.firehose.options import is_stream_name
from faust_ext.worker.scope import TrackedOutput

#: A stream that has had no value for this long gives up its place.
_IDLE_SECONDS = 60.0
_MISSING, _DENIED = "ResourceNotFoundException", "AccessDeniedException"


def stream_of(route: str | Callable[[Any], str], value: object) -> str:
    """Raises ``RejectedValue``, which never quotes the name: it may be any of the value's text."""
    if isinstance(route, str):
        return route
    try:
        name = route(value)
    except Exception as error:
        if is_always_fatal(error):
            raise
        raise RejectedValue(f"naming its stream raised {type(error).__name__}") from error
    if not is_stream_name(name):
        raise RejectedValue(
            f"the {type(name).__name__} that was returned for it is no stream's name. Return 1 to "
            "64 of a-z A-Z 0-9 _ . -"
        )
    return str.__str__(name)  # for a member of a str enum, its value


@dataclass(slots=True)
class RoutedValue:
    """The completion of a value whose stream may turn out to be missing."""

    value: object
    output: TrackedOutput

    def hold(self) -> None:
        self.output.hold()

    def release(self) -> None:
        self.output.release()


class Router(FirehoseDelivery):
    """Keeps a ``_Stream`` for each name, and gives them calls in turn."""

    def __init__(
        self,
        destination: str,
        client: FirehoseClient,
        reports: Reports,
        reject: Callable[[object, TrackedOutput, RejectedValue, str], None],
    ) -> None:
        super().__init__(destination, client, reports)
        self.reject = reject
        self.full = False
        #: Whether any stream has answered a call, so that the credentials and account are right.
        self.has_delivered = False
        self._events = self._bytes = self._calls = 0
        #: Those that have a place, and those that wait for one, oldest first.
        self._placed: dict[str, _Stream] = {}
        self._unplaced: OrderedDict[str, _Stream] = OrderedDict()
        self._waiting_to_call: OrderedDict[_Stream, None] = OrderedDict()

    def _streams(self) -> list["_Stream"]:
        return [*self._placed.values(), *self._unplaced.values()]

    def streams_in_use(self) -> list[str]:
        return sorted(name for name, stream in self._placed.items() if stream.exists)

    def refusal(self, name: str) -> RejectedValue | None:
        """Why a value for this stream cannot be added, if it cannot."""
        if name in self._placed or name in self._unplaced:
            return None
        self._forget_idle()
        return self._over_limit()

    def _forget_idle(self) -> None:
        long_ago = self._loop.time() - _IDLE_SECONDS
        for name, stream in list(self._placed.items()):
            if not stream.backlog.events and (not stream.exists or stream.used_at < long_ago):
                del self._placed[name]

    def _over_limit(self) -> RejectedValue | None:
        limit = self._options.max_streams
        if sum(stream.exists for stream in self._placed.values()) < limit:
            return None
        return RejectedValue(
            f"max_streams={limit} other streams are in use. Raise that, or route to fewer"
        )

    def add(self, name: str, data: bytes, value: RoutedValue) -> None:
        stream = self._placed.get(name) or self._unplaced.get(name)
        if stream is None:
            reports = replace(self._reports, on_room=lambda: None, on_fatal=self._give_up)
            stream = self._unplaced[name] = _Stream(name, self._client, reports, self)
            stream.disable_linger(self._linger_disabled)
            self.wake()
        stream.add(data, value)
        self._events += 1
        self._bytes += len(data)
        if not self.full and self._use() >= 1:
            self.full = True
            for each in self._placed.values():
                each.wake()

    def _use(self) -> float:
        """The share of the buffer that is taken."""
        options = self._options
        return max(
            self._events / options.max_buffered_records, self._bytes / options.max_buffered_bytes
        )

    def removed(self, entries: list[Entry]) -> None:
        self._events -= sum(len(entry.completions) for entry in entries)
        self._bytes -= sum(len(entry.data) for entry in entries)
        if self.full and self._use() <= 0.75:
            self.full = False
            self._reports.on_room()

    def take_call(self, stream: "_Stream") -> bool:
        """Whether it may start one. If not, it is woken when its turn has come."""
        if self._placed.get(stream.stream) is not stream:
            return False
        waiting = self._waiting_to_call
        waiting[stream] = None
        if self._calls >= self._options.max_in_flight or next(iter(waiting)) is not stream:
            return False
        self._calls += 1
        self.stop_waiting(stream)
        return True

    def stop_waiting(self, stream: "_Stream") -> None:
        self._waiting_to_call.pop(stream, None)
        self._wake_next()

    def _wake_next(self) -> None:
        if self._waiting_to_call and self._calls < self._options.max_in_flight:
            next(iter(self._waiting_to_call)).wake()

    def call_ended(self) -> None:
        self._calls -= 1
        self._wake_next()
        if self._unplaced:
            self.wake()

    def _start_calls(self, now: float) -> float:
        """Give places out. The streams start their calls themselves."""
        self._forget_idle()
        refusal = self._over_limit()
        limit = self._options.max_streams
        while self._unplaced and (refusal is not None or len(self._placed) < limit):
            name, stream = self._unplaced.popitem(last=False)
            if refusal is not None:
                stream.reject_all([], refusal)
            else:
                self._placed[name] = stream
                stream.wake()
        return math.inf

    def disable_linger(self, on: bool) -> None:
        self._linger_disabled = on
        for stream in self._streams():
            stream.disable_linger(on)

    async def flush(self) -> None:
        await asyncio.gather(*(each.flush() for each in self._streams() if each.backlog.events))

    def gauges(self) -> Mapping[str, float]:
        paced = (stream.gauges()["paced_bytes_per_second"] for stream in self._placed.values())
        return {
            "buffered_records": self._events,
            "buffered_bytes": self._bytes,
            "calls_in_flight": self._calls,
            "paced_bytes_per_second": sum(paced),
        }

    def _held_up_by(self, now: float) -> str | None:
        return next(filter(None, (stream.trouble() for stream in self._placed.values())), None)

    def _close(self) -> None:
        for stream in self._streams():
            stream.stop(self.stopped or "")
        self._client.close()


class _Stream(StreamDelivery):
    """One of a router's streams."""

    def __init__(self, name: str, client: FirehoseClient, reports: Reports, router: Router) -> None:
        super().__init__(name, client, reports)
        # Until it proves to exist, the name may be any text of a value, which health never shows.
        self._destination = "a new Firehose stream"
        self.exists = False
        self.used_at = 0.0
        self._router = router
        self._awaited_through = 0
        self._wants_call = False

    def add(self, data: bytes, value: RoutedValue) -> None:
        changed = self.backlog.add(data, value)
        if value.output.awaited:
            self._awaited_through, changed = self.backlog.newest, True
        if changed:
            self.wake()

    def reject_all(self, in_call: list[Entry], reason: RejectedValue) -> None:
        entries = [*in_call, *self.backlog.take_all()]
        self.backlog.settle(entries)
        self._router.removed(entries)
        for entry in entries:
            for each in entry.completions:
                assert isinstance(each, RoutedValue)
                self._router.reject(each.value, each.output, reason, self.stream)
        self._end_flushes()

    def _start_calls(self, now: float) -> float:
        self._wants_call = False
        wake_at = super()._start_calls(now)
        if not self._wants_call:
            self._router.stop_waiting(self)
        return wake_at

    def _may_call(self) -> bool:
        self._wants_call = not self._router.take_call(self)
        return not self._wants_call

    def _buffer_is_full(self) -> bool:
        return self._router.full and self.backlog.events > 0

    def _urgent(self) -> bool:
        return super()._urgent() or not self.backlog.delivered_through(self._awaited_through)

    def _call_ended(self, call: Future[dict[int, str]], batch: list[Entry]) -> None:
        self._router.call_ended()
        super()._call_ended(call, batch)

    def _accept(self, entries: list[Entry]) -> int:
        self.exists = self._router.has_delivered = True
        self._destination = f"Firehose stream {self.stream!r}"
        self.used_at = self._loop.time()
        self._router.removed(entries)
        return super()._accept(entries)

    def _failed(self, batch: list[Entry], error: BaseException, now: float) -> None:
        cause = diagnose(error).cause
        # A policy that lists streams answers so for a missing one. But if no stream has ever
        # taken a value, the policy itself is more likely wrong.
        unlisted = cause == _DENIED and not self.exists and self._router.has_delivered
        if cause == _MISSING or unlisted:
            self._counters.add("failed_calls", 1)
            self.exists = False
            self._pacer.answered(0, False, now)
            problem = "does not exist" if cause == _MISSING else "is missing, or not allowed"
            self.reject_all(batch, RejectedValue(f"the stream {problem} ({cause})"))
        else:
            super()._failed(batch, error, now)

    def _verdict(self, failure: Failure) -> Verdict:
        untried = failure.cause == _DENIED and not self.exists
        return Verdict.REFUSED if untried else failure.verdict

    def _close(self) -> None:
        self._cancel_calls()
