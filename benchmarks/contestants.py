"""The runs that several suites share."""

from benchmarks.environments import parallel_consumer_classpath, released_path
from benchmarks.loads import Lines, Uniform

SLEEP_1000 = {"sleep": 0.01, "options": {"concurrency": 1000}}
SLEEP_10000 = {"sleep": 0.01, "options": {"concurrency": 10_000}, "keys": 50_000}
PARALLEL_CONSUMER = "Parallel Consumer"

#: Enough that only the fastest reach the end of the topic before their window closes.
_RECORDS = 3_000_000
_WINDOW_SECONDS = 4.0
_WARM_UP_SECONDS, _JVM_WARM_UP_SECONDS = 1.0, 12.0


def steady(rig, module, *, keys=5000, warm_up=_WARM_UP_SECONDS, cap=_WINDOW_SECONDS, **job):
    """Time a window of `cap` seconds, which opens once the process has warmed up."""
    load = Uniform(rig.size(_RECORDS), keys=keys)
    if rig.quick:
        warm_up, cap = 0, min(cap, 0.5)
    return rig.run(module, load, warm_up=warm_up, cap=cap, **job)


def ours(rig, *, module="sleeper", **job):
    return steady(rig, module, kind="ext", **job)


def released():
    """How to launch a run on the last release, in place of this checkout."""
    return {"path": [released_path()]}


def stock(rig, *, kind="stock", **job):
    return steady(rig, "sleeper", kind=kind, ordered="options" not in job, **job)


def parallel_consumer(rig, *, settings, **job):
    flags = settings.get("jvm", "").split()
    launch = {"command": ["java", *flags, "-cp", parallel_consumer_classpath(), "Driver"]}
    job |= {"launch": launch, "settings": settings, "warm_up": _JVM_WARM_UP_SECONDS}
    return steady(rig, "parallel_consumer", **job)


def word_count(rig, *, kind, **job):
    job["cap"] = 120  # splitting runs ahead of counting, so only a whole run gives a fair rate
    load = Lines(rig.size(4000 if kind == "ext" else 700))
    words, checksum = load.words(), load.sum_of_running_totals()
    return rig.run("word_count", load, kind=kind, records=len(words), checksum=checksum, **job)
