"""Starts the calls of a ``BatchSink``, and acts on their results."""

import contextlib
import math
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import BrokenExecutor
from functools import partial

from faust_ext.common.backoff import backoff_delay
from faust_ext.common.faults import requested_waits
from faust_ext.common.text import describe_error, printable
from faust_ext.errors import ConfigurationError, PartialWrite, RejectedValue
from faust_ext.options import matches
from faust_ext.sinks.base import SinkHost
from faust_ext.sinks.batch.backlog import Backlog, Batch, Entry
from faust_ext.sinks.batch.blame import Blame
from faust_ext.sinks.batch.call import Call, CallCutShort
from faust_ext.sinks.batch.options import Options
from faust_ext.sinks.delivery import (
    FAILURES_TO_REPORT,
    MAX_BACKOFF,
    SLOW_CALL_SECONDS,
    Delivery,
    Reports,
)
from faust_ext.worker.scope import TrackedOutput
from faust_ext.worker.threads import DaemonThreads

#: Short, since the whole sink waits while one bad value uses up its attempts.
_FIRST_BACKOFF = 0.02
#: So many are over within a second, and stay out of health and the log.
_ROUTINE_BACKOFFS = 5
#: Time for a call to get going, in a thread too, before the last one's records finish.
_HEAD_START_SECONDS = 0.001
#: After this, something else may have changed the row that a repeated value would overwrite.
_REPEAT_WITHIN_SECONDS = 60.0
#: For so long after an unlisted error has passed by itself, the next may too.
_FLAKY_SECONDS = 10.0
#: Values that may come past a full buffer to serve as probes, where no record can be parked.
_SPARE_ROOM = 100
#: Nothing signals the end of a doubt about a record's owner, so poll for it.
_DOUBT_POLL_SECONDS = 0.1


