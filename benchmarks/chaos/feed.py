"""The seeded input, fed as fast as the plan and the machine allow, and a list of where it went."""

import json
import random
import time
import zlib
from collections import Counter, deque

from confluent_kafka import Producer

from benchmarks.chaos.facts import PARTITIONS
from benchmarks.chaos.plan import HOT_KEYS

#: Each topic's share of the records, and how many keys it has.
TOPICS = {
    "orders": (0.2, 5000),
    "ledger": (0.05, 300),
    "payments": (0.15, 2000),
    "readings": (0.6, 5000),
}
_HOT_SHARE, _NULL_SHARE, _DEPENDENT_SHARE, _RAISING_SHARE = 0.3, 0.03, 0.15, 0.001
#: A ledger record depends on one of the last few seconds.
_RECENT_SECONDS = 5
#: The input waits once half of the partitions are so many seconds of it behind.
_MOST_LAG = 10
_STEP_SECONDS = 0.02
_FLUSH_SECONDS = 180


def generate(plan):
    """Yield (topic, partition, key, value, the id of the record that must go first)."""
    rng = random.Random(plan.seed)
    shares = [share for share, _ in TOPICS.values()]
    positions = Counter()
    recent = deque(maxlen=int(_RECENT_SECONDS * plan.rate * TOPICS["ledger"][0]) + 1)
    poisons = deque(fault for fault in plan.faults if fault.kind == "poison")
    for number, topic in enumerate(rng.choices(list(TOPICS), shares, k=plan.records)):
        key = f"k{rng.randrange(HOT_KEYS if rng.random() < _HOT_SHARE else TOPICS[topic][1])}"
        partition, needs = zlib.crc32(key.encode()) % PARTITIONS, None
        value = {"id": number, "key": key}
        if topic in ("orders", "ledger"):
            value["ms"] = rng.choice((0, 0, 0, 1, 3))
        if topic == "ledger":
            positions[key] += rng.randint(1, 3)
            value["position"] = positions[key]
            if recent and rng.random() < _DEPENDENT_SHARE:
                where, *dependency = rng.choice(recent)
                if where != partition:
                    needs, value["after"] = dependency
            recent.append((partition, number, (key, positions[key])))
        elif topic == "payments":
            # An account's payments come from every partition, until `group_by` gathers them.
            key, partition = None, rng.randrange(PARTITIONS)
            value |= {"from": partition, "amount": rng.randint(1, 99)}
            if rng.random() < _RAISING_SHARE:
                value["raises"] = True
        elif topic == "readings":
            if poisons and number >= poisons[0].at * plan.rate:
                value["poison"] = poisons.popleft().variant
        elif rng.random() < _NULL_SHARE:
            key = value["key"] = None
        yield topic, partition, key, value, needs


class Feed:
    def __init__(self, address, plan, observer, stopping):
        self._plan = plan
        self._observer = observer
        self._stopping = stopping
        self._producer = Producer(
            {
                "bootstrap.servers": address,
                "enable.idempotence": True,
                "linger.ms": 200,
                "queue.buffering.max.messages": 0,
                "reconnect.backoff.max.ms": 500,
                "socket.timeout.ms": 5000,
                "topic.metadata.refresh.interval.ms": 2000,
                "log_level": 0,
            }
        )
        #: How many records each (topic, partition) has been given.
        self._given = Counter()
        #: How far the input has got, in seconds at the plan's rate.
        self.seconds = 0.0

    def run(self, path):
        """Return once Kafka has every record, or the workers are stuck. `path` lists each."""
        errors, step = [], max(1, round(self._plan.rate * _STEP_SECONDS))
        due = time.monotonic()
        with path.open("w") as listing:
            for topic, partition, key, value, needs in generate(self._plan):
                # Nobody else writes here, and a retried record's report may lack its offset.
                offset = self._given[topic, partition]

                def stored(error, message, entry=(topic, partition, key, value, needs, offset)):
                    if error or message.offset() not in (None, entry[-1]):
                        errors.append(error or f"{entry} is at offset {message.offset()}")
                    line = json.dumps([*entry, round(time.monotonic(), 2)])
                    listing.write(f"{line}\n")

                self._producer.produce(topic, json.dumps(value), key, partition, on_delivery=stored)
                self._given[topic, partition] += 1
                if value["id"] % step == 0:
                    self.seconds = value["id"] / self._plan.rate
                    # Time that was lost is not made up, so faults never crowd together.
                    due = max(due + step / self._plan.rate, time.monotonic() - _STEP_SECONDS)
                    if not self._wait_for_turn(due):
                        break
            self.seconds = self._plan.seconds
            if not self._stopping.is_set() and (self._producer.flush(_FLUSH_SECONDS) or errors):
                raise RuntimeError(f"Kafka did not take the whole input: {errors[:3]}")

    def _wait_for_turn(self, due):
        """False if the run is over."""
        while not self._stopping.wait(max(0, due - time.monotonic())):
            self._producer.poll(0)
            if not self._workers_are_behind():
                return True
            if self._observer.still_for() > self._plan.patience:
                break
            due = time.monotonic() + _STEP_SECONDS
        return False

    def _workers_are_behind(self):
        """A stuck key holds one partition's commit back, and a slow machine most of them."""
        lags = sorted(
            (given - self._observer.committed.get(place, 0)) * self.seconds / given
            for place, given in self._given.items()
        )
        return lags[len(lags) // 2] > _MOST_LAG
