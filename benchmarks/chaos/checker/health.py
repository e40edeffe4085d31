"""While records wait and nothing moves, health must not say "ok", and a fault must be the cause."""

from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate, chain, pairwise
from math import inf
from operator import attrgetter

from benchmarks.chaos.checker.evidence import FIREHOSE_FAULTS, KAFKA_FAULTS
from benchmarks.chaos.facts import SLOW_SECONDS

#: What a worker is allowed before it must say so, with room for a busy machine.
_UNREPORTED_SECONDS = SLOW_SECONDS + 5
_IDLE_SECONDS = 40.0
_HINDRANCES = ("freeze", "outage", *KAFKA_FAULTS, *FIREHOSE_FAULTS)


def check_health(evidence, report):
    """Of each partition, for as long as one worker holds it."""
    reported = 0
    for place in evidence.ends:
        for worker, task, start, end in _standstills(evidence, place, _UNREPORTED_SECONDS):
            if worker.released:
                continue
            # A frozen process sees no time pass.
            frozen = evidence.faults_within(start, end, ("freeze",), worker.pid)
            due = max([start, *(fault["time"] for fault in frozen)]) + _UNREPORTED_SECONDS
            said = [(time, status) for time, status in worker.health if due <= time < end - 1]
            reported += bool(said)
            ok = [time for time, status in said if status == "ok"]
            if ok := [time for time in ok if not _is_queued(evidence, worker, task, time)]:
                span = f"from {evidence.when(start)} to {evidence.when(end)}"
                what = f'{worker} said "ok" at {evidence.when(ok[0])}'
                report.broken("false health", f"{what}; nothing moved on {place} {span}")
    report.figures["standstills that health had to report"] = reported


def _is_queued(evidence, worker, task, time):
    """Just after a rebalance, an agent may be busy with the backlog of another partition."""
    terms = (term for term in evidence.terms[task.place] if term.pid == worker.pid)
    assigned = max(term.began for term in terms if term.began <= time)
    if time - assigned >= _UNREPORTED_SECONDS:
        return False
    runs = [run for run in worker.runs if assigned <= run.start <= time]
    busy = any(run.done and run.task.agent == task.agent for run in runs)
    return busy and all(run.task is not task for run in runs)


def check_idleness(evidence, report):
    """Of a whole worker: it may run nothing only while a fault stands in its way."""
    waits = defaultdict(list)
    for place in evidence.ends:
        for worker, task, start, end in _standstills(evidence, place, _IDLE_SECONDS):
            # A record that waits for its parent gives its worker nothing to run.
            ready = -inf if task.needs is None else evidence.by_id[task.agent][task.needs].done_at
            waits[worker.pid].append((max(start, ready), end))
    for pid, spans in waits.items():
        worker = evidence.workers[pid]
        for start, end in _gaps(spans, [run.start for run in worker.runs], _IDLE_SECONDS):
            faults = evidence.faults_within(start, end, _HINDRANCES, pid)
            hindered = sum(min(end, each["time"]) - max(start, each["began"]) for each in faults)
            if end - start - hindered > _IDLE_SECONDS:
                span = f"from {evidence.when(start)} to {evidence.when(end)}"
                report.broken("zombie", f"{worker} ran nothing {span}")
                break


def _standstills(evidence, place, seconds):
    """(worker, task, start, end), where it waited, and no record or table made progress."""
    logs = [log for (_, each), log in evidence.logs.items() if each == place]
    log = sorted(chain(*logs), key=attrgetter("offset"))
    finishes = sorted(run.end for task in log for run in task.runs if run.done)
    # Records are fed in log order, so the first that is not done has waited longest.
    all_done_by = list(accumulate((0 if t.poison else t.done_at for t in log), max))
    for pid, began, ended in _holdings(evidence, place):
        # A worker that was told to stop has a time limit of its own.
        stops = evidence.faults_within(-inf, inf, ("term",), pid)
        held = [(began, min([ended, *(stop["began"] for stop in stops)]))]
        unfinished = _gaps(held, finishes, seconds)
        for start, end in _gaps(unfinished, evidence.workers[pid].recovered, seconds):
            if (first := bisect_left(all_done_by, end)) < len(log):
                start = max(start, log[first].fed)
                if end - start > seconds:
                    yield evidence.workers[pid], log[first], start, end


def _holdings(evidence, place):
    """A worker's terms that follow each other are one, so that no rebalance resets a clock."""
    pid, began, ended = None, inf, inf
    for term in sorted(evidence.terms[place], key=attrgetter("began")):
        if (term.pid, term.began) != (pid, ended):
            if pid is not None:
                yield pid, began, ended
            pid, began = term.pid, term.began
        ended = min(term.ended, term.superseded, evidence.ended)
    if pid is not None:
        yield pid, began, ended


def _gaps(spans, times, seconds):
    """The parts of the spans that are longer than this and have none of the sorted times."""
    for began, ended in spans:
        inside = times[bisect_left(times, began) : bisect_left(times, ended)]
        yield from ((a, b) for a, b in pairwise([began, *inside, ended]) if b - a > seconds)
