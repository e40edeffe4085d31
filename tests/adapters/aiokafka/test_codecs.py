"""A topic may hold batches of any of Kafka's codecs."""

from confluent_kafka import Producer

from tests.e2e.apps import STICKY

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def produce_in_every_codec(broker, topic, each=20):
    """Values ``{"n": 0}`` and up. librdkafka compresses only what gets smaller, hence the text."""
    for at, codec in enumerate(CODECS):
        config = {"bootstrap.servers": broker.address, "compression.type": codec, "linger.ms": 50}
        producer = Producer(config)
        producer.list_topics(topic, timeout=30)
        for n in range(at * each, (at + 1) * each):
            producer.produce(topic, f'{{"n": {n}, "text": "{"x" * 500}"}}', f"key{n % 9}")
        assert producer.flush(30) == 0


def test_records_of_every_codec_run(kafka, workers):
    topic = kafka.create_topic()
    produce_in_every_codec(kafka, topic)
    workers.start(STICKY, topic=topic)
    workers.wait_committed(topic, {0: 100})
    assert sorted(event["offset"] for event in workers.events("done")) == list(range(100))
