"""One run of a sink, from ``attach`` to ``close``: starts calls and acts on their results.

It lives on the event loop, with one timer and no task. A completion is released in one place,
``_accept``, and only for an entry that Firehose gave a record id.
"""

import asyncio
import contextlib
import contextvars
import logging
import math
import random
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from faust_ext.errors import SinkStopped
from faust_ext.sinks.firehose.backlog import Backlog, Entry
from faust_ext.sinks.firehose.call_errors import THROTTLING_CODES, Failure, Verdict, diagnose
from faust_ext.sinks.firehose.client import FirehoseClient
from faust_ext.sinks.firehose.limits import billed_size
from faust_ext.sinks.firehose.options import Options
from faust_ext.sinks.pacing import FIRST_BACKOFF, Pacer, backoff
from faust_ext.sinks.stats import Counters
from faust_ext.worker.threads import DaemonThreads

logger = logging.getLogger("faust_ext.sinks.delivery")

T = TypeVar("T")

#: Fewer failures in a row than this are routine, and stay out of health and the log.
_FAILURES_TO_REPORT = 3
_SLOW_CALL_SECONDS = 5.0
_WARNING_INTERVAL = 30.0


class Delivery:
    """Sends a sink's backlog to Firehose, and retries each entry until it is accepted."""

    def __init__(
        self,
        options: Options,
        counters: Counters,
        on_room: Callable[[], None],
        on_fatal: Callable[[str, BaseException], None],
    ) -> None:
        self.backlog = Backlog(
            pack=options.pack,
            max_events=options.max_buffered_records,
            max_bytes=options.max_buffered_bytes,
        )
        #: Why nothing more will be delivered, once that is so.
        self.stopped: str | None = None
        self._linger_disabled = False
        self._options = options
        self._counters = counters
        self._on_room = on_room
        self._on_fatal = on_fatal
        self._loop = asyncio.get_running_loop()
        # Callbacks must not inherit, and keep alive, the context of whichever record came first.
        self._context = contextvars.Context()
        self._rng = random.Random()
        self._pacer = Pacer(self._rng)
        self._client = FirehoseClient(options)
        self._executor = options.executor or DaemonThreads(
            options.max_in_flight, f"firehose-{options.stream_name}"
        )
        #: Calls under way, with the time at which each began.
        self._calls: dict[Future[dict[int, str]], float] = {}
        #: Callers of ``flush``, with the number of the last entry that each waits for.
        self._flushes: OrderedDict[asyncio.Future[None], int] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self._woken = False
        self._send_by = math.inf
        self._refused_since = math.inf
        self._last_cause = ""
        self._warned_at = -math.inf

    def start(self) -> None:
        """Make the client now, so that a missing region shows before the first record."""
        self._guarded(partial(self._submit, self._client.connect, self._connected))

    def wake(self) -> None:
        """Look for something to send, once the running callback has added all it has."""
        if not self._woken and self.stopped is None:
            self._woken = True
            self._loop.call_soon(self._guarded, self._pump, context=self._context)

    def disable_linger(self, on: bool) -> None:
        self._linger_disabled = on
        self.wake()

    async def flush(self) -> None:
        through = self.backlog.newest
        if self.stopped is None and not self.backlog.delivered_through(through):
            waiter = self._loop.create_future()
            self._flushes[waiter] = through
            self.wake()
            try:
                await waiter
            finally:
                self._flushes.pop(waiter, None)
        if not self.backlog.delivered_through(through):
            raise SinkStopped(self.stopped)

    def stop(self, reason: str) -> None:
        if self.stopped is not None:
            return
        self.stopped = reason
        if self._timer is not None:
            self._timer.cancel()
        for call in self._calls:
            call.cancel()
        self._calls.clear()
        self._end_flushes()
        self._on_room()
        if self._options.executor is None:
            self._executor.shutdown(wait=False)
        self._client.close()

    def trouble(self) -> str | None:
        if self.stopped is not None:
            return self.stopped
        now = self._loop.time()
        stream = f"Firehose stream {self._options.stream_name!r}"
        oldest = self.backlog.oldest
        if self._pacer.failed_calls >= _FAILURES_TO_REPORT:
            return f"{stream}: {self._pacer.failed_calls} calls in a row failed: {self._last_cause}"
        waited = now - min(self._calls.values(), default=now)
        if waited >= _SLOW_CALL_SECONDS:
            return f"{stream}: a call has had no answer for {waited:.0f} s"
        if oldest is not None and oldest.failures >= _FAILURES_TO_REPORT:
            return f"{stream}: a record has failed {oldest.failures} times: {self._last_cause}"
        if self.backlog.full and self._pacer.rate(now) < math.inf:
            return f"{stream} is throttling and the buffer is full; its quota may be too low"
        return None

    def gauges(self) -> dict[str, float]:
        rate = self._pacer.rate(self._loop.time())
        return {
            "buffered_records": self.backlog.events,
            "buffered_bytes": self.backlog.bytes,
            "calls_in_flight": len(self._calls),
            "paced_bytes_per_second": rate if rate < math.inf else 0,
        }

    def _guarded(self, step: Callable[[], object]) -> None:
        """Run a callback. Its error is fatal: left to the event loop, it would stall delivery."""
        if self.stopped is None:
            try:
                step()
            except BaseException as error:
                self._give_up(diagnose(error), error)

    def _give_up(self, failure: Failure, error: BaseException) -> None:
        reason = (
            f"Cannot deliver to Firehose stream {self._options.stream_name!r}: "
            f"{failure.cause}. {failure.remedy}"
        )
        try:
            self.stop(reason)
        finally:
            self._on_fatal(reason, error)

    def _submit(self, job: Callable[[], T], then: Callable[[Future[T]], None]) -> Future[T]:
        def report(done: Future[T]) -> None:
            # The loop may have closed while the call hung.
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(
                    self._guarded, partial(then, done), context=self._context
                )

        future = self._executor.submit(job)
        future.add_done_callback(report)
        return future

    def _connected(self, done: Future[T]) -> None:
        error = done.exception()
        # After an error that is not fatal, the first call tries to make the client again.
        if error is not None and (failure := diagnose(error)).verdict is Verdict.FATAL:
            self._give_up(failure, error)

    def _pump(self) -> None:
        """Start every call that is due, and set the timer for the next."""
        self._woken = False
        backlog, now = self.backlog, self._loop.time()
        linger = self._options.linger
        if backlog.requeue(now):
            # Give retries a moment to share a call with fresh records.
            linger = min(linger, FIRST_BACKOFF)
        wake_at = backlog.next_due
        while backlog.queue:
            self._send_by = min(self._send_by, now + linger)
            if len(self._calls) >= self._options.max_in_flight:
                break
            start_at = max(self._pacer.not_before, now if self._urgent() else self._send_by)
            if start_at > now:
                wake_at = min(wake_at, start_at)
                break
            self._send(backlog.take(self._pacer.budget(now)), now)
        if not backlog.queue:
            self._send_by = math.inf
        if self._timer is not None:
            self._timer.cancel()
        if wake_at < math.inf:
            self._timer = self._loop.call_at(
                wake_at, self._guarded, self._pump, context=self._context
            )

    def _urgent(self) -> bool:
        backlog = self.backlog
        return backlog.has_batch or backlog.full or self._linger_disabled or bool(self._flushes)

    def _send(self, batch: list[Entry], now: float) -> None:
        records = [entry.data for entry in batch]
        size = sum(map(len, records))
        self._pacer.sent(size, now)
        self._counters.add("sent_bytes", size)
        call = self._submit(
            lambda: self._client.put(records), lambda done: self._call_ended(done, batch)
        )
        self._calls[call] = now

    def _call_ended(self, call: Future[dict[int, str]], batch: list[Entry]) -> None:
        now = self._loop.time()
        self._counters.add("calls", 1)
        self._counters.add("call_seconds", now - self._calls.pop(call))
        error = call.exception()
        if error is None:
            self._answered(batch, call.result(), now)
        else:
            self._failed(batch, error, now)
        if self.stopped is None:
            self._warn(now)
            self._pump()

    def _answered(self, batch: list[Entry], codes: dict[int, str], now: float) -> None:
        self._refused_since = math.inf
        throttled = [batch[at] for at, code in codes.items() if code in THROTTLING_CODES]
        if codes:
            self._last_cause = next(iter(codes.values()))
            self._counters.add("throttled_records", _count_events(throttled))
            self._retry([batch[at] for at in codes], now)
            batch = [entry for at, entry in enumerate(batch) if at not in codes]
        self._pacer.answered(self._accept(batch), bool(throttled), now)

    def _failed(self, batch: list[Entry], error: BaseException, now: float) -> None:
        self._counters.add("failed_calls", 1)
        failure = diagnose(error)
        self._last_cause = failure.cause
        refused = failure.verdict is Verdict.REFUSED
        if refused:
            self._refused_since = min(self._refused_since, now)
        elif failure.verdict is Verdict.THROTTLED:
            self._refused_since = math.inf  # the call got through, so the refusal has passed
        if failure.verdict is Verdict.FATAL or (
            refused and now - self._refused_since >= self._options.refusal_timeout
        ):
            self._give_up(failure, error)
            return
        throttled = failure.verdict is Verdict.THROTTLED
        if throttled:
            self._counters.add("throttled_records", _count_events(batch))
        self._pacer.failed(throttled, now)
        self._retry(batch, now)

    def _retry(self, entries: list[Entry], now: float) -> None:
        self._counters.add("retried_records", _count_events(entries))
        by_failures: dict[int, list[Entry]] = {}
        for entry in entries:
            by_failures.setdefault(entry.count_failure(), []).append(entry)
        for failures, group in by_failures.items():
            self.backlog.defer(group, now + backoff(failures, self._rng))

    def _accept(self, entries: list[Entry]) -> int:
        """Finish accepted entries, and return their size."""
        backlog = self.backlog
        events, size, was_full = backlog.events, backlog.bytes, backlog.full
        backlog.settle(entries)
        events, size = events - backlog.events, size - backlog.bytes
        self._counters.add("accepted_records", events)
        self._counters.add("billed_bytes", sum([billed_size(len(entry.data)) for entry in entries]))
        if was_full and not backlog.full:
            self._on_room()
        for entry in entries:
            for completion in entry.completions:
                if completion is not None:
                    completion.release()
        self._end_flushes()
        return size

    def _end_flushes(self) -> None:
        while self._flushes:
            waiter, through = next(iter(self._flushes.items()))
            if self.stopped is None and not self.backlog.delivered_through(through):
                break
            del self._flushes[waiter]
            if not waiter.done():
                waiter.set_result(None)

    def _warn(self, now: float) -> None:
        if now - self._warned_at >= _WARNING_INTERVAL and (trouble := self.trouble()):
            self._warned_at = now
            logger.warning("%s. Retrying; the source records stay uncommitted.", trouble)


def _count_events(entries: list[Entry]) -> int:
    return sum(len(entry.completions) for entry in entries)
