"""What the tests of reading share: logs that are awkward to write, checkpoints and health."""

import asyncio
import contextlib
import gzip
import struct

from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.util import calc_crc32c, encode_varint
from confluent_kafka import Producer, TopicPartition

from faust_ext.core.offsets.checkpoint import read_checkpoint
from tests.e2e.apps import wait_report
from tests.support.client import TIMEOUT, unique

TRANSACTIONAL, CONTROL = 0x10, 0x20
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def _varint(number):
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


def _sized(data):
    return _varint(-1) if data is None else _varint(len(data)) + data


def raw_batch(records, *, offset=0, span=None, timestamp=-1, flags=0, producer=-1, zipped=False):
    """A record batch of `(key, value, headers)`, all bytes, that covers `span` offsets."""
    encoded = []
    for delta, (key, value, headers) in enumerate(records):
        fields = [b"\0\0", _varint(delta), _sized(key), _sized(value), _varint(len(headers))]
        encoded.append(_sized(b"".join(fields + [_sized(n) + _sized(v) for n, v in headers])))
    body = gzip.compress(b"".join(encoded), 6) if zipped else b"".join(encoded)
    last = (span or len(records)) - 1
    fields = flags | zipped, last, timestamp, timestamp, producer, -1, -1, len(records)
    checked = struct.pack(">hiqqqhii", *fields) + body
    return struct.pack(">qiibI", offset, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked


def produce_raw(kafka, topic, batches, partitions=(0,)):
    """Write the batches to each of the partitions."""
    kafka.end_offsets(topic)  # which waits for the leaders

    async def produce():
        client = AIOKafkaClient(bootstrap_servers=kafka.address)
        await client.bootstrap()
        try:
            for batch in batches:
                topics = [(topic, [(number, batch) for number in partitions])]
                request = ProduceRequest(None, -1, TIMEOUT * 1000, topics)
                reply = await client.send(client.get_random_node(), request)
                assert not any(answer[1] for answer in reply.topics[0][1]), reply
        finally:
            await client.close()

    asyncio.run(produce())


def produce_in_every_codec(broker, topic, each=20):
    """Values ``{"n": 0}`` and up. librdkafka compresses only what gets smaller, hence the text."""
    for at, codec in enumerate(CODECS):
        config = {"bootstrap.servers": broker.address, "compression.type": codec, "linger.ms": 50}
        producer = Producer(config)
        producer.list_topics(topic, timeout=30)
        for n in range(at * each, (at + 1) * each):
            producer.produce(topic, f'{{"n": {n}, "text": "{"x" * 500}"}}', f"key{n % 9}")
        assert producer.flush(30) == 0


@contextlib.contextmanager
def open_transaction(kafka, topic, records):
    """Write `(key, value)` bytes to partition 0, and commit them when the block ends."""
    settings = {"transactional.id": unique("open"), "transaction.timeout.ms": 300_000}
    producer = Producer({"bootstrap.servers": kafka.address, "log_level": 2, **settings})
    producer.init_transactions(TIMEOUT)
    producer.begin_transaction()
    for key, value in records:
        producer.produce(topic, key=key, value=value, partition=0)
    assert producer.flush(TIMEOUT) == 0
    yield
    producer.commit_transaction(TIMEOUT)
    kafka.wait_for_markers(settings["transactional.id"])


def delete_records(kafka, topic, before, partition=0):
    for done in kafka.admin.delete_records([TopicPartition(topic, partition, before)]).values():
        done.result(TIMEOUT)


def wait_checkpoint(workers, topic, *, unfinished, end):
    """Until the commit says that only so many records below `end` are still to run."""

    def saved():
        commit = workers.commits(topic).get(0)
        readers = read_checkpoint(*commit).values() if commit else ()
        return readers and max(each.unfinished + end - each.end for each in readers) == unfinished

    workers.wait_until(saved)


def wait_reasons(workers, *texts):
    """The reasons of the first report from now on that holds all the texts."""

    def holds_all(report):
        return all(text in " | ".join(report["reasons"]) for text in texts)

    report = wait_report(workers, holds_all, str(texts))
    assert report["status"] == "degraded"
    return report["reasons"]


def wait_well(workers):
    wait_report(workers, lambda report: report["ready"] and not report["reasons"], "good health")


def reasons_given(workers):
    reasons = {reason for report in workers.events("report") for reason in report["reasons"]}
    return {reason for reason in reasons if not reason.startswith("not ready")}


def reports_for(workers, seconds):
    """Wait until the worker has reported its health for so long."""
    first = wait_report(workers, lambda report: report["ready"], "readiness")
    wait_report(workers, lambda report: report["time"] > first["time"] + seconds, "more reports")
