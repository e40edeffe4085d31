"""The tests' own view of a broker, which shares no code with the product.

Commit metadata goes through aiokafka. confluent-kafka appends a NUL to what it writes, and
reads past the end of what others wrote without one.
"""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import aiokafka
from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)

from tests.support.wait import wait_until

TIMEOUT = 60
_COORDINATOR_MOVING = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)


@dataclass(frozen=True)
class Record:
    """A record on the broker. `key` and `value` are bytes or None."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: dict = field(default_factory=dict, compare=False)

    @property
    def json(self):
        return json.loads(self.value)


class Outgoing(NamedTuple):
    """A record to produce; a plain tuple does too. Text keys go as UTF-8, the rest as JSON."""

    key: object
    value: object
    partition: int | None = None
    headers: dict | None = None


class Commit(NamedTuple):
    offset: int
    metadata: str


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def _encode(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def _record(message, headers):
    position = message.topic(), message.partition(), message.offset()
    return Record(*position, message.key(), message.value(), dict(headers or ()))


def _run(coroutine):
    with ThreadPoolExecutor(1) as thread:  # the caller may be running a loop of its own
        return thread.submit(asyncio.run, coroutine).result()


def _from_coordinator(ask):
    """Asks again while the group's coordinator is loading or moving."""

    def answer():
        try:
            return ask()
        except KafkaException as error:
            if error.args[0].code() not in _COORDINATOR_MOVING:
                raise
            return None

    return wait_until(answer, TIMEOUT, "the group's coordinator")


