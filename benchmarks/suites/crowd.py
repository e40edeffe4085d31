"""Very many keys are stuck, each on its only record, while the others pass."""

import time
from functools import partial

from benchmarks.loads import Distinct
from benchmarks.results import Section
from benchmarks.rig import sample
from tests.support.client import unique
from tests.support.wait import wait_until

COLUMNS = ("rate", "memory", "restart_memory", "run_again", "metadata", "mend")
LONG_ENOUGH = 900


def _counts_when(worker, condition):
    def reached():
        counts = worker.wait_report("counts")
        return condition(counts) and counts

    wait_until(
        reached, LONG_ENOUGH, lambda: f"{worker.reported('counts')}:\n{worker.log()[-4000:]}"
    )


def _stop(worker):
    """Its last counts."""
    worker.wait_report("counts")
    before = (worker.directory / "counts.json").stat().st_mtime_ns
    wait_until(lambda: (worker.directory / "counts.json").stat().st_mtime_ns > before, 60, "counts")
    if worker.stop() != 0:
        raise RuntimeError(f"The worker did not stop cleanly:\n{worker.log()[-4000:]}")
    return worker.reported("counts")


def _run(rig, load, every, *, stuck=True):
    """A first worker, a second that finds the keys still stuck, and a third with them mended."""
    topic, group, held = rig.topic(load), unique("bench"), range(0, load.records, every)
    job = {"kind": "ext", "topic": topic, "group": group, "every": every, "size": load.records}
    healthy = load.records - len(held)
    checksum = load.records * (load.records - 1) // 2 - sum(held)
    with rig.start("crowd", stuck=stuck, records=healthy, cap=LONG_ENOUGH, **job) as worker:
        first = sample(worker.wait_report("run", LONG_ENOUGH), healthy, checksum)
        if not stuck:
            return first
        first["memory"] = _stop(worker)["memory"]
    metadata = max(len(commit.metadata) for commit in rig.kafka.commits(group, topic).values())
    with rig.start("crowd", stuck=True, **job) as worker:
        _counts_when(worker, lambda counts: not counts["untried"])
        second = _stop(worker)
    began = time.monotonic()
    with rig.start("crowd", stuck=False, **job) as worker:
        _counts_when(worker, lambda counts: not (counts["untried"] or rig.kafka.lag(group, topic)))
        seconds, third = time.monotonic() - began, _stop(worker)
    return first | {
        "restart_memory": max(second["memory"], third["memory"]),
        "run_again": second["healthy"] + third["healthy"],
        "metadata": metadata,
        "mend": seconds,
    }


def crowd(rig):
    section = Section("Many stuck keys; rates are of the healthy ones", COLUMNS)
    one, two = (Distinct(rig.size(records)) for records in (1_000_000, 2_000_000))
    tenth, half = f"10% of {one.records:,} stuck", f"half of {two.records:,} stuck"
    free = f"none of {one.records:,} stuck"
    rows = {free: partial(_run, rig, one, 10, stuck=False), tenth: partial(_run, rig, one, 10)}
    rig.compare(section, rows, rounds=min(rig.rounds, 3))
    rig.compare(section, {half: partial(_run, rig, two, 2)}, rounds=1)

    def worst(name, *figures):
        return max(
            (run[each] for run in section.rows.get(name, ()) for each in figures), default=None
        )

    target = section.target
    target("Peak memory, 10% stuck", worst(tenth, "memory", "restart_memory"), most=250, unit="MiB")
    target("Healthy records run again, 10% stuck", worst(tenth, "run_again"), most=0, unit="")
    target("Rate, 10% stuck against none", section.ratio("rate", tenth, free))
    target("Memory, half stuck against 10%", section.ratio("memory", half, tenth))
    return [section]