class BatchDelivery(Delivery):
    """An output is released only for a value that ``write`` has stored, or that is made again."""

    def __init__(
        self,
        options: Options,
        reports: Reports,
        host: SinkHost,
        reject: Callable[[object, TrackedOutput, RejectedValue], None],
    ) -> None:
        super().__init__(reports)
        self.backlog = Backlog(options.max_records, options.buffer_limit, self._settle)
        #: Calls under way, and what each carries.
        self.calls: dict[Call, list[Entry]] = {}
        self._options = options
        self._host = host
        self._reject = reject
        self._is_outage = partial(matches, "BatchSink(outage=)", options.outage, in_doubt=False)
        self._blame = Blame(self.backlog, options.attempts)
        self._executor = options.executor
        if options.executor is None and not options.is_async:
            self._executor = DaemonThreads(options.max_in_flight, f"sink-{options.name}")
        self._probe: Entry | None = None
        self._just_stored: list[Entry] = []
        self._awaited_through = 0
        self._send_by = math.inf
        self._paused_until = self._stored_at = self._recovered_at = -math.inf
        #: In a row, with nothing stored.
        self._failed_calls = self._backoffs = 0
        self._last_error: BaseException | None = None

    def add(self, value: object, data: object, output: TrackedOutput) -> None:
        tracer = self._host.tracer
        changed = self.backlog.add(value, data, output, tracer and tracer.current())
        if output.awaited:
            self._awaited_through, changed = self.backlog.newest, True
        if changed:
            self.wake()

    async def flush(self) -> None:
        await self._flush_until(partial(self.backlog.settled_through, self.backlog.newest))

    def gauges(self) -> Mapping[str, float]:
        return {"buffered_records": len(self.backlog), "calls_in_flight": len(self.calls)}

    def longest_call(self) -> float:
        now = self._loop.time()
        return now - min((call.began for call in self.calls), default=now)

    def _held_up_by(self, now: float) -> str | None:
        sink, oldest = f"Sink {self._options.name!r}", self.backlog.oldest
        if oldest is None:
            return None
        cause = type(self._last_error).__name__  # its text may quote a value
        if oldest.failures and (place := oldest.output.place) is not None:
            cause += f" (for a value from {place})"
        if (waited := self.longest_call()) >= SLOW_CALL_SECONDS:
            return f"{sink}: a call has had no answer for {waited:.0f} s"
        if self._backoffs > _ROUTINE_BACKOFFS or self._paused_until - now > SLOW_CALL_SECONDS:
            return f"{sink}: {self._failed_calls} calls in a row failed: {cause}"
        if oldest.failures > _ROUTINE_BACKOFFS + FAILURES_TO_REPORT:
            return f"{sink}: a value has failed {oldest.failures} times: {cause}"
        return None

    def _explain(self, error: BaseException) -> str:
        cause = f"it met {type(error).__name__}. Mend its write, or the executor= that it was given"
        if isinstance(error, ConfigurationError):
            cause = str(error).rstrip(".")
        return f"Cannot deliver to sink {self._options.name!r}: {cause}."

    def _close(self) -> None:
        for call in self.calls:
            call.abandon()
        if self._executor is not None and self._options.executor is None:
            self._executor.shutdown(wait=False)

    def _start_calls(self, now: float) -> float:
        wake_at = self._start_due_calls(now)
        for call in self.calls:
            if (deadline := call.began + self._options.call_timeout) <= now:
                call.cancel()
            else:
                wake_at = min(wake_at, deadline)
        return min(wake_at, now + _DOUBT_POLL_SECONDS) if self.backlog.in_doubt else wake_at

    def _start_due_calls(self, now: float) -> float:
        backlog, options = self.backlog, self._options
        if backlog.queue:
            self._send_by = min(self._send_by, now + options.linger)
        if backlog.in_doubt:
            backlog.review_doubts()
        while backlog.retries or backlog.queue:
            # Retries go one at a time, so that each result says something about the next.
            if len(self.calls) >= (1 if backlog.retries or self._probe else options.max_in_flight):
                return math.inf
            start_at = max(self._paused_until, now if self._urgent() else self._send_by)
            if start_at > now:
                return start_at
            if (probe := self._probe) is not None:
                self._send_probe(probe)
            elif (batch := backlog.take()) is not None:
                self._send(batch.entries, partial(self._call_ended, batch))
        self._send_by = math.inf
        return math.inf

    def _urgent(self) -> bool:
        backlog = self.backlog
        waited_for = self._flushes or not backlog.settled_through(self._awaited_through)
        due = backlog.has_batch or backlog.full or backlog.retries
        return bool(due or waited_for or self._linger_disabled)

    def _send_probe(self, probe: Entry) -> None:
        if self._blame.is_repeat(probe):
            usable = probe.output.is_owned()
        else:
            usable = probe.output.claim() == "ours" and probe in self.backlog.waiting()
        if usable:
            self._send([probe], partial(self._probe_ended, probe))
        else:
            self._probe = None

    def _send(self, entries: list[Entry], then: Callable[[BaseException | None], None]) -> None:
        def ended(call: Call, error: BaseException | None) -> None:
            del self.calls[call]
            self._guarded(partial(self._conclude, call, error, then))

        span: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if (tracer := self._host.tracer) is not None:
            span = tracer.writing(self._options.name, [entry.trace for entry in entries])
        values = [entry.data for entry in entries]
        # From a clean context, or each call would inherit whatever the last one had set.
        make = partial(Call, self._options.write, values, self._executor, span, ended)
        self.calls[self._context.copy().run(make)] = entries

    def _conclude(
        self, call: Call, error: BaseException | None, then: Callable[[BaseException | None], None]
    ) -> None:
        self._settle_stored()
        now = self._loop.time()
        self._counters.add("calls", 1)
        self._counters.add("call_seconds", now - call.began)
        if error is not None:
            if isinstance(error, BrokenExecutor) or self._host.is_fatal(error):
                raise error
            self._last_error = error
            if not isinstance(error, PartialWrite):
                self._counters.add("failed_calls", 1)
            self._failed_calls += 1
        then(error)
        if error is not None:
            self._warn(now, f" The last error was {describe_error(error)}")
        # The next call begins first, so that the destination works while records finish.
        self._pump()
        if self._just_stored:
            delay = _HEAD_START_SECONDS if self.calls else 0
            self._loop.call_later(delay, self._guarded, self._settle_stored, context=self._context)

    def _call_ended(self, batch: Batch, error: BaseException | None) -> None:
        if error is None:
            if batch.has_failed:
                self._recovered_at = self._loop.time()
            self._count_stored(batch.entries)
            self._just_stored = batch.entries
        elif isinstance(error, PartialWrite):
            self._partly_stored(batch.entries, error)
        elif self._waits_out(error, len(batch.entries)):
            self._counters.add("retried_records", len(batch.entries))
            self.backlog.retries.appendleft(batch)
        else:
            self._suspect(batch, error)

    def _suspect(self, batch: Batch, error: BaseException) -> None:
        now = self._loop.time()
        flaky = now - self._recovered_at < _FLAKY_SECONDS
        if now - self._stored_at > _REPEAT_WITHIN_SECONDS:
            self._blame.forget_last_stored()
        outcome = self._blame.failed(batch, error, flaky=flaky)
        self._probe = outcome.probe
        if outcome.needs_room and len(self.backlog) < self._options.buffer_limit + _SPARE_ROOM:
            self._reports.on_room()
        if outcome.rejected is not None:
            self._rejected(outcome.rejected, error)
        elif outcome.unproven is not None:
            self._set_aside(outcome.unproven, error)
        else:
            self._counters.add("retried_records", len(batch.entries))
            if outcome.backs_off:
                self._back_off()

    def _set_aside(self, entry: Entry, cause: BaseException) -> None:
        """Its record is parked, whatever the policies, so that other keys can bring proof."""
        self._remove([entry])
        error = RejectedValue(
            f"Sink {self._options.name!r} cannot tell whether a value is bad or its destination "
            f"is down: write met {describe_error(cause)}."
        )
        error.verdict, error.__cause__ = "unproven", cause
        entry.output.reject(error)
        self._end_flushes()
        self._back_off()

    def _settle_stored(self) -> None:
        entries, self._just_stored = self._just_stored, []
        self._settle(entries)

    def _probe_ended(self, probe: Entry, error: BaseException | None) -> None:
        self._probe = None
        if error is None:
            self._counters.add("accepted_records", self._blame.probe_succeeded(probe))
            self._stored_at = self._loop.time()
            self._failed_calls = self._backoffs = 0
        elif not self._waits_out(error, 1):
            self._blame.probe_failed(probe)
            self._back_off()

    def _waits_out(self, error: BaseException, values: int) -> bool:
        """Back off, and say so, if the error is no fault of any value."""
        refusals, delays = requested_waits(error)
        if refusals:
            self._counters.add("throttled_records", values)
        asked = refusals + delays
        outage = not isinstance(error, RejectedValue) and self._is_outage(error)
        if not (asked or outage or isinstance(error, CallCutShort)):
            return False
        self._back_off(max(asked, default=0.0))
        return True

    def _back_off(self, at_least: float = 0.0, failures: int = 0) -> None:
        self._backoffs += 1
        failures = max(failures, self._backoffs)
        delay = backoff_delay(failures, first=_FIRST_BACKOFF, longest=MAX_BACKOFF, jitter=0.25)
        self._paused_until = max(self._paused_until, self._loop.time() + max(delay, at_least))

    def _partly_stored(self, entries: list[Entry], report: PartialWrite) -> None:
        positions = range(len(entries))
        for position in (*report.failed, *report.rejected):
            if isinstance(position, bool) or position not in positions:
                raise ConfigurationError(
                    f"PartialWrite was given a {type(position).__name__} that is no position among "
                    f"the {len(entries)} values. Give indexes into the list that write received"
                )
        stored: list[Entry] = []
        again: list[Entry] = []
        waiting: set[Hashable] = set()
        for position, entry in enumerate(entries):
            if position in report.failed:
                entry.failures += 1
                if self._options.max_in_flight == 1:
                    waiting.add(entry.output.lane)
                again.append(entry)
            elif entry.output.lane in waiting:
                again.append(entry)  # or the earlier value's retry would overwrite it
            elif position in report.rejected:
                # In the order of the list, so that each record finds the earlier ones settled.
                self._stored(stored)
                stored = []
                self._rejected(entry, report.rejected[position])
            else:
                stored.append(entry)
        self._stored(stored)
        self._blame.forget_last_stored()  # a later value of its lane may have been stored too
        if again:
            self._counters.add("retried_records", len(again))
            self.backlog.retries.appendleft(Batch(again))
            self._back_off(failures=max(entry.failures for entry in again))

    def _stored(self, entries: list[Entry]) -> None:
        if entries:
            self._count_stored(entries)
            self._settle(entries)

    def _count_stored(self, entries: list[Entry]) -> None:
        self._failed_calls = self._backoffs = 0
        self._counters.add("accepted_records", len(entries))
        self._stored_at = self._loop.time()
        self._blame.succeeded(entries)

    def _settle(self, entries: list[Entry]) -> None:
        self._remove(entries)
        for entry in entries:
            entry.output.release()
        self._end_flushes()

    def _rejected(self, entry: Entry, why: object) -> None:
        self._failed_calls = self._backoffs = 0
        self._remove([entry])
        reason = RejectedValue("write rejected it")
        if isinstance(why, BaseException):
            reason = RejectedValue(f"write met {describe_error(why)}")
            reason.__cause__ = why
        elif why is not None:
            reason = RejectedValue(printable(str(why)))
        self._reject(entry.value, entry.output, reason)
        self._end_flushes()

    def _remove(self, entries: list[Entry]) -> None:
        was_full = self.backlog.full
        self.backlog.remove(entries)
        self._blame.forget(entries)
        if was_full and not self.backlog.full:
            self._reports.on_room()
