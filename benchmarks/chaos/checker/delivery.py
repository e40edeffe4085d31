"""Nothing is lost, and no commit ever passes an unfinished record."""

from itertools import pairwise
from math import inf

from benchmarks.chaos.checker.model import SINKS


def check_nothing_lost(evidence, report):
    ends = evidence.ends | {place: log[-1].offset + 1 for (_, place), log in evidence.logs.items()}
    for place, end in ends.items():
        if (committed := evidence.committed(place)) < end:
            report.broken("unfinished", f"{place} stopped at offset {committed} of {end}")
    for fault in evidence.observed["undealt"]:
        when = evidence.when(fault["time"])
        report.broken("unfinished", f"commits stood still at {when}, before a {fault['kind']}")
    with_receipt = {run.task for run in evidence.receipts}
    for agent, tasks in evidence.by_id.items():
        for number, task in tasks.items():
            if task.offset >= evidence.committed(task.place):
                continue
            if task.poison:
                lack = None if evidence.dead_letters[number] else "it has no dead letter"
            elif task.done_at == inf:
                lack = "no rightful owner finished it"
            elif task.missing_until == inf:
                lack = f"{SINKS[agent]} does not have it"
            else:
                lack = (
                    "it has no receipt" if agent == "keyed" and task not in with_receipt else None
                )
            if lack:
                report.broken("lost", f"{task} is committed, and {lack}")
    for number in evidence.dead_letters:
        if not (task := evidence.by_id["batch"][number]).poison:
            report.broken("needless dead letter", f"{task} was given up, and is a good record")


def check_commits(evidence, report):
    """The clock and Firehose's file were read after each commit, so neither can be too early."""
    for (agent, place), log in evidence.logs.items():
        index = 0
        for time, offset in evidence.commits[place]:
            while index < len(log) and (task := log[index]).offset < offset:
                index += 1
                if task.poison:
                    continue
                if task.done_at > time:
                    missing = "its handler had finished"
                elif task.missing_until >= time:
                    missing = f"{SINKS[agent]} had its output"
                else:
                    continue
                when = evidence.when(time)
                report.broken("early commit", f"{task} was committed at {when}, before {missing}")
    for place, commits in evidence.commits.items():
        for (_, earlier), (time, later) in pairwise(commits):
            if later < earlier:
                step = f"from {earlier} to {later}"
                report.broken("backward commit", f"{place} {step} at {evidence.when(time)}")
