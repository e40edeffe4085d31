"""What exactly-once costs in rate, and how soon its output can be read."""

import json
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from confluent_kafka import Consumer, TopicPartition

from benchmarks.loads import Lines, Uniform, paced
from benchmarks.results import Section
from benchmarks.rig import sample
from tests.support.client import unique
from tests.support.wait import wait_until

PARTITIONS = 4
PER_SECOND = 1000
EXACTLY_ONCE = {"processing_guarantee": "exactly_once"}
#: Each row's kind of app and its settings.
ROWS = {
    "exactly once": ("ext", EXACTLY_ONCE),
    "at least once": ("ext", {}),
    "stock, exactly once": ("stock", EXACTLY_ONCE),
}


def _run(rig, row, module, load, *, records, checksum=None, last_topic=None, **job):
    """Our exactly-once is timed to its last commit, and the others only to their last body."""
    (kind, settings), group, topic = ROWS[row], unique("bench"), rig.topic(load)
    job |= {"group": group, "topic": topic, "records": records, "cap": 120}
    with rig.start(module, kind=kind, settings=settings, **job) as worker:
        report = worker.wait_report("run", 240)
        if row == "exactly once":
            last = last_topic(rig.kafka, group) if last_topic else topic
            wait_until(lambda: not rig.kafka.lag(group, last), 60, "the commit", interval=0.01)
            report["seconds"] = time.monotonic() - report["began"]
    return sample(report, records, checksum)


def _repartition_topic(kafka, group):
    (name,) = (n for n in kafka.admin.list_topics().topics if n.endswith(f"{group}-repartition"))
    return name


def _word_count(rig, row):
    load = Lines(rig.size(700 if row.startswith("stock") else 20_000))
    words = load.words()
    options = {"checksum": load.sum_of_running_totals(), "last_topic": _repartition_topic}
    return _run(rig, row, "word_count", load, records=len(words), **options)


def _copy(rig, row):
    load = Uniform(rig.size(10_000 if row.startswith("stock") else 50_000))
    out = rig.kafka.create_topic("bench-copy", partitions=PARTITIONS)
    return _run(rig, row, "copy", load, records=load.records, out=out)


def _rates(rig, title, run):
    section = Section(title)
    rig.compare(section, {row: partial(run, rig, row) for row in ROWS})
    against = partial(section.ratio, "rate", "exactly once")
    section.target("Rate against at least once", against("at least once"), least=0.6)
    section.target("Rate against stock's exactly-once", against("stock, exactly once"))
    return section


def _read_delays(address, topic, count):
    """Milliseconds from each body's send to a ``read_committed`` reader's having it."""
    config = {"bootstrap.servers": address, "group.id": unique("reader"), "log_level": 2}
    reader, delays, seen = Consumer(config), [], Counter()
    reader.assign([TopicPartition(topic, number, 0) for number in range(PARTITIONS)])
    while len(delays) < count:
        if (message := reader.poll(60)) is None:
            raise RuntimeError(f"Only {len(delays):,} of {count:,} records became visible.")
        value = json.loads(message.value())
        if value["n"] >= 0:
            delays.append((time.monotonic() - value["at"]) * 1000)
            seen[value["n"]] += 1
    reader.close()
    if len(seen) != count:
        raise RuntimeError(f"Some records came twice: {seen.most_common(3)}")
    return delays


def _visibility(rig):
    records = rig.size(70 * PER_SECOND)
    topic, out = (rig.kafka.create_topic("bench-visible", partitions=PARTITIONS) for _ in range(2))
    rig.kafka.produce(topic, [(key, {"n": -1}) for key in ("parked", "slow") * 3])
    load = ((b"k%d" % (n % 5000), b'{"n":%d}' % n) for n in range(records))
    job = {"topic": topic, "out": out, "slow": 60, "settings": EXACTLY_ONCE}
    with rig.start("copy", kind="ext", **job) as worker, ThreadPoolExecutor(1) as thread:
        worker.wait_report("ready")
        reading = thread.submit(_read_delays, rig.kafka.address, out, records)
        paced(rig.kafka, topic, load, PER_SECOND)
        delays = reading.result()
    cuts = statistics.quantiles(delays, n=100)
    return {"p50": cuts[49], "p99": cuts[98], "longest": max(delays), "records": records}


def exactly_once(rig):
    delay = Section(
        "From success to a reader, beside a parked key and one that takes 60 s a record",
        ("p50", "p99", "longest", "records"),
    )
    rig.compare(delay, {"exactly once": partial(_visibility, rig)}, rounds=1)
    delay.target("Longest delay", delay.median("exactly once", "longest"), most=1000, unit="ms")
    return [
        _rates(rig, "Word count; a record is one word", _word_count),
        _rates(rig, "Copy from one topic to another", _copy),
        delay,
    ]
