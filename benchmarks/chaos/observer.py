"""Writes down what is seen from outside the workers: faults, exits, commits, Firehose's file."""

import json
import struct
import threading
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

_OFFSETS_TOPIC = "__consumer_offsets"
_SAMPLE_SECONDS = 0.05


class Observer:
    def __init__(self, directory):
        self._file = (directory / "observed.jsonl").open("w", buffering=1)
        self._firehose = directory / "firehose" / "chaos.jsonl"
        self._lock = threading.Lock()
        #: The newest commit of each (topic, partition).
        self.committed = {}

    def close(self):
        self._file.close()

    def note(self, event, **fields):
        line = json.dumps({"event": event, "time": time.monotonic(), **fields})
        with self._lock:
            self._file.write(line + "\n")

    def _delivered(self):
        return self._firehose.stat().st_size if self._firehose.exists() else 0

    def watch_firehose(self, stopping):
        while not stopping.wait(_SAMPLE_SECONDS):
            asked = time.monotonic()
            self.note("firehose", asked=asked, size=self._delivered())

    def watch_commits(self, kafka, group, stopping):
        """Follow the broker's own log of commits, since polling would miss some."""
        config = {"fetch.wait.max.ms": 50, "reconnect.backoff.max.ms": 500, "log_level": 0}
        consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "watch", **config})
        numbers = kafka.partitions(_OFFSETS_TOPIC)
        consumer.assign([TopicPartition(_OFFSETS_TOPIC, n, OFFSET_BEGINNING) for n in numbers])
        try:
            while not stopping.is_set():
                message = consumer.poll(0.1)
                if message is None or message.error() or message.value() is None:
                    continue
                if found := _read_commit(group, message.key(), message.value()):
                    topic, partition, offset = found
                    self.committed[topic, partition] = offset
                    place = {"topic": topic, "partition": partition, "offset": offset}
                    self.note("commit", **place, delivered=self._delivered())
        finally:
            consumer.close()


def _read_commit(group, key, value):
    """Kafka's OffsetCommitKey and the start of its OffsetCommitValue; None for other records."""
    prefix = struct.pack(">hh", 1, len(group)) + group.encode()
    if not key.startswith(prefix):
        return None
    topic = key[len(prefix) + 2 : -4].decode()
    return topic, *struct.unpack(">i", key[-4:]), *struct.unpack_from(">q", value, 2)
