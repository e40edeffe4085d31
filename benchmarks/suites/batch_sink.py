"""Ten keys into a destination that takes 20 ms a call."""

from functools import partial

from benchmarks.loads import Uniform
from benchmarks.results import Section

KEYS, BATCH, SECONDS = 10, 500, 0.02
SINKS = {"BatchSink, async": "async", "BatchSink, blocking": "blocking"}
FUNCTION = "function sink that waits"


def batch_sink(rig):
    section = Section(f"{KEYS} keys, a 20 ms write, batches of {BATCH}", ("rate", "cpu", "memory"))

    def run(sink, records):
        load = Uniform(rig.size(records), keys=KEYS)
        return rig.run(
            "batch_sink", load, kind="ext", sink=sink, batch=BATCH, sleep=SECONDS, cap=30
        )

    runs = {name: partial(run, sink, 100_000) for name, sink in SINKS.items()}
    rig.compare(section, {**runs, FUNCTION: partial(run, "function", 1500)})
    for name in SINKS:
        rate = section.median(name, "rate")
        share = rate and rate / (BATCH / SECONDS)
        section.target(f"{name}, against what its batch size allows", share, least=0.8)
    section.target(f"Rate against a {FUNCTION}", section.ratio("rate", next(iter(SINKS)), FUNCTION))
    return [section]
