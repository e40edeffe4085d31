"""Finds each baseline's best settings: try one change at a time, and keep it if it is faster."""

from functools import partial

from benchmarks import contestants
from benchmarks.contestants import SLEEP_1000, SLEEP_10000
from benchmarks.results import Section
from benchmarks.rig import Unavailable

SUITE = "search"

_STOCK = [
    {},
    {"cython_optimizations": True},
    {"broker_commit_every": 1_000_000, "broker_check_crcs": False},
    {"broker_max_poll_records": 1000},
    {"stream_buffer_maxsize": 32_768},
]
_STOCK_PRODUCING = [*_STOCK[:2], {"producer_linger": 0.005}]
# With its defaults, Parallel Consumer stalls whenever its offset map outgrows a commit.
_ROOMY = {"messageBufferSize": 20_000, "commitInterval": 60}
_PARALLEL = [
    {"jvm": "-XX:+UseParallelGC"},
    {"scheduler": "immediate"},
    {"messageBufferSize": 40_000},
    {"max.poll.records": 5000},
]
_PARALLEL_BATCHES = [_ROOMY | {"batchSize": 1000}, *_PARALLEL, {"batchSize": 100}]
_parallel = partial(contestants.parallel_consumer, cap=3.0)
_stock = partial(contestants.stock, cap=1.0)
SEARCHES = {
    "stock, empty body": (_stock, _STOCK),
    "stock, 10 ms body": (partial(_stock, **SLEEP_1000), _STOCK),
    "stock, word count": (partial(contestants.word_count, kind="stock"), _STOCK_PRODUCING),
    "Parallel Consumer, empty body": (_parallel, _PARALLEL_BATCHES),
    "Parallel Consumer, 1,000 at once": (partial(_parallel, **SLEEP_1000), [_ROOMY, *_PARALLEL]),
    "Parallel Consumer, 10,000 at once": (partial(_parallel, **SLEEP_10000), [_ROOMY, *_PARALLEL]),
}


def _search(rig, title):
    run, changes = SEARCHES[title]
    section = Section(title, columns=("rate", "cpu", "kept"))
    kept, best_rate = {}, 0
    for change in changes:
        sample = run(rig, settings=kept | change)
        if faster := sample["rate"] > best_rate:
            kept, best_rate = kept | change, sample["rate"]
        label = ", ".join(f"`{name}={value}`" for name, value in change.items())
        section.add(label or "defaults", {**sample, "kept": "yes" if faster else "no"})
    section.data["best"] = kept
    return section


def search(rig):
    sections = []
    for title in SEARCHES:
        try:
            sections.append(_search(rig, title))
        except Unavailable as reason:
            sections.append(Section(title, notes=[f"Skipped: {reason}"]))
    return sections


def best(rig, title):
    """The settings that the stored search found. Without one, search now."""
    sections = {section.title: section for section in rig.results.sections(SUITE)}
    if title not in sections or not sections[title].data:
        if rig.quick:
            return {}
        sections[title] = _search(rig, title)
        rig.results.store(SUITE, sections.values())
    return sections[title].data["best"]
