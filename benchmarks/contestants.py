"""The runs that several suites share. Slower ones get fewer records, so all take seconds."""

from benchmarks.environments import pyrallel_python, released_path
from benchmarks.loads import Lines, Uniform

SLEEP_1000 = {"sleep": 0.01, "options": {"concurrency": 1000}}


def ours(rig, records=250_000, *, module="sleeper", **job):
    return rig.run(module, Uniform(rig.size(records)), kind="ext", **job)


def released():
    """How to launch a run on the last release, in place of this checkout."""
    return {"path": [released_path()]}


def stock(rig, *, kind="stock", **job):
    return rig.run("sleeper", Uniform(rig.size(30_000)), kind=kind, **job)


def pyrallel(rig, *, cap=3.0, **job):
    launch = {"python": pyrallel_python()}
    return rig.run("pyrallel", Uniform(rig.size(250_000)), launch, cap=cap, **job)


def word_count(rig, *, kind, **job):
    job["cap"] = 120  # splitting runs ahead of counting, so only a whole run gives a fair rate
    load = Lines(rig.size(4000 if kind == "ext" else 700))
    words, checksum = load.words(), load.sum_of_running_totals()
    return rig.run("word_count", load, kind=kind, records=len(words), checksum=checksum, **job)
