"""Takes records for Kafka with no task or future for each, and bounds how many may wait."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence

from aiokafka import errors
from aiokafka.partitioner import DefaultPartitioner
from faust.types import TP, ProducerT, TopicT

from faust_ext.adapters.aiokafka.batch_sender import BatchSender
from faust_ext.adapters.aiokafka.connections import Client
from faust_ext.adapters.aiokafka.policies import PolicyCheck
from faust_ext.adapters.aiokafka.topics import Topics, default_to_cluster_replication
from faust_ext.adapters.aiokafka.write_queue import Entry
from faust_ext.adapters.faust.output.fencing import reads_kafka
from faust_ext.adapters.faust.output.send_sensors import SendSensors
from faust_ext.core.transactions.writes import Write
from faust_ext.errors import ConfigurationError
from faust_ext.worker.kafka import Headers, OutputDropped, WriteCallback
from faust_ext.worker.scope import current_scope

log = logging.getLogger("faust_ext.transport.outbox")

_MAX_WAITING_RECORDS = 20_000
_MAX_WAITING_BYTES = 16 * 1024 * 1024
_MAX_CACHED_KEYS = 50_000
_RECORD_OVERHEAD = 100
_POLL_SECONDS = 0.002
#: How long Kafka must go on saying that a topic of ours does not exist.
_MISSING_SECONDS = 30.0


class RecordWriter:
    """Where repartitioning, changelogs, dead letters and causal progress write their records.

    It prepares topics, chooses partitions and checks sizes, and queues records with ``sender``.
    ``on_dropped`` is given the writes that ``drop_fenced`` takes back.
    """

    def __init__(
        self,
        producer: ProducerT,
        *,
        client: Client,
        sender: BatchSender,
        topics: Topics,
        policies: PolicyCheck,
        sensors: SendSensors,
        on_dropped: Callable[[Sequence[tuple[TP, Entry]]], None],
        stages_output: bool,
    ) -> None:
        #: Under exactly-once, what a record writes goes to its attempt, and not to ``sender``.
        self.stages_output = stages_output
        self.client = client
        self._max_bytes = producer.max_request_size
        self._partitioner: Callable[..., int] = producer.partitioner or DefaultPartitioner()
        self.sensors = sensors
        self._on_dropped = on_dropped
        self.sender = sender
        self.topics = topics
        self.policies = policies
        #: For each topic, the partitions that recent keys hash to.
        self._key_partitions: dict[str, dict[bytes, int]] = {}
        topics.add_listener(lambda topic: self._key_partitions.pop(topic, None))
        #: Fenced sends that are still on their way through Faust's and aiokafka's code.
        self._expected = 0
        #: How often fenced output has been dropped. A send that began before a drop is part of it.
        self.drops = 0

    async def prepare(self, topic: TopicT) -> int:
        """Make a Faust topic if it is missing, and return its number of partitions."""
        name = topic.get_topic_name()
        default_to_cluster_replication(topic)
        if not await self.topics.count_partitions(name):
            await topic.maybe_declare()
        try:
            partitions = await self.topics.follow(name, _MISSING_SECONDS)
        except errors.UnknownTopicOrPartitionError as error:
            raise ConfigurationError(
                f"The topic {name!r} does not exist. Create it, or set topic_allow_declare=True."
            ) from error
        if topic.internal:
            self.policies.watch(topic)
        return len(partitions)

    def partition_for(self, topic: str, key: bytes | None) -> int:
        """Where Faust's producer would put this key. The topic must have been prepared."""
        if type(self._partitioner) is not DefaultPartitioner:
            return self._ask_partitioner(topic, key)
        if key is None:
            return random.choice(self._with_leaders(topic))
        known = self._key_partitions.get(topic)
        if known is None or len(known) >= _MAX_CACHED_KEYS:
            known = self._key_partitions[topic] = {}
        partition = known.get(key)
        if partition is None:
            partition = known[key] = self._ask_partitioner(topic, key)
        return partition

    def _ask_partitioner(self, topic: str, key: bytes | None) -> int:
        return int(self._partitioner(key, self.topics.partitions[topic], self._with_leaders(topic)))

    def _with_leaders(self, topic: str) -> list[int]:
        led = self.client.cluster.available_partitions_for_topic(topic)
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
        """Queue a record, even if the writer is ``full``. ``callback`` hears the outcome.

        ``fenced`` is by default whether the running code works on a record from Kafka.
        """
        size, sensors = self.measure(key, value, headers), self.sensors
        if sensors.listening:
            headers, callback = sensors.announce(
                TP(topic, partition), key, value, headers, callback
            )
        if fenced is None:
            fenced = reads_kafka(current_scope.get())
        self.sender.add(topic, partition, Entry(key, value, headers, None, size, callback, fenced))
        # Hot path: the sensors' count is changed here to save a call for each record.
        sensors.sent[topic] += 1

    def make_write(
        self, topic: str, partition: int, key: bytes | None, value: bytes | None, headers: Headers
    ) -> Write:
        """A record to stage. Sensors hear of it as sent, as they do of a staged ``send``."""
        size, sensors = self.measure(key, value, headers), self.sensors
        if sensors.listening:
            headers = sensors.announce_staged(TP(topic, partition), key, value, headers)
        sensors.sent[topic] += 1
        return Write(topic, partition, key, value, headers, None, size)

    @property
    def full(self) -> bool:
        sender = self.sender
        return sender.waiting >= _MAX_WAITING_RECORDS or sender.size >= _MAX_WAITING_BYTES

    async def wait_for_room(self) -> None:
        while self.full:
            await asyncio.sleep(_POLL_SECONDS)

    def expect_fenced(self) -> None:
        """A fenced send has begun. Until ``stop_expecting`` it counts in ``has_fenced``."""
        self._expected += 1

    def stop_expecting(self) -> None:
        self._expected -= 1

    @property
    def has_fenced(self) -> bool:
        return bool(self._expected) or self.sender.has_fenced

    def take_fenced(self) -> list[tuple[TP, Entry]]:
        """Remove the queued fenced writes without calling back, and refuse the expected ones."""
        self.drops += 1
        return self.sender.take_fenced()

    def drop_fenced(self) -> None:
        """Give up every fenced write, and tell its callback.

        Close all partitions first: the callbacks release their records, which would then be
        committed without their output.
        """
        if not (dropped := self.take_fenced()):
            return
        log.warning(
            "Dropping %d writes that Kafka had not acknowledged when this worker lost hold of "
            "its partitions. Their records run again.",
            len(dropped),
        )
        error = OutputDropped()
        for _, entry in dropped:
            entry.callback.refused(error)
        self._on_dropped(dropped)