class KafkaClient:
    """A client of the broker at `address`; `embedded` is its EmbeddedBroker, if it is one."""

    def __init__(self, address, *, embedded=None):
        self.address = address
        self.embedded = embedded
        url = ";".join(f"kafka://{each}" for each in address.split(","))
        self.faust_settings = embedded.faust_settings if embedded else {"broker": url}
        self._config = {"bootstrap.servers": address, "log_level": 2}
        self.admin = AdminClient(self._config)
        self._consumers = {}

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def close(self):
        while self._consumers:
            self._consumers.popitem()[1].close()
        self.admin = None

    def create_topic(self, prefix="topic", *, partitions=1, config=None, name=None, on=None):
        """Create a topic, with a unique name unless given one, and return the name.

        `on` has each partition's brokers, its leader first. By default the cluster chooses.
        """
        name = name or unique(prefix)
        if self.embedded:
            assert not config, "the embedded broker has no topic settings: use `kafka`"
            self.embedded.create_topic(name, partitions=partitions)
            return name
        config = {setting: str(value) for setting, value in (config or {}).items()}
        partitions = len(on) if on else partitions
        placement = {"replica_assignment": on} if on else {}
        topic = NewTopic(name, partitions, config=config, **placement)
        failure = self.admin.create_topics([topic])[name].exception()
        # On a busy machine the request may be sent twice, and then finds its own topic.
        if failure and failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise failure
        wait_until(lambda: len(self.partitions(name)) == partitions, TIMEOUT, name, interval=0.02)
        if failure:
            resource = ConfigResource("topic", name)
            found = self.admin.describe_configs([resource])[resource].result(TIMEOUT)
            assert {setting: found[setting].value for setting in config} == config, failure
            assert not on or self.replicas(name) == list(on[0]), failure
        return name

    def partitions(self, topic):
        """The topic's partition numbers; none if it does not exist."""
        found = self._consumer().list_topics(topic, timeout=TIMEOUT).topics[topic]
        return sorted(found.partitions)

    def replicas(self, topic):
        """The brokers that hold its first partition."""
        found = self._consumer().list_topics(topic, timeout=TIMEOUT).topics[topic]
        return found.partitions[0].replicas

    def configure(self, topic, settings):
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result(TIMEOUT)

    def produce(self, topic, records, *, transaction=None, batch=None):
        """Send `(key, value[, partition[, headers]])` tuples; return Records in that order.

        With `transaction="commit"` or `"abort"` they go in one transaction that ends so.
        `batch` fixes how many go in each Kafka batch, which otherwise depends on timing.
        """
        config = {"partitioner": "murmur2_random", "enable.idempotence": True}
        if batch:
            config |= {"batch.num.messages": batch, "linger.ms": 10_000}
        if transaction:
            config["transactional.id"] = unique("transaction")
        producer = Producer({**self._config, **config})
        if transaction:
            producer.init_transactions(TIMEOUT)
            producer.begin_transaction()
        producer.list_topics(topic, timeout=TIMEOUT)  # else the first send waits a second
        stored, errors = [], []
        for record in records:
            key, value, partition, headers = Outgoing(*record)

            def on_delivery(error, message, index=len(stored), headers=headers):  # noqa: B008
                if error:
                    errors.append(error)
                stored[index] = _record(message, headers)

            stored.append(None)
            while len(producer) > 50_000:
                producer.poll(0.05)
            producer.produce(
                topic,
                key=key.encode() if isinstance(key, str) else _encode(key),
                value=_encode(value),
                partition=-1 if partition is None else partition,
                headers=headers or {},
                on_delivery=on_delivery,
            )
        assert producer.flush(TIMEOUT) == 0, "the broker did not take every record"
        assert not errors, errors[:3]
        if transaction:
            end = {"commit": producer.commit_transaction, "abort": producer.abort_transaction}
            end[transaction](TIMEOUT)
            self.wait_for_markers(config["transactional.id"])
        return stored

    def wait_for_markers(self, transactional_id):
        """Kafka writes them after its answer to the commit, and before the id can be reused."""
        Producer({**self._config, "transactional.id": transactional_id}).init_transactions(TIMEOUT)

    def wait_for_transactions(self, topic):
        """Until none is open in the topic, so that `read` gets all that will be committed."""
        last = {TopicPartition(topic, n): OffsetSpec.latest() for n in self.partitions(topic)}

        def ends(level):
            found = self.admin.list_offsets(last, isolation_level=level)
            return {tp.partition: end.result(TIMEOUT).offset for tp, end in found.items()}

        wait_until(
            lambda: ends(IsolationLevel.READ_COMMITTED) == ends(IsolationLevel.READ_UNCOMMITTED),
            TIMEOUT,
            f"the transactions in {topic} to end",
        )

    def read(self, topic):
        """Every record now in the topic, aborted ones aside, by partition and offset."""
        unread = set(self.partitions(topic))
        consumer = self._new_consumer(unique("reader"))
        records = []

        def read_some():
            for message in consumer.consume(10_000, 0.05):
                if not message.error():
                    records.append(_record(message, message.headers()))
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
                else:
                    raise KafkaException(message.error())
            return not unread

        try:
            consumer.assign([TopicPartition(topic, number, -2) for number in unread])
            wait_until(read_some, TIMEOUT, f"the end of {topic}", interval=0)
        finally:
            consumer.close()
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def end_offsets(self, topic):
        """{partition: the offset that its next record will get}"""
        watermarks = self._consumer().get_watermark_offsets
        ends = {}

        def ask():
            try:
                for number in self.partitions(topic):
                    ends[number] = watermarks(TopicPartition(topic, number), timeout=TIMEOUT)[1]
            except KafkaException as error:
                # A new topic is listed before its partitions have a leader.
                if error.args[0].code() != KafkaError.NOT_LEADER_FOR_PARTITION:
                    raise
                return False
            return True

        wait_until(ask, TIMEOUT, f"the leaders of {topic}", interval=0.02)
        return ends

    def commits(self, group, topic):
        """{partition: Commit(offset, metadata)}, for partitions that have a commit."""
        wanted = [aiokafka.TopicPartition(topic, number) for number in self.partitions(topic)]

        async def fetch():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
            try:
                await admin.start()
                return await admin.list_consumer_group_offsets(group, partitions=wanted)
            finally:
                await admin.close()

        if not self.committed(group, topic):  # which also waits for the group's coordinator
            return {}
        found = _run(fetch())
        return {tp.partition: Commit(*commit) for tp, commit in found.items() if commit.offset >= 0}

    def committed(self, group, topic):
        """{partition: committed offset}, for partitions that have a commit."""
        wanted = [TopicPartition(topic, number) for number in self.partitions(topic)]
        consumer = self._consumer(group)
        found = _from_coordinator(lambda: consumer.committed(wanted, TIMEOUT)) if wanted else []
        return {tp.partition: tp.offset for tp in found if tp.offset >= 0}

    def lag(self, group, topic):
        """How many offsets of the topic lie at or past the group's commits."""
        committed = self.committed(group, topic)
        return sum(end - committed.get(n, 0) for n, end in self.end_offsets(topic).items())

    def set_offsets(self, group, topic, offsets):
        """Commit {partition: offset or (offset, metadata)} for a group that has no members."""
        commits = {aiokafka.TopicPartition(topic, n): commit for n, commit in offsets.items()}

        async def commit():
            async with aiokafka.AIOKafkaConsumer(
                bootstrap_servers=self.address, group_id=group, enable_auto_commit=False
            ) as consumer:
                consumer.assign(list(commits))
                await consumer.commit(commits)

        _run(commit())

    def members(self, group):
        """{member id: {(topic, partition), ...}}. Apache Kafka only."""
        try:
            found = _from_coordinator(
                lambda: self.admin.describe_consumer_groups([group])[group].result(TIMEOUT)
            )
        except KafkaException as error:
            if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return {}
            raise
        return {
            member.member_id: {
                (tp.topic, tp.partition) for tp in member.assignment.topic_partitions
            }
            for member in found.members
        }

    def _consumer(self, group="observer"):
        # It never subscribes, so it is no member of the group.
        if group not in self._consumers:
            self._consumers[group] = self._new_consumer(group)
        return self._consumers[group]

    def _new_consumer(self, group):
        config = {"enable.auto.commit": False, "enable.partition.eof": True}
        return Consumer({**self._config, **config, "group.id": group, "fetch.wait.max.ms": 20})
