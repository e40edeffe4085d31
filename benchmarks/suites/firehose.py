"""Kafka to the Firehose double, with 200-byte events."""

import shutil
import time
from functools import partial

from benchmarks.environments import RELEASE, released_path
from benchmarks.loads import Uniform, paced
from benchmarks.results import Section
from benchmarks.rig import Unavailable
from benchmarks.suites.search import best
from faust_ext.testing import FirehoseDouble

EVENT_BYTES = 200
RECORDS = 200_000
COLUMNS = ("rate", "cpu", "memory", "threads", "billed", "records")
BATCHES, SINGLES, PACKED = "stock, put_record_batch", "stock, put_record", "faust_ext, pack=True"
INPUT_PER_SECOND = 10_000


def _run(rig, double, prefix, records, path=(), **job):
    load = Uniform(rig.size(records), size=EVENT_BYTES)
    before = double.totals()
    launch = {"prefix": prefix, "env": double.env, "path": path}
    sample = rig.run("firehose", load, launch, cap=60, **job)
    after = double.totals()
    if (lines := after.lines - before.lines) != load.records:
        raise RuntimeError(f"Firehose accepted {lines:,} events for {load.records:,} records.")
    return {**sample, "billed": (after.billed_bytes - before.billed_bytes) / lines}


def _side_by_side(rig, title, *, prefix=(), packed=False):
    section = Section(title, COLUMNS)
    with FirehoseDouble(keep=False, process=True) as double:
        run = partial(_run, rig, double, prefix)

        def stock(records, **job):
            return run(records, kind="stock", settings=best(rig, "stock, empty body"), **job)

        rig.compare(
            section,
            {
                "faust_ext": lambda: run(RECORDS, kind="ext"),
                RELEASE: lambda: run(RECORDS, kind="ext", path=[released_path()]),
                BATCHES: lambda: stock(15_000, batches=True, concurrency=8),
                SINGLES: lambda: stock(1500, batches=False, concurrency=8),
            },
        )
        if packed:
            rig.compare(section, {PACKED: lambda: run(RECORDS, kind="ext", pack=True)}, rounds=1)
    for baseline, least in ((BATCHES, 3), (SINGLES, 20)):
        ratio = section.ratio("rate", "faust_ext", baseline)
        section.target(f"Rate against {baseline}", ratio, least=least)
    section.target(f"CPU against {RELEASE}", section.ratio("cpu", "faust_ext", RELEASE), most=0.5)
    memory = section.ratio("memory", "faust_ext", RELEASE)
    section.target(f"Memory against {RELEASE}", memory, most=1)
    return section


def firehose(rig):
    section = _side_by_side(rig, "Kafka to Firehose", packed=True)
    saving = section.ratio("billed", "faust_ext", PACKED)
    section.target("Billed bytes, unpacked against packed", saving, least=20)
    return [section]


def one_core(rig):
    if not shutil.which("taskset"):
        raise Unavailable("there is no `taskset` on PATH.")
    return [_side_by_side(rig, "The same under `taskset -c 0`", prefix=("taskset", "-c", "0"))]


def quota(rig):
    allowed = INPUT_PER_SECOND / 2
    load = Uniform(INPUT_PER_SECOND * (1 if rig.quick else 15), size=EVENT_BYTES)
    topic = rig.kafka.create_topic("bench-quota", partitions=load.partitions)
    rig.kafka.produce(topic, [(None, {"n": 0})])
    job = {"kind": "ext", "topic": topic, "records": 1}
    with (
        FirehoseDouble(keep=False, process=True) as double,
        rig.start("firehose", {"env": double.env}, **job) as worker,
    ):
        worker.wait_report("run")
        double.throttle(records_per_second=allowed)
        before, began = double.totals().lines, time.monotonic()
        paced(rig.kafka, topic, load, INPUT_PER_SECOND, linger_ms=20)
        delivered, seconds = double.totals().lines - before, time.monotonic() - began
    title = f"{INPUT_PER_SECOND:,} records a second into a quota of half that"
    section = Section(title, ("records", "seconds"))
    section.add("faust_ext", {"records": delivered, "seconds": seconds})
    # The quota starts with a second's worth to spare.
    section.target("Delivered against the quota", delivered / (allowed * (seconds + 1)), least=0.9)
    return [section]
