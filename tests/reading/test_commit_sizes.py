"""What Kafka will not take in one commit is split or shrunk, and holds no other partition up."""

import random

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.e2e.apps import HEAD, REPORT, numbered
from tests.reading.test_topic_life import PARKING
from tests.support.client import TIMEOUT, KafkaClient
from tests.support.kafka import ApacheKafka
from tests.support.workers import Workers

TWO_TOPICS = (
    HEAD
    + REPORT
    + """
@ext.agent(app.topic(TOPIC, TOPIC + "-doomed"))
async def work(stream):
    async for value in stream:
        with handling():
            await until_flag("go")

@app.timer(0.1)
async def offsets():
    note("committed", topics=[tp.topic for tp, n in app.monitor.tp_committed_offsets.items() if n])
"""
)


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


def test_a_deleted_topic_does_not_keep_the_others_from_being_committed(needs_kafka, tmp_path):
    with (
        ApacheKafka({"auto.create.topics.enable": "false"}) as server,
        KafkaClient(server.address) as kafka,
        Workers(kafka, tmp_path) as workers,
    ):
        topic = kafka.create_topic()
        doomed = kafka.create_topic(name=f"{topic}-doomed")
        kafka.produce(topic, [("a", 1)])
        kafka.produce(doomed, [("b", 1)])
        workers.start(TWO_TOPICS, topic=topic)
        workers.wait_events("start", 2)
        kafka.admin.delete_topics([doomed])[doomed].result(TIMEOUT)
        workers.set_flag("go")
        workers.wait_committed(topic)
        # Tables' stores learn of a commit in the same step as the monitor.
        workers.wait_events("committed", topics=[topic])
