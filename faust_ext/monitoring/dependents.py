"""Under ``keys=`` or ``causal=``, finds the jobs that wait for stuck ones, by whatever way.

A job may wait for the one before it in any of its lanes, for a causal position, or for an earlier
record of its Kafka key on the other side of a tombstone.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

from faust_ext.core.scheduling.graph import GraphJob
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.stage import Stage

#: A shorter wait for a position is routine: it takes a moment to hear of it from another worker.
_LONG_WAIT_SECONDS = 1.0

#: By what they wait for, the jobs and how far that must get, in rising order.
_Waiters = dict[Hashable, list[tuple[int, Job]]]


def long_waiters(stage: Stage) -> Iterator[GraphJob]:
    """The jobs that have waited long for a causal position."""
    before = time.monotonic() - _LONG_WAIT_SECONDS
    for job, since in stage.causality.index.waiting.items() if stage.causality else ():
        if since > before:
            return
        yield job


def dependents(stage: Stage, stuck: Iterable[Job], most: int) -> set[Job]:
    """The stuck jobs and all that wait for them. It stops once it has ``most``.

    A long wait for a chain that has no record here counts as stuck. If its record could run on
    another worker, that worker reports it so.
    """
    by_chain, by_key = _by_chain(stage, most), _by_kafka_key(stage, most)
    firsts = _first_of_each_chain(stage, most) if by_chain else {}
    waiters = islice(long_waiters(stage), most)
    found = {*stuck, *(job for job in waiters if job.after and job.after[-1][0] not in firsts)}
    unvisited = list(found)
    while unvisited and len(found) < most:
        job = unvisited.pop()
        assert isinstance(job, GraphJob)
        behind: list[Job] = [*(job.followers or ())]
        if by_chain and job.position:
            chain, number = job.position
            # A chain may leave numbers out, so its first job also stands for the lower ones.
            behind += _take(by_chain, chain, None if firsts.get(chain) is job else number)
        if by_key:
            behind += _take(by_key, _kafka_key(job), job.record.offset)
        for each in behind:
            if each not in found:
                found.add(each)
                unvisited.append(each)
    return found


def _take(waiters: _Waiters, awaited: Hashable, least: int | None) -> Iterator[Job]:
    queue = waiters.get(awaited)
    while queue and (least is None or queue[-1][0] >= least):
        yield queue.pop()[1]


def _filed(waits: Iterable[tuple[Hashable, int, Job]]) -> _Waiters:
    waiters: _Waiters = defaultdict(list)
    for awaited, number, job in sorted(waits, key=lambda wait: wait[1]):
        waiters[awaited].append((number, job))
    return waiters


def _by_chain(stage: Stage, most: int) -> _Waiters:
    if stage.causality is None:
        return {}
    index = stage.causality.index
    return _filed(
        (chain, number, job)
        for job in islice(index.waiting, most)
        for chain, number in job.after or ()
        if chain not in index.reached or index.reached[chain] < number
    )


def _kafka_key(job: Job) -> Hashable:
    return job.origin.tp, job.key


def _by_kafka_key(stage: Stage, most: int) -> _Waiters:
    gates = (reader.tombstones for reader in stage.readers.values() if reader.tombstones)
    detained = islice((job for gate in gates for job in gate.detained()), most)
    return _filed((_kafka_key(job), job.record.offset, job) for job in detained)


def _first_of_each_chain(stage: Stage, most: int) -> dict[Hashable, Job]:
    firsts: dict[Hashable, Job] = {}
    for reader in stage.readers.values():
        for job in islice(reader.tracker.pending.values(), most // len(stage.readers)):
            if isinstance(job, GraphJob) and job.position and not job.blockers:
                firsts.setdefault(job.position[0], job)
    return firsts
