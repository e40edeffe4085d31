"""Writes down what is seen from outside the workers: faults, exits, commits, health and output."""

import contextlib
import http.client
import json
import struct
import threading
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.chaos.facts import BY_ACCOUNT, DEAD_LETTERS, GROUP, RECEIPTS, TABLES, changelog

_OFFSETS_TOPIC = "__consumer_offsets"
_SAMPLE_SECONDS = 0.05
_HEALTH_SECONDS = 1.0
#: More exits than this since the last fault are a crash loop, whose few commits are no progress.
_MOST_EXITS = 24


class Observer:
    def __init__(self, directory):
        self._directory = directory
        self._file = (directory / "observed.jsonl").open("w", buffering=1)
        self._firehose = directory / "firehose" / "chaos.jsonl"
        self._lock = threading.Lock()
        self._moved_at = time.monotonic()
        self._exits = 0
        #: The newest commit of each (topic, partition).
        self.committed = {}

    def close(self):
        self._file.close()

    def begin(self, **fields):
        """The time that the workers took to start is no standstill."""
        self._moved_at = time.monotonic()
        self.note("began", **fields)

    def note(self, event, **fields):
        with self._lock:
            line = json.dumps({"event": event, "time": time.monotonic(), **fields})
            self._file.write(line + "\n")
            self._exits = 0 if event == "fault" else self._exits + (event == "exited")

    def still_for(self):
        """Seconds since a committed offset last changed, or since a crash loop set in."""
        return time.monotonic() - self._moved_at

    def _sample_firehose(self):
        asked = time.monotonic()
        size = self._firehose.stat().st_size if self._firehose.exists() else 0
        self.note("firehose", asked=asked, size=size)

    def watch_firehose(self, stopping):
        while not stopping.wait(_SAMPLE_SECONDS):
            self._sample_firehose()

    def watch_health(self, fleet, stopping):
        while not stopping.wait(_HEALTH_SECONDS):
            for worker, port in list(fleet.running.items()):
                probe = http.client.HTTPConnection("127.0.0.1", port, timeout=_HEALTH_SECONDS)
                with contextlib.closing(probe), contextlib.suppress(OSError, ValueError):
                    asked = time.monotonic()
                    probe.request("GET", "/ext/ready")
                    health = json.load(probe.getresponse())
                    self.note("health", pid=worker.pid, asked=asked, **health)

    def watch_commits(self, kafka, stopping):
        """Follow the broker's own log of commits, since polling would miss some."""
        consumer = Consumer(
            {
                "bootstrap.servers": kafka.address,
                "group.id": "watch",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "auto.offset.reset": "error",
                "fetch.wait.max.ms": 50,
                "reconnect.backoff.max.ms": 500,
                "socket.timeout.ms": 3000,
                "topic.metadata.refresh.interval.ms": 2000,
                "log_level": 0,
            }
        )
        numbers = kafka.partitions(_OFFSETS_TOPIC)
        consumer.assign([TopicPartition(_OFFSETS_TOPIC, n, OFFSET_BEGINNING) for n in numbers])
        with contextlib.closing(consumer):
            while not stopping.is_set():
                if messages := consumer.consume(1000, 0.02):
                    self._note_commits(messages)

    def _note_commits(self, messages):
        offsets = [found for message in messages if (found := _read_commit(message))]
        self.note("commits", offsets=offsets)
        self._sample_firehose()
        for topic, partition, offset in offsets:
            if self.committed.get((topic, partition)) != offset:
                self.committed[topic, partition] = offset
                if self._exits <= _MOST_EXITS:
                    self._moved_at = time.monotonic()

    def save_topics(self, kafka):
        """What the workers wrote to Kafka, as a `read_committed` reader sees it."""
        topics = {name: name for name in (BY_ACCOUNT, RECEIPTS, DEAD_LETTERS)}
        topics |= {table: changelog(table) for table in TABLES}
        (self._directory / "topics").mkdir()
        for name, topic in topics.items():
            kafka.wait_for_transactions(topic)
            with (self._directory / "topics" / f"{name}.jsonl").open("w") as file:
                for each in kafka.read(topic):
                    key, value = each.key and each.key.decode(), each.value.decode()
                    file.write(f"[{each.partition}, {each.offset}, {json.dumps(key)}, {value}]\n")


def _read_commit(message):
    """Kafka's OffsetCommitKey and the start of its OffsetCommitValue; None for other records."""
    prefix = struct.pack(">hh", 1, len(GROUP)) + GROUP.encode()
    if message.error() or message.value() is None or not (key := message.key()).startswith(prefix):
        return None
    topic = key[len(prefix) + 2 : -4].decode()
    return topic, *struct.unpack(">i", key[-4:]), *struct.unpack_from(">q", message.value(), 2)
