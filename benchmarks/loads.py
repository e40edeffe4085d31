"""What the topics hold. Each is produced once and read by many consumer groups."""

import itertools
import json
import random
import time
from collections import Counter
from dataclasses import dataclass

from confluent_kafka import Producer

from tests.support.client import TIMEOUT, unique


def producer(address, **config):
    defaults = {"partitioner": "murmur2_random", "linger.ms": 50, "batch.size": 65536}
    return Producer({"bootstrap.servers": address, "log_level": 2, **defaults, **config})


def produce(kafka, topic, records):
    """Send (key, value) pairs of bytes, without keeping them as `KafkaClient.produce` does."""
    client = producer(kafka.address, **{"enable.idempotence": True})
    client.list_topics(topic, timeout=TIMEOUT)
    count = 0
    for count, (key, value) in enumerate(records, 1):
        client.produce(topic, value, key)
        while count % 10_000 == 0 and len(client) > 50_000:
            client.poll(0.01)
    client.flush(TIMEOUT)
    if (stored := sum(kafka.end_offsets(topic).values())) != count:
        raise RuntimeError(f"{topic} holds {stored:,} records of the {count:,} sent.")


def paced(kafka, topic, records, per_second, *, linger_ms=0):
    """Send (key, value) pairs at an even rate, drawing each only when it is due."""
    client = producer(kafka.address, **{"linger.ms": linger_ms, "socket.nagle.disable": True})
    client.list_topics(topic, timeout=TIMEOUT)
    began = time.monotonic()
    for sent, (key, value) in enumerate(records, 1):
        client.produce(topic, value, key)
        client.poll(0)  # a record fills the queue until its report has been taken
        if (early := began + sent / per_second - time.monotonic()) > 0:
            time.sleep(early)
    client.flush(TIMEOUT)


@dataclass(frozen=True)
class Uniform:
    """JSON values of `size` bytes, whose keys are drawn evenly.

    `n` numbers the records from 0, and `i` those of the key `k`.
    """

    records: int
    keys: int = 5000
    partitions: int = 4
    size: int = 50

    def key_numbers(self):
        draw = random.Random(0).random
        return (int(draw() * self.keys) for _ in range(self.records))

    def __iter__(self):
        template = b'{"n":%-8d,"k":%-6d,"i":%-6d,"pad":"' + b"x" * (self.size - 45) + b'"}'
        seen = Counter()
        for n, key in enumerate(self.key_numbers()):
            yield b'"k%d"' % key, template % (n, key, seen[key])
            seen[key] += 1

    def topic(self, kafka):
        """The topic that holds this load; one left on the broker by an earlier run will do."""
        name = "-".join(map(str, ["bench", type(self).__name__, *vars(self).values()]))
        if name in kafka.admin.list_topics(timeout=TIMEOUT).topics:
            if sum(kafka.end_offsets(name).values()) == self.records:
                return name
            name = unique(name)
        kafka.create_topic(name=name, partitions=self.partitions)
        produce(kafka, name, self)
        return name


class Distinct(Uniform):
    """Each record has a key of its own."""

    def key_numbers(self):
        return range(self.records)


class Zipf(Uniform):
    """Key k is drawn with weight 1 / (k + 1)."""

    def key_numbers(self):
        weights = list(itertools.accumulate(1 / rank for rank in range(1, self.keys + 1)))
        return random.Random(0).choices(range(self.keys), cum_weights=weights, k=self.records)


class OneInHundred(Uniform):
    """Every hundredth record, from the first, has the key -1."""

    def key_numbers(self):
        return (key if n % 100 else -1 for n, key in enumerate(super().key_numbers()))


class Lines(Uniform):
    """Lines of ten words, from a vocabulary of `keys` words with Zipf's frequencies."""

    def words(self):
        return [f"w{number}" for number in Zipf(self.records * 10, self.keys).key_numbers()]

    def sum_of_running_totals(self):
        """Each word ticks with its new total, so this comes out only if every total is right."""
        return sum(total * (total + 1) // 2 for total in Counter(self.words()).values())

    def __iter__(self):
        words = self.words()
        for n in range(self.records):
            yield b'"k%d"' % n, json.dumps(" ".join(words[n * 10 : n * 10 + 10])).encode()


class Grid(Uniform):
    """`keys` chains, the last first. Each one's first record needs that of the chain before."""

    def __iter__(self):
        width = self.records // self.keys
        cells = itertools.product(reversed(range(self.keys)), range(width))
        for n, (chain, number) in enumerate(cells):
            after = [[chain - 1, 0]] if chain and not number else []
            value = {"n": n, "position": [chain, number], "after": after}
            yield b'"k%d"' % chain, json.dumps(value).encode()
