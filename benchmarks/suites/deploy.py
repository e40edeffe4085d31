"""Three workers are replaced one by one, while records arrive evenly on twelve partitions."""

import contextlib
import itertools
import json
import threading
import time
from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

from benchmarks.loads import producer
from benchmarks.results import Section
from tests.support.client import TIMEOUT, unique
from tests.support.wait import wait_until

COLUMNS = ("stay_pause", "move_pause", "moves", "records", "cancelled", "faults")
WORKERS, PARTITIONS, KEYS_OF_A_PARTITION = 3, 12, 100
#: Between two records of one partition, and so the shortest pause that can be measured.
INTERVAL = 0.1


class Entry(NamedTuple):
    """A line of a worker's journal."""

    at: float
    kind: str
    partition: int
    value: dict
    total: int | None
    worker: int


@contextlib.contextmanager
def _steady_input(kafka, topic):
    """Yields how many records each key has been sent."""
    client, sent, enough = producer(kafka.address, **{"linger.ms": 0}), Counter(), threading.Event()

    def send():
        for turn in itertools.count():
            for number in range(PARTITIONS):
                key = f"{number}-{turn % KEYS_OF_A_PARTITION}"
                sent[key] += 1
                client.produce(topic, json.dumps({"key": key, "n": sent[key]}), key, number)
            client.flush(TIMEOUT)
            if enough.wait(INTERVAL):
                return

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield sent
    finally:
        enough.set()
        thread.join()


def _entries(worker):
    lines = (worker.directory / "journal").read_text().split("\n")[:-1]
    return [Entry(*json.loads(line), worker.pid) for line in lines]


def _wait_even(rig, group, topic, workers):
    """Until the partitions are evenly shared, and each has finished a record begun since."""

    def even():
        shares = rig.kafka.members(group).values()
        counts = [sum(name == topic for name, _ in share) for share in shares]
        return counts == [PARTITIONS // len(workers)] * len(workers)

    wait_until(even, 120, lambda: f"even shares:\n{workers[-1].log()[-2000:]}")
    since = time.monotonic()

    def all_flow():
        recent = [entry for each in workers for entry in _entries(each) if entry.at > since]
        seen = Counter((entry.partition, *entry.value.values()) for entry in recent)
        return len({place[0] for place, count in seen.items() if count == 2}) == PARTITIONS

    wait_until(all_flow, 120, "every partition to flow", interval=0.5)


def _run(rig, rebalance, *, table):
    topic, group = rig.kafka.create_topic("bench-deploy", partitions=PARTITIONS), unique("bench")
    job = {"kind": "ext", "topic": topic, "group": group, "table": table, "partitions": PARTITIONS}
    job |= {
        "settings": {"ext_rebalance": rebalance},
        "seconds": (0.2, 0.5) if rig.quick else (2, 5),
    }
    with contextlib.ExitStack() as stack:
        old = [stack.enter_context(rig.start("deploy", **job)) for _ in range(WORKERS)]
        running, new = list(old), []
        rig.wait_shared(group, topic, WORKERS)
        with _steady_input(rig.kafka, topic) as sent:
            _wait_even(rig, group, topic, running)
            began = time.monotonic()
            for worker in old[:1] if rig.quick else old:
                running.remove(worker)
                if worker.stop() != 0:
                    raise RuntimeError(f"A worker did not stop cleanly:\n{worker.log()[-4000:]}")
                _wait_even(rig, group, topic, running)
                new.append(stack.enter_context(rig.start("deploy", **job)))
                running.append(new[-1])
                _wait_even(rig, group, topic, running)
        wait_until(lambda: not rig.kafka.lag(group, topic), 120, "the last commits")
        entries = sorted((e for each in (*old, *new) for e in _entries(each)), key=lambda e: e.at)
    kinds = Counter(entry.kind for entry in entries)
    return {
        **_pauses([entry for entry in entries if entry.kind == "start" and entry.at > began]),
        "records": sent.total(),
        "cancelled": kinds["start"] - kinds["done"],
        "faults": count_faults(entries, sent),
    }


def _pauses(starts):
    """The longest time between two starts on a partition: on one worker, and on two."""
    last, pauses = {}, {True: [], False: []}
    for start in starts:
        if (before := last.get(start.partition)) is not None:
            pauses[before.worker == start.worker].append(start.at - before.at)
        last[start.partition] = start
    stayed, moved = pauses[True], pauses[False]
    return {"stay_pause": max(stayed), "move_pause": max(moved), "moves": len(moved)}


def count_faults(entries, sent):
    """Keys with a record that was lost, repeated, out of order or overlapped, or a wrong total."""
    steps = defaultdict(list)
    for entry in entries:
        number = entry.value["n"]
        steps[entry.value["key"]].append((entry.kind, number, entry.total in (None, number)))
    return sum(
        steps[key] != [(kind, n + 1, True) for n in range(count) for kind in ("start", "done")]
        for key, count in sent.items()
    )


def deploy(rig):
    section = Section("A rolling deploy of three workers", COLUMNS)
    rows = {
        f"{rebalance}{', with a table' * table}": partial(_run, rig, rebalance, table=table)
        for table in (False, True)
        for rebalance in ("cooperative", "eager")
    }
    rig.compare(section, rows, rounds=min(rig.rounds, 3))

    def worst(figure, names):
        return max(
            (run[figure] for name in names for run in section.rows.get(name, ())), default=None
        )

    for suffix in ("", ", with a table"):
        ours, eager = f"cooperative{suffix}", f"eager{suffix}"
        label = f"Longest pause of a partition that stays{suffix}"
        section.target(label, worst("stay_pause", [ours]), most=1, unit="s")
        section.target(f"The same against eager{suffix}", section.ratio("stay_pause", ours, eager))
    section.target("Keys with a fault, in the worst run", worst("faults", rows), most=0, unit="")
    return [section]
