"""Records a second, one worker against its baselines."""

from collections import Counter
from functools import partial

from benchmarks import contestants
from benchmarks.contestants import (
    PARALLEL_CONSUMER,
    SLEEP_1000,
    SLEEP_10000,
    ours,
    parallel_consumer,
    released,
    steady,
    stock,
)
from benchmarks.environments import RELEASE, package_path
from benchmarks.loads import Uniform, Zipf
from benchmarks.results import Section
from benchmarks.suites.search import best

#: Two medians of the same code differ by about this much.
_NO_SLOWER = 0.95
STEADY = ("rate", "cpu", "memory")


def _against(section, baseline, least=None):
    ratio = section.ratio("rate", "faust_ext", baseline)
    section.target(f"Rate against {baseline}", ratio, least=least)


def _beside_the_jvm(rig, title, search, least, others, **job):
    section = Section(title, STEADY)
    rig.compare(
        section,
        {
            "faust_ext": lambda: ours(rig, **job),
            PARALLEL_CONSUMER: lambda: parallel_consumer(
                rig, settings=best(rig, f"{PARALLEL_CONSUMER}, {search}"), **job
            ),
            RELEASE: lambda: ours(rig, launch=released(), **job),
            **others,
        },
    )
    _against(section, PARALLEL_CONSUMER, least)
    _against(section, RELEASE, _NO_SLOWER)
    memory = section.ratio("memory", "faust_ext", RELEASE)
    section.target(f"Memory against {RELEASE}", memory, most=1)
    return section


def _bare_tasks(rig, concurrency):
    job = {"records": rig.size(3_000_000), "sleep": 0.01, "concurrency": concurrency}
    return rig.run("bare_tasks", warm_up=1, cap=0.5 if rig.quick else 4, **job)


def empty(rig):
    others = {
        "stock": lambda: stock(rig, settings=best(rig, "stock, empty body")),
        "aiokafka": lambda: steady(rig, "bare_aiokafka"),
        "confluent-kafka": lambda: steady(rig, "bare_confluent"),
    }
    section = _beside_the_jvm(rig, "Empty body", "empty body", 2.5, others)
    _against(section, "stock", 7)
    _against(section, "confluent-kafka")
    return [section]


def sleep_1000(rig):
    others = {
        "stock": lambda: stock(rig, settings=best(rig, "stock, 10 ms body"), **SLEEP_1000),
        "asyncio": lambda: _bare_tasks(rig, 1000),
    }
    title = "10 ms wait, 1,000 at once"
    section = _beside_the_jvm(rig, title, "1,000 at once", 1.2, others, **SLEEP_1000)
    _against(section, "stock", 4)
    _against(section, "asyncio")
    return [section]


def sleep_10000(rig):
    others = {"asyncio": lambda: _bare_tasks(rig, 10_000)}
    title = "10 ms wait, 10,000 at once, 50,000 keys"
    section = _beside_the_jvm(rig, title, "10,000 at once", 1.0, others, **SLEEP_10000)
    _against(section, "asyncio")
    return [section]


def sleep_100(rig):
    section = Section("10 ms wait, 100 at once", STEADY)
    rig.compare(
        section,
        {
            "faust_ext": lambda: ours(rig, sleep=0.01, options={"concurrency": 100}),
            "asyncio": lambda: _bare_tasks(rig, 100),
        },
    )
    _against(section, "asyncio", 0.9)
    return [section]


def zipf(rig):
    section = Section("Zipf keys, 1 ms body")
    load = Zipf(rig.size(20_000))
    hottest = max(Counter(load.key_numbers()).values())

    def hottest_key_alone():
        seconds = rig.run("bare_tasks", records=hottest, sleep=0.001, concurrency=1)["seconds"]
        return {"rate": load.records / seconds}

    rig.compare(
        section,
        {
            "faust_ext": lambda: rig.run("sleeper", load, kind="ext", sleep=0.001, cap=60),
            "the hottest key's limit": hottest_key_alone,
        },
    )
    _against(section, "the hottest key's limit", 0.9)
    section.notes.append(f"The hottest key has {hottest / load.records:.1%} of the records.")
    return [section]


def plain(rig):
    section = Section("A plain `@app.agent`, empty body", STEADY)

    def run(kind):
        return stock(rig, kind=kind, settings=best(rig, "stock, empty body"))

    rig.compare(section, {"installed": partial(run, "plain"), "stock": partial(run, "stock")})
    section.target("Rate against stock", section.ratio("rate", "installed", "stock"), least=1)
    return [section]


def sensor(rig):
    section = Section("The crash sensor's cost, empty body", ("rate", "cpu", "threads"))
    rig.compare(
        section,
        {
            "sensor on": lambda: ours(rig),
            "sensor off": lambda: ours(rig, module="no_sensor"),
        },
    )
    section.target(
        "Rate, on against off", section.ratio("rate", "sensor on", "sensor off"), least=0.98
    )
    section.target("CPU, on against off", section.ratio("cpu", "sensor on", "sensor off"))
    return [section]


def word_count(rig):
    section = Section("Word count; a record is one word")
    run = partial(contestants.word_count, rig)
    rig.compare(
        section,
        {
            "faust_ext": lambda: run(kind="ext"),
            RELEASE: lambda: run(kind="ext", launch=released()),
            "stock": lambda: run(kind="stock", settings=best(rig, "stock, word count")),
        },
    )
    _against(section, RELEASE, _NO_SLOWER)
    _against(section, "stock", 2)
    return [section]


def scale(rig):
    section = Section("Ten times the records, keys or partitions; empty body")
    records, longest = rig.size(120_000), "records, a hundred times"
    loads = {
        "base": Uniform(records),
        "records": Uniform(records * 10),
        "keys": Uniform(records, keys=50_000),
        "partitions": Uniform(records, partitions=40),
    }
    run = partial(rig.run, "sleeper", kind="ext", cap=300)
    rig.compare(section, {name: partial(run, load) for name, load in loads.items()})
    rig.compare(section, {longest: partial(run, Uniform(records * 100))}, rounds=1)
    for name in ("records", "keys", "partitions"):
        section.target(f"CPU at ten times the {name}", section.ratio("cpu", name, "base"), most=1.2)
    section.target(
        "Memory at ten times the records", section.ratio("memory", "records", "base"), most=1.1
    )
    section.target("Memory at ten times more again", section.ratio("memory", longest, "records"))
    return [section]


def variant(package, rig):
    """The empty body with orjson or uvloop on both sides."""
    section = Section(f"Empty body with {package}", STEADY)
    launch = {"path": [package_path(package)], "loop": "uvloop" if package == "uvloop" else "aio"}

    def checked(sample):
        if package not in (sample["loop"], sample["json"]):
            raise RuntimeError(f"The worker did not use {package}.")
        return sample

    rig.compare(
        section,
        {
            "faust_ext": lambda: checked(ours(rig, launch=launch)),
            "stock": lambda: checked(
                stock(rig, launch=launch, settings=best(rig, "stock, empty body"))
            ),
            "faust_ext without it": lambda: ours(rig),
        },
    )
    _against(section, "stock")
    _against(section, "faust_ext without it")
    return [section]
