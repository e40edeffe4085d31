"""Starts the calls to one Firehose stream, and acts on their results.

A completion is released in one place, ``_accept``, and only for an entry that Firehose gave a
record id.
"""

import contextlib
import math
import random
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from faust_ext.sinks.delivery import FAILURES_TO_REPORT, SLOW_CALL_SECONDS, Delivery, Reports
from faust_ext.sinks.firehose.backlog import Backlog, Entry
from faust_ext.sinks.firehose.call_errors import THROTTLING_CODES, Failure, Verdict, diagnose
from faust_ext.sinks.firehose.client import FirehoseClient
from faust_ext.sinks.firehose.limits import billed_size
from faust_ext.sinks.firehose.pacing import FIRST_BACKOFF, Pacer, backoff

T = TypeVar("T")


class FirehoseDelivery(Delivery):
    """A delivery whose calls go through a Firehose client, in its executor."""

    def __init__(self, destination: str, client: FirehoseClient, reports: Reports) -> None:
        super().__init__(reports)
        self._destination = destination
        self._client = client
        self._options = client.options

    def start(self) -> None:
        """Make the client now, so that a missing region shows before the first record."""
        self._guarded(partial(self._submit, self._client.connect, self._connected))

    def _explain(self, error: BaseException) -> str:
        failure = diagnose(error)
        return f"Cannot deliver to {self._destination}: {failure.cause}. {failure.remedy}"

    def _submit(self, job: Callable[[], T], then: Callable[[Future[T]], None]) -> Future[T]:
        def report(done: Future[T]) -> None:
            # The loop may have closed while the call hung.
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(
                    self._guarded, partial(then, done), context=self._context
                )

        future = self._client.executor.submit(job)
        future.add_done_callback(report)
        return future

    def _connected(self, done: Future[T]) -> None:
        error = done.exception()
        # After an error that is not fatal, the first call tries to make the client again.
        if error is not None and diagnose(error).verdict is Verdict.FATAL:
            self._give_up(self._explain(error), error)


class StreamDelivery(FirehoseDelivery):
    """Sends a backlog to one stream, and retries each entry until it is accepted."""

    def __init__(self, stream: str, client: FirehoseClient, reports: Reports) -> None:
        super().__init__(f"Firehose stream {stream!r}", client, reports)
        self.stream = stream
        self.backlog = Backlog(
            pack=self._options.pack,
            max_events=self._options.max_buffered_records,
            max_bytes=self._options.max_buffered_bytes,
        )
        self._rng = random.Random()
        self._pacer = Pacer(self._rng)
        #: Calls under way, with the time at which each began.
        self._calls: dict[Future[dict[int, str]], float] = {}
        self._send_by = math.inf
        self._refused_since = math.inf
        self._last_cause = ""

    async def flush(self) -> None:
        await self._flush_until(partial(self.backlog.delivered_through, self.backlog.newest))

    def gauges(self) -> dict[str, float]:
        rate = self._pacer.rate(self._loop.time())
        return {
            "buffered_records": self.backlog.events,
            "buffered_bytes": self.backlog.bytes,
            "calls_in_flight": len(self._calls),
            "paced_bytes_per_second": rate if rate < math.inf else 0,
        }

    def _close(self) -> None:
        self._cancel_calls()
        self._client.close()

    def _cancel_calls(self) -> None:
        for call in self._calls:
            call.cancel()
        self._calls.clear()

    def _held_up_by(self, now: float) -> str | None:
        stream, oldest = self._destination, self.backlog.oldest
        if self._pacer.failed_calls >= FAILURES_TO_REPORT:
            return f"{stream}: {self._pacer.failed_calls} calls in a row failed: {self._last_cause}"
        waited = now - min(self._calls.values(), default=now)
        if waited >= SLOW_CALL_SECONDS:
            return f"{stream}: a call has had no answer for {waited:.0f} s"
        if oldest is not None and oldest.failures >= FAILURES_TO_REPORT:
            return f"{stream}: a record has failed {oldest.failures} times: {self._last_cause}"
        if self._buffer_is_full() and self._pacer.rate(now) < math.inf:
            return f"{stream} is throttling and the buffer is full; its quota may be too low"
        return None

    def _start_calls(self, now: float) -> float:
        backlog, linger = self.backlog, self._options.linger
        if backlog.requeue(now):
            # Give retries a moment to share a call with fresh records.
            linger = min(linger, FIRST_BACKOFF)
        wake_at = backlog.next_due
        while backlog.queue:
            self._send_by = min(self._send_by, now + linger)
            start_at = max(self._pacer.not_before, now if self._urgent() else self._send_by)
            if start_at > now:
                return min(wake_at, start_at)
            if not self._may_call():
                return wake_at
            self._send(backlog.take(self._pacer.budget(now)), now)
        self._send_by = math.inf
        return wake_at

    def _may_call(self) -> bool:
        return len(self._calls) < self._options.max_in_flight

    def _buffer_is_full(self) -> bool:
        return self.backlog.full

    def _urgent(self) -> bool:
        waited_for = self._linger_disabled or bool(self._flushes)
        return self.backlog.has_batch or waited_for or self._buffer_is_full()

    def _send(self, batch: list[Entry], now: float) -> None:
        records = [entry.data for entry in batch]
        size = sum(map(len, records))
        self._pacer.sent(size, now)
        self._counters.add("sent_bytes", size)
        call = self._submit(
            partial(self._client.put, self.stream, records),
            lambda done: self._call_ended(done, batch),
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
        verdict = self._verdict(failure)
        refused = verdict is Verdict.REFUSED
        if refused:
            self._refused_since = min(self._refused_since, now)
        elif verdict is Verdict.THROTTLED:
            self._refused_since = math.inf  # the call got through, so the refusal has passed
        if verdict is Verdict.FATAL or (
            refused and now - self._refused_since >= self._options.refusal_timeout
        ):
            self._give_up(self._explain(error), error)
            return
        throttled = verdict is Verdict.THROTTLED
        if throttled:
            self._counters.add("throttled_records", _count_events(batch))
        self._pacer.failed(throttled, now)
        self._retry(batch, now)

    def _verdict(self, failure: Failure) -> Verdict:
        return failure.verdict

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
            self._reports.on_room()
        for entry in entries:
            for completion in entry.completions:
                if completion is not None:
                    completion.release()
        self._end_flushes()
        return size


def _count_events(entries: list[Entry]) -> int:
    return sum(len(entry.completions) for entry in entries)
