"""A compacted topic of the app's own, which every worker follows from its beginning."""

import asyncio
import contextlib
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.structs import TopicPartition

from faust_ext.adapters.aiokafka.connections import Client
from faust_ext.adapters.aiokafka.group import connection_options
from faust_ext.adapters.aiokafka.polling import read_committed
from faust_ext.adapters.aiokafka.topics import until_answered
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.engine.ports import OnRecord
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import WriteCallback
from faust_ext.worker.waits import Waits

_POLL_SECONDS = 0.01
_CLOSE_SECONDS = 1.0
# Kafka never compacts the newest segment, so keep that small. Managed clusters allow less, and
# the topic works without, so each is tried in turn.
_TOPIC_CONFIGS = (
    {"segment.bytes": str(16 * 1024 * 1024), "segment.ms": str(3600 * 1000)},
    {"segment.ms": str(4 * 3600 * 1000)},
)
_CONFIG_REFUSED = (errors.InvalidConfigurationError, errors.PolicyViolationError)


async def prepare_compacted(app: Any, name: str) -> int:
    """Its number of partitions."""
    record_writer: RecordWriter = app.producer.record_writer
    topic = partial(app.topic, name, partitions=1, compacting=True, internal=True)
    for config in _TOPIC_CONFIGS:
        with contextlib.suppress(*_CONFIG_REFUSED):
            return await record_writer.prepare(topic(config=config))
    return await record_writer.prepare(topic())


class CompactedLog:
    """A ``CompactedTopic`` in Kafka, read by a consumer of its own outside the app's group."""

    def __init__(
        self,
        app: Any,
        faults: FaultHandler,
        waits: Waits,
        topic: str,
        on_record: OnRecord,
    ) -> None:
        self._app = app
        self._faults = faults
        self._waits = waits
        self._on_record = on_record
        self._consumer: Any = None
        self._task: asyncio.Task[None] | None = None
        self._connected = asyncio.Event()
        self.topic = topic

    async def catch_up(self) -> None:
        """Return once every record written before the call has been passed on."""
        if self._task is None:
            self._task = self._faults.spawn(f"the follower of {self.topic}", self._follow())
        with self._waits.on(f"the records of {self.topic}") as wait:
            await self._connected.wait()
            consumer = self._consumer
            ends = await until_answered(
                self._waits,
                wait.what,
                consumer._client,
                lambda: consumer.end_offsets(list(consumer.assignment())),
            )
            for tp, end in ends.items():
                while await consumer.position(tp) < end:
                    await asyncio.sleep(_POLL_SECONDS)

    async def _follow(self) -> None:
        app = self._app
        partitions = await prepare_compacted(app, self.topic)
        self._consumer = consumer = AIOKafkaConsumer(
            **connection_options(app),
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            isolation_level=app.conf.ext_isolation_level,
        )
        Client.adopt(consumer._client)
        try:
            await consumer.start()
            if app.conf.ext_isolation_level == "read_committed":
                read_committed(consumer._fetcher)  # or catch_up would stop at an open transaction
            consumer.assign([TopicPartition(self.topic, number) for number in range(partitions)])
            self._connected.set()
            while True:
                fetched = await consumer.getmany(timeout_ms=1000, max_records=2000)
                for records in fetched.values():
                    for record in records:
                        self._on_record(record.key or b"", record.value)
                await asyncio.sleep(0)
        finally:
            await consumer.stop()

    def write(self, key: bytes, value: bytes | None, callback: WriteCallback) -> None:
        record_writer = self._app.producer.record_writer
        partition = record_writer.partition_for(self.topic, key)
        # What is written here stays true whoever owns the partitions by the time that it lands.
        record_writer.send(self.topic, partition, key, value, (), callback, fenced=False)

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)
        self._task = None
        self._connected.clear()
