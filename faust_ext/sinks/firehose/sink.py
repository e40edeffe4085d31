"""The sink for Amazon Data Firehose, as users and the worker see it."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from faust_ext.common.checks import unknown_name
from faust_ext.common.text import name_of
from faust_ext.errors import RejectedValue
from faust_ext.sinks.base import Serialized, SinkHost
from faust_ext.sinks.delivery import Reports
from faust_ext.sinks.firehose.client import FirehoseClient
from faust_ext.sinks.firehose.delivery import FirehoseDelivery, StreamDelivery
from faust_ext.sinks.firehose.encoding import Serializer, make_encoder
from faust_ext.sinks.firehose.options import Options
from faust_ext.sinks.firehose.router import RoutedValue, Router, stream_of
from faust_ext.sinks.sink import OnReject, Sink
from faust_ext.worker.scope import Completion


class FirehoseSink(Sink[FirehoseDelivery]):
    """Delivers values to a Firehose stream at least once, in batches.

    A source record is done only when Firehose has accepted every value sent for it.

    Args:
        stream_name: The stream's name, not its ARN. Or a function from a value to that name.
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
        max_streams: With a function, how many streams may be in use at once.
        name: What health, logs and metrics call the sink. ``None`` takes the stream's name, or
            the function's.
    """

    kind = "firehose"
    _logger = logging.getLogger("faust_ext.sinks.firehose")

    def __init__(
        self,
        stream_name: str | Callable[[Any], str],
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
        max_streams: int = 100,
        name: str | None = None,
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
            max_streams=max_streams,
            name=name,
        )
        #: None if a function routes the values.
        self.stream_name = stream_name if isinstance(stream_name, str) else None
        name = name or self.stream_name or name_of(stream_name)
        super().__init__(name, self._options.linger, on_reject)
        self._encode = make_encoder(serializer, self._options.delimiter)
        declared_sinks.add(self)

    def __repr__(self) -> str:
        return f"FirehoseSink({self.name!r})"

    def offer(self, value: object, completion: Completion | None) -> None:
        delivery = self._delivery
        if type(delivery) is not StreamDelivery:
            self._offer_routed(value, completion)
            return
        try:
            data = self._encode(value)
        except RejectedValue as error:
            self._reject(value, error)
            return
        if delivery.stopped is not None:
            self._refuse_stopped(completion)
            return
        if completion is not None:
            completion.hold()
        if delivery.backlog.add(data, completion):
            self.full = delivery.backlog.full
            delivery.wake()

    def _offer_routed(self, value: object, completion: Completion | None) -> None:
        if (event := self._event_of(value)) is None:
            return
        data, stream = event
        router = self._delivery
        if not isinstance(router, Router) or router.stopped is not None:
            self._refuse_stopped(completion)
        elif (refusal := router.refusal(stream)) is not None:
            self._reject(value, refusal, stream, final=True)
        else:
            # Only on_reject's function needs the value, which may be far bigger than its bytes.
            kept = value if callable(self._on_reject) else None
            router.add(stream, data, RoutedValue(kept, self._track(completion)))
            self.full = router.full

    def _event_of(self, value: object) -> tuple[bytes, str] | None:
        stream = None
        try:
            stream = stream_of(self._options.stream_name, value)
            return self._encode(value), stream
        except RejectedValue as error:
            self._reject(value, error, stream)
            return None

    def serialize(self, value: object) -> Serialized | None:
        event = self._event_of(value)
        return None if event is None else Serialized(*event)

    def redirect(self, endpoint_url: str) -> None:
        self._options = replace(self._options, client=None, session=None, endpoint_url=endpoint_url)

    def hurry(self, on: bool) -> None:
        """``disable_linger``, by its name in release 0.1."""
        self.disable_linger(on)

    def streams(self) -> list[str]:
        if self.stream_name is not None:
            return [self.stream_name]
        return self._delivery.streams_in_use() if isinstance(self._delivery, Router) else []

    def _start_delivery(self, reports: Reports, host: SinkHost) -> FirehoseDelivery:
        client = FirehoseClient(self._options, self.name)
        delivery: FirehoseDelivery
        if self.stream_name is None:
            delivery = Router(self._destination(None), client, reports, self._reject_late)
        else:
            delivery = StreamDelivery(self.stream_name, client, reports)
        delivery.start()
        return delivery

    def _destination(self, stream: str | None) -> str:
        stream = stream or self.stream_name
        return f"Firehose sink {self.name!r}" if stream is None else f"Firehose stream {stream!r}"


#: Every one that the program has made, since a sink that is fed by ``put`` is in no ``sink=``.
declared_sinks: WeakSet[FirehoseSink] = WeakSet()
