"""One key with 1% of a partition's records stays stuck while the others pass."""

import time

from benchmarks.contestants import released
from benchmarks.environments import RELEASE
from benchmarks.loads import OneInHundred
from benchmarks.results import Section
from benchmarks.rig import sample
from tests.support.client import unique
from tests.support.wait import wait_until

COLUMNS = ("rate", "cpu", "memory", "snapshot", "round_trip", "metadata")
BROKER_METADATA_LIMIT = 4096
LONG_ENOUGH = 1800
#: Longer than Faust's `broker_commit_interval`.
_COMMIT_SECONDS = 4
# A killed member holds up its group until its session ends.
SETTINGS = {"broker_session_timeout": 6.0, "broker_heartbeat_interval": 1.0}


def _run(rig, load, *, stuck):
    """The worker sends itself SIGKILL at the last healthy record."""
    group = unique("bench")
    held = range(0, load.records, 100)
    figures = rig.run(
        "stuck",
        load,
        kind="ext",
        group=group,
        stuck=stuck,
        settings=SETTINGS,
        cap=LONG_ENOUGH,
        records=load.records - len(held),
        checksum=load.records * (load.records - 1) // 2 - sum(held),
    )
    commit = rig.kafka.commits(group, rig.topic(load)).get(0)
    return {**figures, "group": group, "metadata": commit and len(commit.metadata)}


def _restart(rig, load, group):
    """Count what runs again, with the key mended, until everything is committed."""
    topic, began = rig.topic(load), time.monotonic()
    job = {"kind": "ext", "topic": topic, "group": group, "stuck": False, "count_runs": True}
    with rig.start("stuck", settings=SETTINGS, **job) as worker:
        worker.wait_report("runs", LONG_ENOUGH)
        wait_until(
            lambda: not worker.running or not rig.kafka.lag(group, topic),
            LONG_ENOUGH,
            "the restarted worker to catch up",
        )
        if not worker.running:
            raise RuntimeError(f"The restarted worker exited:\n{worker.log()[-4000:]}")
        return worker.reported("runs"), time.monotonic() - began


def stuck(rig):
    section = Section("A stuck key; rates are of the healthy keys", COLUMNS)
    short, long = (OneInHundred(rig.size(n), partitions=1) for n in (500_000, 5_000_000))
    free, few, many = (
        f"{state}, {load.records:,} records"
        for state, load in (("none stuck", long), ("stuck", short), ("stuck", long))
    )
    rig.compare(
        section,
        {
            few: lambda: _run(rig, short, stuck=True),
            many: lambda: _run(rig, long, stuck=True),
            free: lambda: _run(rig, long, stuck=False),
        },
    )

    target, ratio = section.target, section.ratio
    target("Rate, long run against none stuck", ratio("rate", many, free), least=0.9)
    target("Memory, long run against short", ratio("memory", many, few), most=1.25)
    target("Time to build a commit, long against short", ratio("snapshot", many, few), most=1.25)
    target("Commit's round trip, long against short", ratio("round_trip", many, few), most=1.25)
    target(
        "Metadata", section.median(many, "metadata"), most=BROKER_METADATA_LIMIT, unit="characters"
    )
    if many in section.rows:
        last = section.rows[many][-1]
        runs, seconds = _restart(rig, long, last["group"])
        target(
            "After kill -9: stuck key's records run",
            runs["stuck"],
            least=long.records // 100,
            unit="",
        )
        label = "After kill -9: others run again, against those done since the last commit"
        target(label, runs["healthy"], most=last["uncommitted"], unit="")
        target("After kill -9: restart until all is committed", seconds, unit="s")
    return [section]


def _leave_behind(rig, load, launch):
    """The last commit of a worker that has run all but the stuck key, and then been killed."""
    group, topic = unique("bench"), rig.topic(load)
    job = {"kind": "ext", "topic": topic, "group": group, "stuck": True, "cap": LONG_ENOUGH}
    with rig.start("restart", launch, records=load.records // 100 * 99, **job) as worker:
        worker.wait_report("run", LONG_ENOUGH)
        time.sleep(_COMMIT_SECONDS)
    return rig.kafka.commits(group, topic)[0]


def _resume(rig, load, launch, commit):
    """From the start of a process until the key, now mended, has run its last record."""
    group, topic, held = unique("bench"), rig.topic(load), range(0, load.records, 100)
    rig.kafka.set_offsets(group, topic, {0: tuple(commit)})
    job = {"kind": "ext", "topic": topic, "group": group, "stuck": False, "cap": LONG_ENOUGH}
    began = time.monotonic()
    with rig.start("restart", launch, records=len(held), **job) as worker:
        report = worker.wait_report("run", LONG_ENOUGH)
    ended = report["began"] + report["seconds"]
    return {**sample(report, len(held), sum(held)), "seconds": ended - began}


def restart(rig):
    load = OneInHundred(rig.size(5_000_000), partitions=1)
    title = f"A restart behind a stuck key, with {load.records:,} records of lag"
    section = Section(title, ("seconds", "memory"))
    commits = {}

    def run(name, launch):
        if name not in commits:
            commits[name] = _leave_behind(rig, load, launch)
        return _resume(rig, load, launch, commits[name])

    rig.compare(
        section,
        {"faust_ext": lambda: run("faust_ext", None), RELEASE: lambda: run(RELEASE, released())},
    )
    for figure, label, most in (("seconds", "Time", 1 / 3), ("memory", "Memory", 1)):
        ratio = section.ratio(figure, "faust_ext", RELEASE)
        section.target(f"{label} against {RELEASE}", ratio, most=most)
    return [section]
