"""aiokafka's producer as a front for our writer.

Its ``send`` stays aiokafka's own, because tracing libraries wrap that method.
"""

import asyncio
import functools
import logging
import time
from collections.abc import Generator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from aiokafka import AIOKafkaProducer
from aiokafka.structs import RecordMetadata, TopicPartition
from faust.exceptions import ProducerSendError
from faust.types import TP, FutureMessage, PendingMessage, TopicT

from faust_ext.adapters.aiokafka.connections import Client, Connection
from faust_ext.adapters.aiokafka.topics import Topics
from faust_ext.adapters.aiokafka.write_queue import Entry, WriteQueue
from faust_ext.adapters.faust.output.fencing import has_lost_its_record, is_fenced
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.actor import Actor
from faust_ext.engine.exactly_once.current import own_attempt
from faust_ext.worker.kafka import Headers, OutputDropped
from faust_ext.worker.scope import Scope, current_scope, waiting_for_output
from faust_ext.worker.waits import Waits

if TYPE_CHECKING:
    from faust_ext.adapters.faust.spans import Tracer

log = logging.getLogger("faust_ext.transport.producer")

_CREATE_TIME, _LOG_APPEND_TIME = 0, 1
#: As a count of drops it matches none, so the send is refused.
_ALREADY_DROPPED = -1
#: How long start-up looks for a broker, which is time enough to outlast a passing fault.
_BOOTSTRAP_SECONDS = 10.0


def sends_are_traced() -> bool:
    return hasattr(AIOKafkaProducer.send, "__wrapped__")


def _trace_headers(record_writer: RecordWriter) -> Headers:
    """Empty where aiokafka is instrumented, since that adds its own."""
    tracer = record_writer.sensors.tracer
    return () if tracer is None or sends_are_traced() else tracer.headers()


def continue_trace(tracer: "Tracer", headers: Headers) -> Headers:
    """A forwarded record's headers, with the running code's trace context in place of its own."""
    trace = tracer.headers()
    names = {name for name, _ in trace}
    kept = [header for header in headers if header[0] not in names]
    return kept if sends_are_traced() else [*kept, *trace]


async def send_traced(
    topic: TopicT, partition: int, key: bytes | None, value: bytes | None, headers: Headers
) -> None:
    """Send bytes the long way, as Faust's own ``group_by`` does, so that the tracer sees them."""
    fields: Any = (topic, key, value, partition, None, list(headers), None, None, None)
    await topic.publish_message(FutureMessage(PendingMessage(*fields)), wait=False)


class _Answer(asyncio.Future[RecordMetadata]):
    """Kafka's answer to a send. Waiting for it does not count towards a record's time-out."""

    def __await__(self) -> Generator[Any, None, RecordMetadata]:
        with waiting_for_output():
            return (yield from super().__await__())


class Send:
    """One message, from the call that sends it until Kafka answers. It holds its record open."""

    __slots__ = (
        "_answer",
        "_completion",
        "_drops",
        "_queue",
        "_scope",
        "_timestamp",
        "_writer",
        "trace",
    )

    def __init__(self, record_writer: RecordWriter, scope: Scope | None) -> None:
        self._writer = record_writer
        #: Taken now, since ``send_soon`` goes on in another task.
        self.trace = _trace_headers(record_writer)
        self._scope = scope
        self._completion = None if scope is None else scope.completion
        self._queue: WriteQueue | None = None
        #: For a fenced send that is not yet queued, the writer's ``drops`` when it began.
        self._drops = record_writer.drops if is_fenced(scope) else None
        if has_lost_its_record(scope):
            self._drops = _ALREADY_DROPPED
        if self._drops is not None:
            record_writer.expect_fenced()
        if self._completion is not None:
            self._completion.hold()

    @property
    def has_record(self) -> bool:
        return self._completion is not None

    @property
    def queued(self) -> bool:
        return self._queue is not None

    def enqueue(
        self, tp: TP, key: bytes | None, value: bytes | None, headers: Headers, timestamp: int
    ) -> _Answer:
        record_writer, fenced = self._writer, self._drops is not None
        self._answer = _Answer()
        if fenced and self._drops != record_writer.drops:
            self.refused(OutputDropped())
            return self._answer
        size = len(key or b"") + len(value or b"") + sum(len(h or b"") for _, h in headers)
        entry = Entry(key, value, headers, timestamp, size, self, fenced)
        self._queue = record_writer.sender.add(*tp, entry)
        self._stop_expecting()
        self._timestamp = timestamp
        return self._answer

    def _stop_expecting(self) -> None:
        if self._drops is not None:
            self._writer.stop_expecting()
            self._drops = None

    def abandon(self, error: BaseException | None = None) -> None:
        """Let go of the record, as this will not be written. Pass an error to fail the record."""
        self._stop_expecting()
        completion, self._completion = self._completion, None
        if completion is None or self._scope is None:
            return
        if error is None or isinstance(error, OutputDropped):
            completion.release()
        else:
            self._scope.output_failed(completion, error)

    def written(self, tp: TP, offset: int) -> None:
        queue = self._queue
        assert queue is not None
        if not self._answer.done():  # a caller that stops waiting cancels it, but not the write
            stamp = self._timestamp, _CREATE_TIME
            if queue.append_time != -1:
                stamp = queue.append_time, _LOG_APPEND_TIME
            place = *tp, TopicPartition(*tp), offset
            self._answer.set_result(RecordMetadata(*place, *stamp, queue.log_start))
        if self._completion is not None:
            self._completion.release()

    def refused(self, error: BaseException) -> None:
        if not self._answer.done():
            self._answer.set_exception(error)
        self.abandon(error)


