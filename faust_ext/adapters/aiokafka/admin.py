"""A client that never joins the app's group, for commands and for a worker's own topics."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.structs import ConsumerRecord, RecordMetadata, TopicPartition
from faust.types import TP

from faust_ext.adapters.aiokafka.lookups import raise_failed_lookups
from faust_ext.core.offsets.checkpoint import Commit

_REQUEST_SECONDS = 20.0
_BATCH_RECORDS = 500
_BATCH_BYTES = 128 * 1024
_RECORD_OVERHEAD = 10
_EMPTY_POLLS = 30
_RETRY_SECONDS = 0.2
_COORDINATOR_AWAY = (
    errors.GroupLoadInProgressError,
    errors.GroupCoordinatorNotAvailableError,
    errors.NotCoordinatorForGroupError,
)
_NO_CONNECTION = (errors.NodeNotReadyError, errors.KafkaConnectionError)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)

#: Key, value and headers.
Outgoing = tuple[bytes | None, bytes | None, Sequence[tuple[str, bytes | None]]]


def size_of(record: Outgoing) -> int:
    key, value, headers = record
    return len(key or b"") + len(value or b"") + sum(len(n) + len(v or b"") for n, v in headers)


class RecordTooLarge(Exception):
    """A topic refused one record, sent alone, for its size."""

    def __init__(self, topic: str, size: int) -> None:
        super().__init__(
            f"a record of {size:,} bytes is larger than the topic {topic!r} allows. Raise that "
            f"topic's max.message.bytes to {size + 1024}"
        )


class Span(NamedTuple):
    """The offsets from ``start`` up to, but without, ``end``."""

    start: int
    end: int


class Admin:
    """Reads and writes topics and a group's commits, for commands, workers and test tools.

    Use it with ``async with``. ``options`` are aiokafka's, for the connection. ``timeout`` is
    the seconds to wait for each answer.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        producer_options: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        self._timeout = timeout or _REQUEST_SECONDS
        self._options = {**options, "request_timeout_ms": int(self._timeout * 1000)}
        self._producer_options = producer_options or {}
        self._stack = contextlib.AsyncExitStack()
        #: By group, and by whether they read only committed transactions.
        self._consumers: dict[tuple[str | None, bool], AIOKafkaConsumer] = {}
        self._producer: AIOKafkaProducer | None = None
        #: For each topic that has refused a batch, the size of batch to try next.
        self._batch_bytes: dict[str, int] = {}

    async def __aenter__(self) -> "Admin":
        self._admin = AIOKafkaAdminClient(**self._options)
        raise_failed_lookups(self._admin._client)
        self._stack.push_async_callback(self._admin.close)
        self._stack.push_async_callback(self._stop_producer)
        try:
            await self._admin.start()
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    async def _consumer(
        self, group: str | None = None, *, committed: bool = False
    ) -> AIOKafkaConsumer:
        if (group, committed) not in self._consumers:
            consumer = self._consumers[group, committed] = AIOKafkaConsumer(
                **self._options,
                group_id=group,
                enable_auto_commit=False,
                fetch_max_wait_ms=min(100, int(self._timeout * 500)),
                auto_offset_reset="earliest",
                isolation_level="read_committed" if committed else "read_uncommitted",
            )
            self._stack.push_async_callback(consumer.stop)
            await consumer.start()
        return self._consumers[group, committed]

    async def producer(self) -> AIOKafkaProducer:
        if self._producer is None:
            options = {"enable_idempotence": True, "linger_ms": 5, "max_batch_size": _BATCH_BYTES}
            producer = AIOKafkaProducer(**self._options, **options, **self._producer_options)
            self._producer = producer
            await producer.start()
        return self._producer

    async def _stop_producer(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await producer.stop()

    def partition_for(self, key: bytes | None, partitions: list[int]) -> int:
        """Where the app's producer would put this key."""
        partitioner = self._producer_options.get("partitioner") or DefaultPartitioner()
        return int(partitioner(key, partitions, partitions))

    async def topics(self) -> dict[str, list[TP]]:
        """Every topic's partitions. Asking for a topic by name could create it."""
        return {
            topic["topic"]: sorted(TP(topic["topic"], p["partition"]) for p in topic["partitions"])
            for topic in await self._admin.describe_topics()
        }

    async def hidden(self, topics: Collection[str]) -> list[str]:
        """Those that the client may not describe. Kafka does not say whether they exist."""
        if not (unlisted := sorted(set(topics) - (await self.topics()).keys())):
            return []
        client = self._admin._client
        request = MetadataRequest(unlisted, allow_auto_topic_creation=False)
        reply = await client.send(client.get_random_node(), request)
        forbidden = errors.TopicAuthorizationFailedError.errno
        return sorted(name for code, name, *_ in reply.topics if code == forbidden)

    async def spans(self, tps: Collection[TP]) -> dict[TP, Span]:
        """What each partition's log holds now."""
        if not tps:
            return {}
        consumer, wanted = await self._consumer(), [TopicPartition(*tp) for tp in tps]
        starts = await consumer.beginning_offsets(wanted)
        ends = await consumer.end_offsets(wanted)
        return {TP(*tp): Span(starts[tp], ends[tp]) for tp in wanted}

    async def commits(self, group: str, tps: Collection[TP] | None = None) -> dict[TP, Commit]:
        """The group's commits on these partitions, or on all."""
        began = time.monotonic()
        while True:
            try:
                return await self._commits(group, tps)
            except _NO_CONNECTION:
                if time.monotonic() - began >= self._timeout:
                    raise
            except _COORDINATOR_AWAY:  # an answer, which a new cluster gives for some seconds
                if time.monotonic() - began >= max(self._timeout, _REQUEST_SECONDS):
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _commits(self, group: str, tps: Collection[TP] | None) -> dict[TP, Commit]:
        try:
            found = await self._admin.list_consumer_group_offsets(group, partitions=tps)
        except TypeError:
            if tps:
                raise
            # The embedded broker answers a request for all of a group's commits with null.
            every = [tp for each in (await self.topics()).values() for tp in each]
            return await self._commits(group, every) if every else {}
        return {
            TP(*tp): Commit(offset, metadata or "")
            for tp, (offset, metadata) in found.items()
            if offset >= 0
        }

    async def commit(self, group: str, tp: TP, offset: int) -> None:
        """Set one offset. Kafka accepts it only while the group has no members."""
        consumer, partition = await self._consumer(group), TopicPartition(*tp)
        if consumer.assignment() != {partition}:
            consumer.assign([partition])
            consumer.pause(partition)
        await consumer.commit({partition: offset})

    async def members(self, group: str) -> int:
        (response,) = await self._admin.describe_consumer_groups([group])
        (described,) = response.to_object()["groups"]
        error = errors.for_code(described["error_code"])
        if described["error_code"] and error is not errors.GroupIdNotFound:
            raise error(f"Cannot describe the group {group}")
        return len(described["members"])

    async def stable_end(self, tp: TP) -> int:
        """Where the first open transaction begins, or else the log's end."""
        consumer, partition = await self._consumer(committed=True), TopicPartition(*tp)
        return int((await consumer.end_offsets([partition]))[partition])

    async def read(self, tp: TP, span: Span) -> AsyncIterator[list[ConsumerRecord]]:
        """The span's committed records, in batches, up to any open transaction.

        All reads share one consumer, so finish one before starting the next.
        """
        if span.start >= span.end:
            return
        span = Span(span.start, min(span.end, await self.stable_end(tp)))
        consumer, partition = await self._consumer(committed=True), TopicPartition(*tp)
        consumer.assign([partition])
        consumer.seek(partition, span.start)
        empty_polls = 0
        while (position := await consumer.position(partition)) < span.end:
            fetched = await consumer.getmany(timeout_ms=1000, max_records=_BATCH_RECORDS)
            if records := [r for r in fetched.get(partition, ()) if r.offset < span.end]:
                yield records
            empty_polls = empty_polls + 1 if await consumer.position(partition) == position else 0
            if empty_polls >= _EMPTY_POLLS:
                raise errors.KafkaTimeoutError(f"{tp[0]}[{tp[1]}] gave nothing at {position}")

    async def write(self, tp: TP, records: Sequence[Outgoing]) -> None:
        """Return once Kafka has them all, in order. A record may lack both key and value."""
        queue = deque(records)
        while queue:
            if isinstance(outcome := (await self.write_some({tp: queue}))[tp], Exception):
                raise outcome

    async def write_some(self, queues: Mapping[TP, deque[Outgoing]]) -> dict[TP, range | Exception]:
        """Send one batch from the front of each queue, and take out what Kafka has stored.

        Returns the offsets that those got, or an error. Reading a topic's size limit would need
        another ACL, so a batch that it refuses stays queued, and later ones are half the size.
        """
        producer = await self.producer()
        batches = {tp: self._fill(producer, tp, queue) for tp, queue in queues.items() if queue}

        async def send(tp: TP, batch: BatchBuilder) -> RecordMetadata:
            return await (await producer.send_batch(batch, tp.topic, partition=tp.partition))

        sends = (send(tp, batch) for tp, (batch, _, _) in batches.items())
        answers = await asyncio.gather(*sends, return_exceptions=True)
        outcomes: dict[TP, range | Exception] = {}
        for (tp, (_, count, size)), answer in zip(batches.items(), answers, strict=True):
            if isinstance(answer, _TOO_LARGE) and count == 1:
                outcomes[tp] = RecordTooLarge(tp.topic, size_of(queues[tp][0]))
            elif isinstance(answer, _TOO_LARGE):
                self._batch_bytes[tp.topic] = min(self._batch_bytes.get(tp.topic, size), size // 2)
                outcomes[tp] = range(0)
            elif isinstance(answer, Exception):
                outcomes[tp] = answer
            elif isinstance(answer, BaseException):
                raise answer
            else:
                outcomes[tp] = range(answer.offset, answer.offset + count)
                for _ in range(count):
                    queues[tp].popleft()
        if any(isinstance(answer, Exception) for answer in answers):
            # A refused batch leaves a gap in the producer's sequence numbers, after which Kafka
            # would refuse the next one too.
            await self._stop_producer()
        return outcomes

    def _fill(
        self, producer: AIOKafkaProducer, tp: TP, queue: deque[Outgoing]
    ) -> tuple[BatchBuilder, int, int]:
        """A batch, its number of records and their rough size."""
        batch, count, size = producer.create_batch(), 0, 0
        limit = self._batch_bytes.get(tp.topic, math.inf)
        for record in queue:
            key, value, headers = record
            grown = size + size_of(record) + _RECORD_OVERHEAD
            if count and grown > limit:
                break
            if batch.append(timestamp=None, key=key, value=value, headers=list(headers)) is None:
                break
            count, size = count + 1, grown
        batch.close()
        return batch, count, size
