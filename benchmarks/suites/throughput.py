"""Records a second, one worker against its baselines."""

from collections import Counter
from functools import partial

from benchmarks import contestants
from benchmarks.contestants import SLEEP_1000, ours, pyrallel, released, stock
from benchmarks.environments import RELEASE, package_path
from benchmarks.loads import Uniform, Zipf
from benchmarks.results import Section
from benchmarks.suites.search import best

#: Two medians of the same code differ by about this much.
_NO_SLOWER = 0.95


def _against(section, baseline, least=None):
    ratio = section.ratio("rate", "faust_ext", baseline)
    section.target(f"Rate against {baseline}", ratio, least=least)


def empty(rig):
    section = Section("Empty body")
    rig.compare(
        section,
        {
            "faust_ext": lambda: ours(rig),
            RELEASE: lambda: ours(rig, launch=released()),
            "faust_ext, no freeze": lambda: ours(rig, settings={"ext_gc_freeze": False}),
            "stock": lambda: stock(rig, settings=best(rig, "stock, empty body")),
            "pyrallel": lambda: pyrallel(rig, settings=best(rig, "pyrallel, empty body")),
            "aiokafka": lambda: rig.run("bare_aiokafka", Uniform(rig.size(250_000))),
        },
    )
    _against(section, RELEASE, _NO_SLOWER)
    _against(section, "stock", 7)
    _against(section, "pyrallel", 3)
    _against(section, "aiokafka")
    return [section]


def sleep_1000(rig):
    section = Section("10 ms body, concurrency 1,000")
    rig.compare(
        section,
        {
            "faust_ext": lambda: ours(rig, 120_000, **SLEEP_1000),
            "stock": lambda: stock(rig, settings=best(rig, "stock, 10 ms body"), **SLEEP_1000),
            "pyrallel": lambda: pyrallel(
                rig, settings=best(rig, "pyrallel, 10 ms body"), sleep=0.01
            ),
        },
    )
    _against(section, "stock", 4)
    _against(section, "pyrallel", 2.5)
    return [section]


def sleep_100(rig):
    section = Section("10 ms body, concurrency 100")
    records = 25_000
    rig.compare(
        section,
        {
            "faust_ext": lambda: ours(rig, records, sleep=0.01, options={"concurrency": 100}),
            "asyncio": lambda: rig.run(
                "bare_tasks", records=rig.size(records), sleep=0.01, concurrency=100
            ),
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
    section = Section("A plain `@app.agent`, empty body")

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
    section = Section(f"Empty body with {package}")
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