class StagedSend(Send):
    """Under exactly-once, a message that goes to its attempt. Its answer comes at once."""

    __slots__ = ("_attempt", "_expected", "_staged")

    def __init__(self, record_writer: RecordWriter, attempt: Attempt) -> None:
        self._writer = record_writer
        self.trace = _trace_headers(record_writer)
        self._attempt = attempt
        self._staged = False
        self._expected = True
        # Hot path: the attempt's count is changed here and in ``abandon``.
        attempt.expected += 1

    @property
    def has_record(self) -> bool:
        return True

    @property
    def queued(self) -> bool:
        return self._staged

    def enqueue(
        self, tp: TP, key: bytes | None, value: bytes | None, headers: Headers, timestamp: int
    ) -> _Answer:
        answer = _Answer()
        if self._attempt.open:
            size = self._writer.measure(key, value, headers)
            self._attempt.send(Write(*tp, key, value, headers, timestamp, size))
            # It has no offset until it is committed, which waits for the body to end.
            place = *tp, TopicPartition(*tp), -1
            answer.set_result(RecordMetadata(*place, timestamp, _CREATE_TIME, -1))
        else:
            answer.set_exception(
                ProducerSendError("The attempt that made this send has failed, so it is dropped.")
            )
        self._staged = True
        self.abandon()
        return answer

    def abandon(self, error: BaseException | None = None) -> None:
        if self._expected:
            self._expected = False
            self._attempt.expected -= 1
        if error is not None:
            self._attempt.fail(error)


def begin_send(record_writer: RecordWriter) -> Send:
    """For the running code."""
    if not record_writer.stages_output:
        return Send(record_writer, current_scope.get())
    attempt = own_attempt()
    if attempt is not None and not attempt.accepted:
        return StagedSend(record_writer, attempt)
    if isinstance(actor := current_scope.get(), Actor):
        _warn_of_unstaged_sends(actor.agent)
    return Send(record_writer, None)


@functools.cache
def _warn_of_unstaged_sends(agent: str) -> None:
    log.warning(
        "%s sends to Kafka outside any attempt: before its loop, or from a task that is not part "
        "of the record in hand. Such a send goes out at once, and exactly-once does not cover it. "
        "Await it inside the loop.",
        agent,
    )


#: Carries a send through aiokafka's and Faust's code, which have no argument for it.
current_send: ContextVar[Send | None] = ContextVar("faust_ext_send", default=None)


class ProducerClient(Client):
    """The producer's client, which waits out an outage when it looks a topic up."""

    topics: Topics
    _session_timeout: float

    @classmethod
    def of(cls, front: "ProducerFront", waits: Waits, session_timeout: float) -> "ProducerClient":
        """Adopt the client of a producer that has not started."""
        client = cls.adopt(front.client, bootstrap_seconds=_BOOTSTRAP_SECONDS)
        client.topics = Topics(waits, client)
        client._session_timeout = session_timeout
        return client

    async def _wait_on_metadata(self, topic: str) -> list[int]:
        return await self.topics.follow(topic, self._request_timeout_ms / 1000)

    def _connected(self, connection: Connection) -> None:
        # A write must not arrive after the session has ended and its partition has a new owner.
        connection.limit_resending(self._session_timeout / 2)


class ProducerFront(AIOKafkaProducer):  # type: ignore[misc]
    """An ``AIOKafkaProducer`` whose ``send`` ends in our writer. Its own sender never starts."""

    record_writer: RecordWriter

    def write_through(self, record_writer: RecordWriter) -> None:
        """Call it before ``start``."""
        self.record_writer = record_writer

    async def start(self) -> None:
        self._message_accumulator = self  # so that send() calls our add_message
        try:
            await self.client.bootstrap()
        except BaseException:
            await self.stop()
            raise

    async def flush(self) -> None:
        await self.record_writer.sender.flush()

    async def stop(self) -> None:
        self._closed = True
        self.record_writer.sender.close()
        await self.client.close()

    def _partition(
        self,
        topic: str,
        partition: int | None,
        key: object,
        value: object,
        serialized_key: bytes | None,
        serialized_value: bytes | None,
    ) -> int:
        known = self.record_writer.topics.partitions[topic]
        if partition is None:
            return self.record_writer.partition_for(topic, _as_bytes(serialized_key))
        if not 0 <= partition < len(known):
            self.client.force_metadata_update()  # it may have been added since
            raise AssertionError(f"Unrecognized partition {partition}: {topic} has {len(known)}")
        return partition

    async def add_message(
        self,
        tp: TopicPartition,
        key: bytes | None,
        value: bytes | None,
        timeout: float,
        timestamp_ms: int | None = None,
        headers: Headers = (),
    ) -> _Answer:
        """What ``send`` calls, once it has checked the size and chosen the partition."""
        key, value = _as_bytes(key), _as_bytes(value)
        headers = [(name, _as_bytes(header)) for name, header in headers]
        timestamp = int(time.time() * 1000) if timestamp_ms is None else timestamp_ms
        if self.record_writer.full:
            with waiting_for_output():
                await self.record_writer.wait_for_room()
        send = current_send.get()
        if send is None or send.queued:
            send = begin_send(self.record_writer)
        # A sender that gives a trace context of its own keeps it.
        if send.trace and dict(send.trace).keys().isdisjoint(name for name, _ in headers):
            headers += send.trace
        return send.enqueue(TP(*tp), key, value, headers, timestamp)


def _as_bytes(data: bytes | None) -> bytes | None:
    """A copy of a buffer that the caller could still change. Raises for any other type."""
    return data if data is None or type(data) is bytes else bytes(memoryview(data))
