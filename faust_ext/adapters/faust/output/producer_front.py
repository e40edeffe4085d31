"""aiokafka's producer as a front for our writer.

Its ``send`` stays aiokafka's own, because tracing libraries wrap that method.
"""

import time

from aiokafka import AIOKafkaProducer
from aiokafka.structs import TopicPartition
from faust.types import TP

from faust_ext.adapters.aiokafka.connections import Client, Connection
from faust_ext.adapters.aiokafka.topics import Topics
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.adapters.faust.output.sending import Answer, begin_send, current_send
from faust_ext.worker.kafka import Headers
from faust_ext.worker.scope import waiting_for_output
from faust_ext.worker.waits import Waits

#: How long start-up looks for a broker, which is time enough to outlast a passing fault.
_BOOTSTRAP_SECONDS = 10.0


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
    ) -> Answer:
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
