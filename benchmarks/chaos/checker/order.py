"""Lane order and causal order, among the runs that rightful owners began."""

from itertools import groupby
from math import inf


def check_lane_order(evidence, report):
    for agent, place in evidence.logs:
        for lane in evidence.lanes(agent, place):
            if fault := _first_fault([task for task in lane if not task.poison], evidence):
                report.broken("lane order", fault)


def _first_fault(lane, evidence):
    """A lane may go back at a rebalance. It may never skip, overlap, or stop short after that."""
    runs = [(r, n) for n, task in enumerate(lane) for r in task.runs if r.began_rightfully]
    runs.sort(key=lambda pair: (pair[0].start, pair[0].pid))
    previous, due, furthest = None, 0, 0
    for _, batch in groupby(runs, key=lambda pair: (pair[0].start, pair[0].pid)):
        (run, index), *rest = batch
        problem = None
        if previous and previous.pid == run.pid and run.start < previous.end:
            problem = "while its lane was busy"
        elif index > due:
            problem = f"ahead of offset {lane[due].offset}"
        elif rest and rest[-1][1] != index + len(rest):
            problem = "in a batch that left out a record of its lane"
        elif index < due and previous.term is run.term:
            problem = "again, with no rebalance in between"
        if problem:
            return f"{lane[index]} began at {evidence.when(run.start)} {problem}"
        previous, due = run, index + run.counts * (1 + len(rest))
        furthest = max(furthest, due)
    if due < furthest:
        return f"{lane[due]} did not run again after an earlier record of its lane had"
    return None


def check_causal_order(evidence, report):
    """Order within a chain is lane order, since each chain here is one key."""
    tasks = evidence.by_id["causal"]
    checked = 0
    for task in tasks.values():
        starts = [run.start for run in task.runs if run.began_rightfully]
        if task.needs is None or not starts:
            continue
        checked += 1
        needed = tasks[task.needs]
        # Whoever ran it, its effect exists.
        if min((run.end for run in needed.runs if run.done), default=inf) > starts[0]:
            missing = "had finished"
        elif needed.missing_until > starts[0]:
            missing = "was in Firehose"
        else:
            continue
        when = evidence.when(starts[0])
        report.broken("causal order", f"{task} began at {when}, before {needed} {missing}")
    report.figures["dependencies across partitions"] = checked
