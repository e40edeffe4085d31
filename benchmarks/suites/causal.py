"""Causal order: the worst-case grid, and a dependency that crosses between workers."""

import contextlib
from functools import partial

from benchmarks import causal_grid
from benchmarks.loads import Grid
from benchmarks.results import Section
from tests.support.client import unique

BODY_SECONDS = 0.01


def _grid(rig):
    width, height = (6, 20) if rig.quick else (60, 200)
    section = Section(
        f"The grid on Kafka: w = {width}, h = {height}, 10 ms body", ("seconds", "cpu", "memory")
    )
    load = Grid(width * height, keys=height)
    run = partial(rig.run, "causal", load, kind="ext", sleep=BODY_SECONDS, cap=120)
    rig.compare(section, {"faust_ext": run})
    seconds = section.median("faust_ext", "seconds")
    ratio = seconds and seconds / ((width + height) * BODY_SECONDS)
    section.target("Time against (w + h) steps of 10 ms", ratio, most=2)
    return section


def _rally(rig, workers):
    """Two chains on two partitions, each record waiting for the other chain's last."""
    hops = rig.size(400)
    topic, group = rig.kafka.create_topic("bench-hop", partitions=2), unique("bench")
    job = {"kind": "ext", "topic": topic, "group": group, "records": hops // workers, "cap": 120}
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(rig.start("causal", **job)) for _ in range(workers)]
        rig.wait_shared(group, topic, workers)
        values = [
            {"n": n, "position": [n % 2, n], "after": [[(n - 1) % 2, n - 1]] if n else []}
            for n in range(hops)
        ]
        rig.kafka.produce(topic, [(None, value, value["n"] % 2) for value in values])
        reports = [worker.wait_report("run") for worker in started]
    if sum(report["checksum"] for report in reports) != sum(range(hops)):
        raise RuntimeError("Some records ran twice and others not at all.")
    # The first worker's clock also runs while the second gets ready.
    return {"hop": min(report["seconds"] for report in reports) / (hops - workers) * 1000}


def causal(rig):
    hop = Section("A dependency on another partition, empty body", ("hop",))
    rig.compare(
        hop, {"same worker": partial(_rally, rig, 1), "other worker": partial(_rally, rig, 2)}
    )
    return [_grid(rig), hop]


def scheduler(rig):
    result = causal_grid.measure(rig.quick)
    section = Section("The scheduler alone, with a fake clock", ("cpu", "steps"))
    for name, label in (("indexed", "faust_ext"), ("retry_until_ready", "retry until ready")):
        for row in result[name][-3::2]:
            figures = {"cpu": row["us_per_record"], "steps": row["steps"]}
            section.add(f"{label}, {row['records']:,} records", figures)
    section.target("Steps against w + h", result["steps_over_bound"], most=1)
    section.target("CPU at ten times the records", result["growth"], most=result["most_growth"])
    return [section]
