"""The sink for Amazon Data Firehose, as users and the worker see it."""

import asyncio
import inspect
import logging
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from faust_ext.common.checks import unknown_name
from faust_ext.errors import ConfigurationError, RejectedValue, SinkStopped
from faust_ext.sinks.base import BufferedSink, SinkHost, sinks_left_out
from faust_ext.sinks.firehose.delivery import Delivery
from faust_ext.sinks.firehose.encoding import Serializer, make_encoder
from faust_ext.sinks.firehose.options import OnReject, Options
from faust_ext.sinks.stats import GAUGES, Counters
from faust_ext.worker.scope import Completion, current_scope, waiting_for_output

logger = logging.getLogger("faust_ext.sinks.firehose")


class FirehoseSink(BufferedSink):
    """Delivers values to a Firehose stream at least once, in batches.

    A source record is done only when Firehose has accepted every value sent for it.

    Args:
        stream_name: The stream's name, not its ARN.
        executor: Threads for boto3's calls; never shut down by the sink. ``None`` makes
            ``max_in_flight`` threads for this sink alone.
        max_in_flight: Calls under way at once.
        linger: Seconds that a value may wait for its batch to fill.
        region_name: ``None`` leaves it to boto3's configuration.
        endpoint_url: ``None`` leaves it to boto3's configuration.
        session: The ``boto3.Session`` to make the client from.
        client: A boto3 Firehose client, used as it is, with its own retries and time-outs.
        serializer: Turns a value into bytes or str. ``None`` passes those two on and
            writes everything else as JSON.
        delimiter: Ends each event. Empty for none.
        pack: Join events into records that fill Firehose's billing steps.
        on_reject: For a value that can never be delivered. ``"fail"`` fails its source
            record, ``"skip"`` drops the value, and a function ``(value, error)`` takes it over.
        max_buffered_records: Undelivered values at which callers wait.
        max_buffered_bytes: Undelivered bytes at which callers wait.
        call_timeout: Seconds of silence after which a call is given up and retried.
        refusal_timeout: Seconds to retry a refusal that may pass, such as an expired token.
    """

    def __init__(
        self,
        stream_name: str,
        *,
        executor: Executor | None = None,
        max_in_flight: int = 8,
        linger: float = 0.1,
        region_name: str | None = None,
        endpoint_url: str | None = None,
        session: Any = None,
        client: Any = None,
        serializer: Serializer | None = None,
        delimiter: bytes | str = b"\n",
        pack: bool = False,
        on_reject: OnReject = "fail",
        max_buffered_records: int = 20_000,
        max_buffered_bytes: int = 16 * 1024 * 1024,
        call_timeout: float = 20.0,
        refusal_timeout: float = 120.0,
        **unknown: object,
    ) -> None:
        for option in unknown:
            raise unknown_name("FirehoseSink option", option, Options.__dataclass_fields__)
        self._options = Options(
            stream_name=stream_name,
            executor=executor,
            max_in_flight=max_in_flight,
            linger=linger,
            region_name=region_name,
            endpoint_url=endpoint_url,
            session=session,
            client=client,
            serializer=serializer,
            delimiter=delimiter.encode() if isinstance(delimiter, str) else delimiter,
            pack=pack,
            on_reject=on_reject,
            max_buffered_records=max_buffered_records,
            max_buffered_bytes=max_buffered_bytes,
            call_timeout=call_timeout,
            refusal_timeout=refusal_timeout,
        )
        self.name = self.stream_name = stream_name
        self.linger = self._options.linger
        self.full = False
        self._encode = make_encoder(serializer, self._options.delimiter)
        self._counters = Counters()
        self._host: SinkHost | None = None
        self._delivery: Delivery | None = None
        self._room = asyncio.Event()

    def __repr__(self) -> str:
        return f"FirehoseSink({self.stream_name!r})"

    async def put(self, value: object) -> None:
        """Buffer ``value``, waiting for room but not for delivery.

        In an agent's body, the record in hand is not done until the value is delivered.
        Raises ``RejectedValue`` as ``on_reject`` says, and ``SinkStopped``.
        """
        if sinks_left_out.get():
            return
        try:
            if self._host is None:
                SinkHost.current(self.name).adopt(self)
            if self.full:
                with waiting_for_output():
                    await self.wait_for_room()
            if self._delivery is None or self._delivery.stopped is not None:
                raise self._stopped_error()
        except (ConfigurationError, SinkStopped):
            _keep_record_uncommitted()
            raise
        scope = current_scope.get()
        try:
            self.offer(value, None if scope is None else scope.completion)
        except RejectedValue as error:
            if scope is not None and not scope.has_failure_policy and self._host is not None:
                _keep_record_uncommitted()
                self._host.on_fatal(
                    f"{error} A plain agent would drop the record, so the worker stops with it "
                    "uncommitted. To go on, pass on_reject= to the sink, or use @ext.agent "
                    "with on_failure=.",
                    error,
                )
            raise

    async def __call__(self, value: object) -> None:
        await self.put(value)

    async def flush(self) -> None:
        """Return once everything given before the call is delivered.

        Raises ``SinkStopped`` if some of it never will be.
        """
        if self._delivery is not None:
            try:
                with waiting_for_output():
                    await self._delivery.flush()
            except SinkStopped:
                _keep_record_uncommitted()
                raise

    def offer(self, value: object, completion: Completion | None) -> None:
        try:
            data = self._encode(value)
        except RejectedValue as error:
            self._reject(value, error)
            return
        if completion is not None:
            completion.hold()
        delivery = self._delivery
        if delivery is None or delivery.stopped is not None:
            # The hold is never released, so the record stays uncommitted and runs again.
            # Raising instead would let on_failure="skip" drop it.
            if completion is None:
                raise self._stopped_error()
        elif delivery.backlog.add(data, completion):
            self.full = delivery.backlog.full
            delivery.wake()

    async def wait_for_room(self) -> None:
        # Not a loop: the first to wake may fill the buffer again, and the rest would starve.
        if self.full:
            await self._room.wait()

    def redirect(self, endpoint_url: str) -> None:
        self._options = replace(self._options, client=None, session=None, endpoint_url=endpoint_url)

    def attach(self, host: SinkHost) -> None:
        if self._host is not None:
            host.disown(self)
            raise ConfigurationError(
                f"{self!r} already works for another running app. Give each app its own sink."
            )
        self._room = asyncio.Event()
        self._delivery = Delivery(self._options, self._counters, self._make_room, host.on_fatal)
        self._host = host
        self._delivery.start()

    def disable_linger(self, on: bool) -> None:
        if self._delivery is not None:
            self._delivery.disable_linger(on)

    #: Its name in release 0.1, kept because the class is public.
    hurry = disable_linger

    def close(self) -> None:
        self._host = None
        if self._delivery is not None:
            self._delivery.stop(f"{self!r} was closed as its app stopped.")

    def trouble(self) -> str | None:
        if self._host is None or self._delivery is None:
            return None
        return self._delivery.trouble()

    def stats(self) -> Mapping[str, float]:
        """The counters and gauges named in ``faust_ext.sinks.stats``."""
        if self._host is None or self._delivery is None:
            return self._counters.values | dict.fromkeys(GAUGES, 0.0)
        return self._counters.values | self._delivery.gauges()

    def _make_room(self) -> None:
        self.full = False
        self._room.set()
        self._room.clear()

    def _stopped_error(self) -> SinkStopped:
        reason = None if self._delivery is None else self._delivery.stopped
        return SinkStopped(reason or f"{self!r} is not attached to a running app.")

    def _reject(self, value: object, reason: RejectedValue) -> None:
        self._counters.add("rejected_records", 1)
        error = RejectedValue(
            f"Firehose stream {self.stream_name!r} cannot take a value: {reason}."
        )
        error.__cause__ = reason.__cause__
        policy = self._options.on_reject
        if policy == "fail":
            raise error from reason.__cause__
        if policy == "skip":
            count = int(self._counters.values["rejected_records"])
            # The 1st, 2nd, 4th, 8th...: a topic full of such values must not flood the log.
            if count.bit_count() == 1:
                logger.warning("%s Dropped, as on_reject='skip' asks (%d so far).", error, count)
            return
        try:
            outcome = policy(value, error)
        except Exception as failure:
            raise RejectedValue(f"{error} on_reject raised {type(failure).__name__}.") from failure
        if inspect.isawaitable(outcome):
            if inspect.iscoroutine(outcome):
                outcome.close()
            raise RejectedValue(f"{error} on_reject returned an awaitable, which nothing awaits.")


def _keep_record_uncommitted() -> None:
    """Whatever the agent makes of the error that follows, its record must run again."""
    scope = current_scope.get()
    if scope is not None and (completion := scope.completion) is not None:
        completion.hold()
