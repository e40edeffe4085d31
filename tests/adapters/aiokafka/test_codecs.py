"""A topic may hold batches of any of Kafka's codecs."""

from tests.consumer.kafka_rig import produce_in_every_codec
from tests.e2e.apps import STICKY


def test_records_of_every_codec_run(kafka, workers):
    topic = kafka.create_topic()
    produce_in_every_codec(kafka, topic)
    workers.start(STICKY, topic=topic)
    workers.wait_committed(topic, {0: 100})
    assert sorted(event["offset"] for event in workers.events("done")) == list(range(100))
