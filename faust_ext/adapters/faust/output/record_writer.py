"""Takes records for Kafka with no task or future for each, and bounds how many may wait."""

import asyncio
import logging
import random
from typing import Any

from aiokafka import errors
from aiokafka.partitioner import DefaultPartitioner
from faust.types import TP

from faust_ext.adapters.aiokafka.batch_sender import BatchSender
from faust_ext.adapters.aiokafka.connections import Client
from faust_ext.adapters.aiokafka.policies import PolicyCheck
from faust_ext.adapters.aiokafka.topics import Topics
from faust_ext.adapters.aiokafka.write_queue import Entry
from faust_ext.adapters.faust.output.fencing import reads_kafka
from faust_ext.adapters.faust.output.send_sensors import SendSensors
from faust_ext.adapters.faust.tables.rollback import roll_back_tables
from faust_ext.worker.kafka import Headers, OutputDropped, WriteCallback
from faust_ext.worker.scope import current_scope

log = logging.getLogger("faust_ext.transport.outbox")

_MAX_WAITING_RECORDS = 20_000
_MAX_WAITING_BYTES = 16 * 1024 * 1024
_MAX_CACHED_KEYS = 50_000
_RECORD_OVERHEAD = 100
_POLL_SECONDS = 0.002


class RecordWriter:
    def __init__(
        self, app: Any, client: Client, sender: BatchSender, topics: Topics, policies: PolicyCheck
    ) -> None:
        self._app = app
        self._client = client
        self._max_bytes = app.producer.max_request_size
        self._partitioner = app.producer.partitioner
        self._routes: dict[str, dict[bytes, int]] = {}
        self._sensors = SendSensors(app)
        self.sender = sender
        self.sender.on_answer = self._sensors.request_answered
        self.topics = topics
        self.topics.on_change = lambda topic: self._routes.pop(topic, None)
        self.policies = policies
        #: Fenced sends that have been made and are not yet with the writer.
        self.expected = 0
        #: Counts the times that fenced output was dropped, so that those sends can tell.
        self.drops = 0

    async def partitions_of(self, topic: str) -> int:
        """0 if there is no such topic. Asking this way does not create it."""
        return await self.topics.count_partitions(topic)

    async def prepare(self, topic: Any) -> int:
        """Make a Faust topic if it is missing, and return its number of partitions."""
        partitions = await self.topics.prepare(topic)
        if topic.internal:
            self.policies.watch(topic)
        return partitions

    def partition_for(self, topic: str, key: bytes | None) -> int:
        """Where Faust's producer would put this key. The topic must have been prepared."""
        if type(self._partitioner) is not DefaultPartitioner:
            return self._ask_partitioner(topic, key)
        if key is None:
            return random.choice(self._with_leaders(topic))
        routes = self._routes.get(topic)
        if routes is None or len(routes) >= _MAX_CACHED_KEYS:
            routes = self._routes[topic] = {}
        partition = routes.get(key)
        if partition is None:
            partition = routes[key] = self._ask_partitioner(topic, key)
        return partition

    def _ask_partitioner(self, topic: str, key: bytes | None) -> int:
        return int(self._partitioner(key, self.topics.partitions[topic], self._with_leaders(topic)))

    def _with_leaders(self, topic: str) -> list[int]:
        led = self._client.cluster.available_partitions_for_topic(topic)
        return list(led) if led else self.topics.partitions[topic]

    def measure(self, key: bytes | None, value: bytes | None, headers: Headers) -> int:
        """The size of a record. Raises if Kafka's producer would refuse it."""
        size = _RECORD_OVERHEAD + len(key or b"") + len(value or b"")
        for name, header in headers:
            size += len(name) + len(header or b"")
        if size > self._max_bytes:
            raise errors.MessageSizeTooLargeError(
                f"A record of {size} bytes is above producer_max_request_size="
                f"{self._max_bytes}. Raise that, and the topic's own limit."
            )
        return size

    def send(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        callback: WriteCallback,
        fenced: bool | None = None,
    ) -> None:
        """``fenced`` is by default whether the running code works on a record from Kafka."""
        size, sensors = self.measure(key, value, headers), self._sensors
        if sensors.listening:
            headers, callback = sensors.announce(
                TP(topic, partition), key, value, headers, callback
            )
        if fenced is None:
            fenced = reads_kafka(current_scope.get())
        self.sender.add(topic, partition, Entry(key, value, headers, None, size, callback, fenced))
        sensors.sent[topic] += 1

    @property
    def full(self) -> bool:
        sender = self.sender
        return sender.waiting >= _MAX_WAITING_RECORDS or sender.size >= _MAX_WAITING_BYTES

    async def wait_for_room(self) -> None:
        while self.full:
            await asyncio.sleep(_POLL_SECONDS)

    @property
    def has_fenced(self) -> bool:
        return bool(self.expected) or self.sender.has_fenced

    def drop_fenced(self) -> None:
        """Call it once every partition has been closed, since it lets go of their records."""
        self.drops += 1
        if not (dropped := self.sender.take_fenced()):
            return
        log.warning(
            "Dropping %d writes that Kafka had not acknowledged when this worker lost hold of "
            "its partitions. Their records run again.",
            len(dropped),
        )
        error = OutputDropped()
        for _, entry in dropped:
            entry.callback.refused(error)
        roll_back_tables(self._app, dropped)
