"""What Kafka will not take in one commit is split or shrunk, and holds no other partition up."""

import asyncio
import random
from functools import partial
from types import SimpleNamespace
from unittest.mock import MagicMock

from aiokafka import errors
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from faust.types import TP

from faust_ext.adapters.faust.plain_agents.reader import PlainReader
from faust_ext.consumer.committer import Committer
from faust_ext.consumer.partition import Partition
from faust_ext.consumer.ports import Membership, UnknownTopic
from tests.e2e.apps import PARKING, numbered
from tests.support.client import TIMEOUT, KafkaClient
from tests.support.kafka import ApacheKafka
from tests.support.workers import Workers


def test_a_commit_past_the_offsets_topics_limit_is_split_and_shrunk(needs_kafka, tmp_path):
    with (
        ApacheKafka() as server,
        KafkaClient(server.address) as kafka,
        Workers(kafka, tmp_path) as workers,
    ):
        topic = kafka.create_topic(partitions=40)
        kafka.set_offsets(workers.group, topic, {0: 0})
        limit = ConfigEntry(
            "max.message.bytes", "1500", incremental_operation=AlterConfigOpType.SET
        )
        offsets = ConfigResource("topic", "__consumer_offsets", incremental_configs=[limit])
        kafka.admin.incremental_alter_configs([offsets])[offsets].result(TIMEOUT)
        # Partition 0's checkpoint is too large even alone.
        stuck = set(random.Random(0).sample(range(1, 12_000), 3000))
        kafka.produce(topic, [(*record, 0) for record in numbered(12_000, 12_000, stuck)])
        kafka.produce(topic, [("key", {"stuck": None}, n) for n in range(1, 40)])
        app = PARKING.replace("with handling():", "if True:")
        workers.start(app, topic=topic, settings={"ext_stall_keys": 9999}, loglevel="error")
        workers.wait_until(
            lambda: (
                workers.events("report")[-1:] and "3000 parked" in str(workers.events("report")[-1])
            )
        )
        kafka.produce(topic, [("key", {"stuck": None}, n) for n in range(40)])
        workers.wait_committed(topic, {0: min(stuck), **dict.fromkeys(range(1, 40), 2)})
        assert 0 < len(workers.commits(topic)[0].metadata) < 1500
        assert "commits are failing" not in str(workers.events("report")[-1])


class Coordinator:
    """Refuses whole every commit that names a deleted topic."""

    def __init__(self):
        self.deleted = {"doomed"}
        self.offsets = {}

    async def commit(self, membership, commits):
        if self.deleted & {tp.topic for tp in commits}:
            raise UnknownTopic(errors.UnknownTopicOrPartitionError())
        self.offsets |= {tp.topic: commit.offset for tp, commit in commits.items()}


def read_to(topic, offset):
    partition = Partition(TP(topic, 0), {b"reader": partial(PlainReader, None, None, None)})
    partition.start(offset, {})
    return partition


def test_a_deleted_topic_does_not_keep_the_others_from_being_committed():
    settings = SimpleNamespace(id="app", ext_max_checkpoint_chars=4096, broker_commit_every=None)
    notices, coordinator = {}, Coordinator()
    partitions = {topic: read_to(topic, 5) for topic in ("first", "doomed", "last")}

    async def commit_twice():
        assignments = SimpleNamespace(partitions=partitions, membership=Membership("member", 1))
        committer = Committer(
            settings=settings,
            notices=notices,
            assignments=assignments,
            group=coordinator,
            overflow=MagicMock(),
            plain_agents=MagicMock(),
            events=MagicMock(),
        )
        await committer.commit()
        assert coordinator.offsets == {"first": 5, "last": 5}
        assert notices["commit"].endswith("for doomed")
        coordinator.deleted.clear()
        await committer.commit()

    asyncio.run(commit_twice())
    assert (coordinator.offsets["doomed"], notices) == (5, {})
