"""Writes that Kafka turns away."""

import pytest

from tests.adapters.aiokafka.apps import AWAITING_COPIER, COPIER, by_key, numbers
from tests.e2e.apps import HEAD
from tests.support.proxy import TOPIC_AUTHORIZATION_FAILED


def test_with_acks_0_a_refused_write_is_still_not_lost(kafka, workers):
    topic, out = kafka.create_topic(), kafka.create_topic(config={"max.message.bytes": 2000})
    kafka.produce(topic, [("key", "small"), ("key", "large" * 1000)])
    worker = workers.start(COPIER, topic=topic, env={"OUT": out}, settings={"producer_acks": 0})

    assert worker.wait() == 70
    assert "producer_acks=0" in worker.log()
    assert "MESSAGE_SIZE_TOO_LARGE" in worker.log()
    assert workers.committed(topic).get(0, 0) <= 1
    assert [record.json for record in kafka.read(out)] == ["small"]


def test_a_batch_above_the_topics_limit_is_split_and_keeps_its_order(kafka, workers):
    topic, out = kafka.create_topic(), kafka.create_topic(config={"max.message.bytes": 1000})
    records = kafka.produce(topic, numbers(0, 2000))
    settings = {"producer_compression_type": "zstd", "producer_linger": 0.05}
    workers.start(COPIER, topic=topic, env={"OUT": out}, settings=settings)

    workers.wait_committed(topic)
    assert by_key(kafka.read(out)) == by_key(records)


def test_a_plain_agent_whose_sink_is_forbidden_commits_nothing(proxy, workers):
    app = (
        HEAD
        + """
@app.agent(topic, sink=[app.topic(os.environ["OUT"])])
async def work(stream):
    async for value in stream:
        yield value
"""
    )
    topic, out = workers.broker.create_topic(), workers.broker.create_topic()
    workers.broker.produce(topic, numbers(0, 4))
    proxy.topic_errors = {out: TOPIC_AUTHORIZATION_FAILED}
    worker = workers.start(app, topic=topic, env={"OUT": out})

    assert worker.wait() == 70
    assert "missing or forbidden" in worker.log()
    assert workers.committed(topic).get(0, 0) == 0


def test_send_does_not_overtake_send_soon(kafka, workers):
    app = COPIER.replace("await out.send(", "out.send_soon(key=key, value=-value); await out.send(")
    topic, out = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, numbers(1, 6, keys=1))
    workers.start(app, topic=topic, env={"OUT": out})

    workers.wait_committed(topic)
    assert [record.json for record in kafka.read(out)] == [-1, 1, -2, 2, -3, 3, -4, 4, -5, 5]


@pytest.mark.parametrize("proxy", [{"auto.create.topics.enable": "false"}], indirect=True)
def test_writes_for_a_partition_that_is_gone_are_made_again_for_another(proxy, workers):
    kafka = workers.broker
    topic, out = kafka.create_topic(), kafka.create_topic(partitions=4)
    kafka.produce(topic, numbers(0, 8, keys=8))
    workers.start(AWAITING_COPIER, topic=topic, env={"OUT": out})
    workers.wait_committed(topic)

    kafka.admin.delete_topics([out])[out].result()
    kafka.create_topic(name=out, partitions=1)
    records = kafka.produce(topic, numbers(8, 16, keys=8))
    workers.wait_committed(topic)
    assert by_key(kafka.read(out)) == by_key(records)
