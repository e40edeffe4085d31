"""The causal scheduler alone, on its worst-case grid, beside retrying until ready.

The grid is h chains of w records. Each chain's first record depends on the first of the chain
before, and the chains arrive in reverse, so nothing can run until nearly all have arrived.
The clock is fake: a step runs every ready record at once. Scheduler time is CPU time from a
decoded value to a finished position, with the garbage collector on, and no Kafka or disk.
"""

import gc
import statistics
import tempfile
import time
from collections import deque
from pathlib import Path
from types import SimpleNamespace

from faust_ext import Causal
from faust_ext.core.record import Record
from faust_ext.core.scheduling.causal import CausalIndex
from faust_ext.core.scheduling.chains import ChainState
from faust_ext.core.scheduling.graph import Graph
from faust_ext.engine.key_extractor import KeyExtractor
from faust_ext.engine.spill_file import SpillFile
from faust_ext.options import AgentOptions

WIDTH = 100
MOST_GROWTH = 1.5
_FETCH = 2000


def grid(width, height):
    """Records in arrival order. A value is a position and the positions that it comes after."""
    values = (
        ((chain, number), [(chain - 1, 0)] if chain and not number else None)
        for chain in reversed(range(height))
        for number in range(width)
    )
    return [Record(n, 0, 0, b"%d" % value[0][0], value, ()) for n, value in enumerate(values)]


def run_indexed(records):
    """Schedule the records as faust_ext does. Returns the steps taken and the records run."""
    steps = ran = 0
    causal = Causal(position=lambda value: value[0], after=lambda value: value[1])
    key_extractor = KeyExtractor(AgentOptions(causal=causal))
    origin = SimpleNamespace(topic="grid", partition=0, closed=False)
    never_used = SpillFile(Path(tempfile.gettempdir()), 0, time.monotonic)
    graph = Graph(never_used, CausalIndex(lambda: steps))
    for start in range(0, len(records), _FETCH):
        fetched = records[start : start + _FETCH]
        graph.add(0, key_extractor.jobs(origin, fetched, lambda record: record.value, sized=False))
    states, unstarted = {}, ChainState()
    while graph.ready:
        steps += 1
        for _ in range(len(graph.ready)):
            job = graph.ready.popleft()
            chain, number = job.position
            state = states.get(chain, unstarted)
            state.check_rises(number, "grid", 0, job.record.offset)
            state.check_unbroken(number)
            graph.finish(job)
            states[chain] = state.merged(ChainState(number, "grid", 0, job.record.offset))
            graph.reach(chain, number)
            ran += 1
    return steps, ran


def run_retrying(records):
    """The usual way: a record whose parents have not run goes to the back of the queue."""
    steps = ran = 0
    queue, reached = deque(record.value for record in records), {}
    while queue:
        steps += 1
        finished = {}
        for _ in range(len(queue)):
            (chain, number), after = value = queue.popleft()
            if reached.get(chain, -1) >= number - 1 and (
                not after or all(reached.get(parent, -1) >= n for parent, n in after)
            ):
                finished[chain] = number
                ran += 1
            else:
                queue.append(value)
        reached.update(finished)
    return steps, ran


def _sample(run, count):
    height = count // WIDTH
    records = grid(WIDTH, height)
    gc.collect()
    began = time.process_time()
    steps, ran = run(records)
    seconds = time.process_time() - began
    if ran != count:
        raise RuntimeError(f"{run.__name__} ran {ran} of {count} records")
    return {
        "records": count,
        "w": WIDTH,
        "h": height,
        "steps": steps,
        "us_per_record": seconds / count * 1e6,
    }


def _series(run, counts, rounds):
    """Sizes take turns, so that a busy spell does not fall on one of them."""
    samples = [[_sample(run, count) for count in counts] for _ in range(rounds)]
    return [
        {**same[0], "us_per_record": statistics.median(each["us_per_record"] for each in same)}
        for same in zip(*samples, strict=True)
    ]


def measure(quick: bool) -> dict:
    """``growth`` is the time for each record at the largest size over that at a tenth of it."""
    counts = [1_000, 3_000, 10_000, 30_000] + ([] if quick else [100_000, 300_000, 1_000_000])
    indexed = _series(run_indexed, counts, rounds=1 if quick else 3)
    retrying = _series(run_retrying, counts[: 3 if quick else 5], rounds=1)
    tenth, largest = indexed[-3], indexed[-1]
    return {
        "indexed": indexed,
        "retry_until_ready": retrying,
        "steps_over_bound": max(row["steps"] / (row["w"] + row["h"]) for row in indexed),
        "growth": largest["us_per_record"] / tenth["us_per_record"],
        "most_growth": MOST_GROWTH,
    }
