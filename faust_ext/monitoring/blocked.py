"""Counts the records that wait behind stuck keys. They are lag that no more workers would run.

A stage with no stuck key costs nothing here. Otherwise the records in memory are looked through,
up to a limit, and those on disk are counted by the lane. For sinks, see ``sink_waits.py``.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from itertools import islice

from faust_ext.core.scheduling.graph import Graph, GraphJob
from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.spilled_lane import SpilledLane
from faust_ext.engine.partition_reader import PartitionReader
from faust_ext.engine.stage import Stage
from faust_ext.monitoring.dependents import dependents, long_waiters

#: For each stage. Past it the count falls short, until the stage has nothing else to run.
_MOST_JOBS = 50_000


def blocked_records(stage: Stage) -> dict[PartitionReader, int]:
    """For each reader that has a stuck key: the stuck records, and those behind them."""
    if stage.flow.stopped:
        return {reader: _not_run(reader) for reader in stage.readers.values()}
    heads = set(islice(_stuck_jobs(stage), _MOST_JOBS))
    if not (heads or stage.shelf or any(long_waiters(stage))):
        return {}
    busy = {job.origin for actor in stage.running() for job in actor.jobs if job not in heads}
    if not isinstance(stage.lanes, Graph):
        return _by_lane(stage, heads, busy)
    readers = stage.readers.values()
    if not busy and not stage.lanes.ready:
        return {reader: count for reader in readers if (count := _not_run(reader))}
    found = dependents(stage, heads, _MOST_JOBS)
    counts = Counter[object](job.origin for job in found)
    if len(found) >= _MOST_JOBS:  # a lane on disk has a count, however long it is
        counts |= Counter[object](_by_lane(stage, heads, set(readers)))
    return {reader: min(counts[reader], _not_run(reader)) for reader in readers if counts[reader]}


def _by_lane(stage: Stage, heads: Set[Job], busy: Set[object]) -> dict[PartitionReader, int]:
    """``busy`` are the readers with a running record that is not stuck."""
    shelved = stage.shelf.kinds_by_reader()
    lanes: defaultdict[int, set[Hashable]] = defaultdict(set)
    for job in heads:
        lanes[job.origin.partition].update(_lanes_of(job))
    readers = [r for r in stage.readers.values() if r.partition in lanes or r in shelved]
    origins = {job.origin for job in heads}
    counts = {}
    for reader in readers:
        has_stuck = reader in origins or reader in shelved
        if has_stuck and reader not in busy and not stage.lanes.ready:
            # Nothing of it runs or could, so this includes what waits only by way of other keys.
            counts[reader] = _not_run(reader)
            continue
        count = _in_lanes(reader, heads, lanes[reader.partition], _MOST_JOBS // len(readers))
        if has_stuck and (reader in shelved or isinstance(stage.lanes, Graph)):
            count += _in_no_listed_lane(reader)
        counts[reader] = min(count, _not_run(reader))
    return counts


def _stuck_jobs(stage: Stage) -> Iterator[Job]:
    """A throttled key is not among them: it moves, only more slowly than its records come."""
    yield from stage.paused
    yield from stage.failures.failing
    yield from stage.quarantine.held()
    yield from (job for job, setback in stage.setbacks.jobs.items() if setback.kind != "throttled")


def _lanes_of(job: Job) -> Sequence[Hashable]:
    if isinstance(job, GraphJob):
        return job.lane
    return () if job.lane is None else (job.lane,)


def _not_run(reader: PartitionReader) -> int:
    return max(0, reader.tracker.unfinished - (reader.ran - reader.finished))


def _in_lanes(reader: PartitionReader, heads: Set[Job], lanes: Set[Hashable], most: int) -> int:
    tracker = reader.tracker
    jobs = islice(tracker.pending.values(), most)
    if (tombstones := reader.tombstones) is not None and tombstones.waiting:
        in_memory, lanes = _across_tombstones(jobs, set(tombstones.detained()), heads, lanes)
    else:
        in_memory = sum(job in heads or not lanes.isdisjoint(_lanes_of(job)) for job in jobs)
    on_disk = sum(
        summary.count
        for lane, summary in islice(tracker.spilled.items(), most)
        if (lane.lane if isinstance(lane, SpilledLane) else lane) in lanes
    )
    return in_memory + on_disk


def _across_tombstones(
    jobs: Iterable[Job], detained: Set[Job], heads: Set[Job], stuck_lanes: Set[Hashable]
) -> tuple[int, set[Hashable]]:
    """How many jobs wait, and in which lanes. A lane whose head is detained for one waits too."""
    count, lanes, kafka_keys = 0, set(stuck_lanes), set()
    # Every wait is for an earlier offset, so one pass finds them all.
    for job in sorted(jobs, key=lambda job: job.record.offset):
        if job in detained and job.key in kafka_keys:
            lanes.update(_lanes_of(job))
        elif job not in heads and lanes.isdisjoint(_lanes_of(job)):
            continue
        kafka_keys.add(job.key)
        count += 1
    return count, lanes


def _in_no_listed_lane(reader: PartitionReader) -> int:
    """Records that went to disk together with their lane's stuck first record."""
    tracker = reader.tracker
    if len(tracker.spilled) > _MOST_JOBS:
        return 0
    listed = sum(summary.count for summary in tracker.spilled.values())
    return tracker.unfinished - len(tracker.pending) - listed
