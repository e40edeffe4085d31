"""What a worker costs when it has no backlog, and how soon a record then reaches the body."""

import json
import time
from functools import partial

import psutil

from benchmarks.contestants import released
from benchmarks.environments import RELEASE
from benchmarks.loads import paced
from benchmarks.results import Section
from benchmarks.rig import sample
from benchmarks.suites.search import best

_WARM_UP_SECONDS, _SECONDS = 1, 8
_SETTLE_SECONDS, _IDLE_SECONDS = 4, 10


def _stamped(warm_up, records):
    for n in [*[-2] * warm_up, *range(records)]:
        yield b'"k%d"' % (n % 5000), json.dumps({"n": n, "sent": time.monotonic()}).encode()


def _new_topic(rig, partitions):
    """With one record, at which a worker reports that it is ready."""
    topic = rig.kafka.create_topic("bench-caught-up", partitions=partitions)
    rig.kafka.produce(topic, [(None, {"n": -1})])
    return topic


def _trickle(rig, per_second, module, **job):
    records, topic = rig.size(_SECONDS * per_second), _new_topic(rig, 4)
    with rig.start(module, topic=topic, records=records, cap=60, caught_up=True, **job) as worker:
        worker.wait_report("ready")
        paced(rig.kafka, topic, _stamped(_WARM_UP_SECONDS * per_second, records), per_second)
        return sample(worker.wait_report("run"), records)


def _idle(rig, topic, module, **job):
    with rig.start(module, topic=topic, caught_up=True, **job) as worker:
        worker.wait_report("ready")
        process = psutil.Process(worker.pid)
        time.sleep(0 if rig.quick else _SETTLE_SECONDS)
        return {"core": process.cpu_percent(1 if rig.quick else _IDLE_SECONDS)}


def _contestants(rig, run):
    return {
        "faust_ext": lambda: run("latency", kind="ext"),
        RELEASE: lambda: run("latency", kind="ext", launch=released()),
        "stock": lambda: run("latency", kind="stock", settings=best(rig, "stock, empty body")),
        "aiokafka": lambda: run("bare_aiokafka"),
        "confluent-kafka": lambda: run("bare_confluent"),
    }


def caught_up(rig):
    sections = []
    for per_second, most_cpu, most_later in ((1000, 1.0, 5), (100, 1.25, None)):
        section = Section(f"Caught up at {per_second:,} records a second", ("core", "p50", "p99"))
        rig.compare(section, _contestants(rig, partial(_trickle, rig, per_second)))
        cpu = section.ratio("core", "faust_ext", "aiokafka")
        section.target("CPU against aiokafka", cpu, most=most_cpu)
        ours, stock = (section.median(name, "p99") for name in ("faust_ext", "stock"))
        later = None if None in (ours, stock) else ours - stock
        section.target("p99, less stock's", later, most=most_later, unit="ms")
        sections.append(section)
    return sections


def idle(rig):
    sections = []
    for partitions, most in ((4, 1), (100 if rig.quick else 1000, 3)):
        section = Section(f"Idle, {partitions:,} partitions", ("core",))
        topic = _new_topic(rig, partitions)
        everyone = _contestants(rig, partial(_idle, rig, topic))
        rows = {name: everyone[name] for name in ("faust_ext", RELEASE, "aiokafka")}
        rig.compare(section, rows, rounds=min(3, rig.rounds))
        rig.kafka.admin.delete_topics([topic])[topic].result()  # or it slows the later suites
        section.target("CPU", section.median("faust_ext", "core"), most=most, unit="% of a core")
        sections.append(section)
    return sections
