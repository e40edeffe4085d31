"""Makes a worker's transactional producers, and checks before it joins that Kafka allows them."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from aiokafka import errors
from faust.types import TopicT

from faust_ext.adapters.aiokafka.connections import UNSUPPORTED, Client
from faust_ext.adapters.aiokafka.group import GroupClient
from faust_ext.adapters.aiokafka.pretended_transactions import PretendedTransactions
from faust_ext.adapters.aiokafka.transaction_sender import Identity, TransactionSender
from faust_ext.adapters.aiokafka.transactions import KafkaTransactions
from faust_ext.adapters.faust.checkpoint_topic import KafkaCheckpointTopic
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.adapters.faust.topic_sinks import channel_behind
from faust_ext.common.faults import Fault
from faust_ext.consumer.ports import TopicUnavailable, Transactions
from faust_ext.core.scheduling.chain_records import causal_topic_name
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.engine import Engine
from faust_ext.engine.exactly_once.trials import Trials
from faust_ext.engine.ports import WriteFailed, WritesRefused
from faust_ext.errors import ConfigurationError
from faust_ext.options import DeadLetter
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.waits import Waits

_ALL_REPLICAS = -1
#: A transaction's records are all ready at once, and each request waits for the one before.
_BATCH_BYTES = 256 * 1024
_NEEDS = 'processing_guarantee="exactly_once" needs'


def transaction_prefix(app_id: str) -> str:
    """Each run of a worker has a transactional id of its own, which begins with this."""
    return f"{app_id}-ext-"


class ExactlyOnce:
    """It is also the ``CheckpointTopic``, whose writes it puts into the open transaction."""

    def __init__(
        self,
        app: Any,
        engine: Engine,
        faults: FaultHandler,
        waits: Waits,
        group: GroupClient,
        checkpoint_topic: KafkaCheckpointTopic,
    ) -> None:
        self._app = app
        self._engine = engine
        self._faults = faults
        self._waits = waits
        self._group = group
        self._checkpoint_topic = checkpoint_topic
        self.name = checkpoint_topic.name
        self._id = transaction_prefix(app.conf.id) + uuid.uuid4().hex
        self._producers: list[KafkaTransactions] = []
        self.transactions: Transactions
        if app.producer.has_transactions:
            self._producers = [
                self._new_producer(self._id),
                self._new_producer(f"{self._id}-trial"),
            ]
            self.transactions = self._producers[0]
            group.look_commits_up_with(self._producers[0].stable_commits)
        else:
            self.transactions = PretendedTransactions(lambda: self._writer.sender, group)
        self._trials = Trials([self.transactions, *self._producers][-1], faults, waits)

    @property
    def _writer(self) -> RecordWriter:
        writer: RecordWriter = self._app.producer.record_writer
        return writer

    def _client(self) -> Client:
        return self._writer.client

    def _new_producer(self, transactional_id: str) -> KafkaTransactions:
        conf = self._app.conf
        return KafkaTransactions(
            self._client,
            transactional_id,
            conf.ext_transaction_timeout,
            group=self._group,
            group_id=conf.id,
            instance_id=conf.consumer_group_instance_id,
            waits=self._waits,
            new_sender=self._new_sender,
        )

    def _new_sender(self, identity: Identity) -> TransactionSender:
        options = self._app.producer.sender_options
        size = min(options.request_bytes, max(options.batch_bytes, _BATCH_BYTES))
        options = replace(options, acks=_ALL_REPLICAS, linger=0.0, batch_bytes=size)
        on_answer = self._writer.sensors.request_answered
        return TransactionSender(self._client(), options, self._faults, identity, on_answer)

    async def start(self) -> bool:
        """If it cannot give the guarantee, the worker surrenders, and must not join its group."""
        assert self._engine.referee is not None
        self._engine.referee.try_writes_with(self._trials)
        try:
            await self._prepare_checkpoint_topic()
            if self._producers:
                await self._check_kafka(self._producers[0])
        except ConfigurationError as error:
            self._faults.fail(Fault(str(error), error))
            return False
        return True

    async def _prepare_checkpoint_topic(self) -> None:
        try:
            await self._checkpoint_topic.prepare()
        except TopicUnavailable as reason:
            raise ConfigurationError(
                f"{_NEEDS} the topic {self.name} ({reason}). Create it with one partition and "
                "cleanup.policy=compact, and let this app read and write it."
            ) from None

    async def _check_kafka(self, producer: KafkaTransactions) -> None:
        try:
            await producer.stable_commits(())
            forbidden = await producer.forbidden_topics({*self._written_topics()})
        except UNSUPPORTED as error:
            raise ConfigurationError(
                f"{_NEEDS} requests that this broker lacks ({error}). Use Apache Kafka 2.5 or "
                'later, or "at_least_once".'
            ) from None
        except errors.TransactionalIdAuthorizationFailed:
            raise ConfigurationError(
                f"{_NEEDS} the Write right on the transactional ids that begin with "
                f"{transaction_prefix(self._app.conf.id)}. Add that ACL, with the pattern type "
                "'prefixed'."
            ) from None
        except errors.GroupAuthorizationFailedError:
            raise ConfigurationError(
                f"This app may not use the group {self._app.conf.id}. Give it Read on that."
            ) from None
        if forbidden:
            raise ConfigurationError(
                f"{_NEEDS} the Write right on {', '.join(forbidden)}. Add that ACL."
            )

    def _written_topics(self) -> Iterator[str]:
        """Those that start-up can know of."""
        yield self.name
        yield from self._app.tables.changelog_topics
        for agent in self._app.agents.values():
            yield from (topic for stage in agent.stages[1:] for topic in stage.topics)
            if isinstance(policy := agent.options.on_failure, DeadLetter):
                yield policy.topic_name
            if agent.options.causal is not None:
                yield causal_topic_name(self._app.conf.id)
            for sink in agent.sinks:
                if isinstance(topic := channel_behind(sink), TopicT):
                    yield topic.get_topic_name()

    def close(self) -> None:
        self._trials.close()
        for producer in self._producers:
            producer.close()

    async def write(self, records: Sequence[tuple[bytes, bytes | None]]) -> list[int]:
        """So that what a fenced worker writes there late is aborted, and spoils nothing."""
        writes = [Write(self.name, 0, k, v, (), None, len(k) + len(v or b"")) for k, v in records]
        try:
            await self.transactions.write(writes)
        except WritesRefused as refusal:
            raise WriteFailed(f"Kafka refused a checkpoint: {refusal.error}") from None
        return [write.offset for write in writes]

    async def read(self, wanted: Mapping[bytes, range]) -> dict[bytes, bytes]:
        return await self._checkpoint_topic.read(wanted)
