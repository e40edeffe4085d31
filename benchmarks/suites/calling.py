"""Bodies that compute, and bodies that call a dependency in trouble."""

import statistics
import timeit
from functools import partial

from benchmarks.apps.computation import compute
from benchmarks.loads import Distinct, Uniform
from benchmarks.results import Section

BODY_SECONDS = 200e-6
OUTAGE_SECONDS, LIMIT = 20, 100


def _steps_in_a_body():
    seconds = timeit.repeat(lambda: compute({"n": 0}, 5000), number=100, repeat=15)
    return round(BODY_SECONDS * 100 * 5000 / statistics.median(seconds))


def processes(rig):
    section = Section("A body of 200 µs of CPU, one partition", ("rate", "cpu", "records"))
    load = Uniform(rig.size(60_000), partitions=1)
    run = partial(rig.run, "computing", load, kind="ext", steps=_steps_in_a_body())
    bodies = {
        "ProcessPool(2)": "pooled",
        "one process": "inline",
        "ProcessPoolExecutor(2)": "executor",
    }
    rig.compare(section, {name: partial(run, body=body) for name, body in bodies.items()})
    for baseline, least in (("one process", 1.5), ("ProcessPoolExecutor(2)", None)):
        ratio = section.ratio("rate", "ProcessPool(2)", baseline)
        section.target(f"Rate against {baseline}", ratio, least=least)
    return [section]


def dependency(rig):
    run = partial(rig.run, "dependent", kind="ext", cap=120)
    outage = Section(f"2,000 keys, down for {OUTAGE_SECONDS} s", ("refused", "catch_up"))

    def ride_out():
        down = 1 if rig.quick else OUTAGE_SECONDS
        sample = run(Distinct(rig.size(2000)), down=down)
        return {**sample, "catch_up": sample["seconds"] - down}

    rig.compare(outage, {"faust_ext": ride_out})
    outage.target(
        "Calls while it is down", outage.median("faust_ext", "refused"), most=400, unit=""
    )

    limited = Section(f"An unknown limit of {LIMIT} a second", ("rate", "records", "refused"))
    load = Uniform(rig.size(3000), keys=2000)
    rig.compare(limited, {"faust_ext": partial(run, load, limit=LIMIT)})
    rate, refused = (limited.median("faust_ext", figure) for figure in ("rate", "refused"))
    limited.target("Rate against the limit", rate / LIMIT, least=0.8)
    limited.target("Calls refused", 100 * refused / (refused + load.records), most=20, unit="%")
    return [outage, limited]
