"""Gives every duplicate the fault that caused it. One that has none fails the run.

Faults come every few seconds, so being near one explains nothing. The fault must have come
between the first run and the commit that should have covered it.
"""

from bisect import bisect_right
from itertools import accumulate, pairwise
from math import inf
from operator import attrgetter

from benchmarks.chaos.checker.evidence import FIREHOSE_FAULTS, KAFKA_FAULTS
from benchmarks.chaos.checker.model import SINKS
from benchmarks.chaos.checker.workers import cut_off_by

#: From a sink's acceptance to the commit that covers it: as a rule, and on a busy machine.
_COMMIT_SECONDS, _SLOWEST_COMMIT_SECONDS = 3.0, 10.0
#: From a fault's end until the sink's backoff, or a reconnection, is over.
_RECOVERY_SECONDS = 6.0
#: A plain agent's record also waits for the output of those that ran this soon after it.
_ROUND_SECONDS = 1.0
_BLOWS = ("kill", "freeze", "poison kills")
_FATAL = ("fatal", "poison raises")
_SINK_FAULTS = {"Firehose": FIREHOSE_FAULTS, "the database": ("outage",)}
_UNEXPLAINED = "unexplained duplicate"


def explain_duplicates(evidence, report):
    causes = _Causes(evidence)
    for agent, place in evidence.logs:
        for lane in evidence.lanes(agent, place):
            _explain_reruns(evidence, report, causes, lane)
    for task in evidence.tasks():
        for run in task.runs:
            for arrival in run.arrivals[:-1]:
                if causes.lost_reply(run, arrival):
                    report.resends["lost reply"] += 1
                else:
                    when = evidence.when(run.start)
                    report.broken(_UNEXPLAINED, f"the output of {task} at {when} was sent again")


def _explain_reruns(evidence, report, causes, lane):
    # Once a record runs again, the rest of its lane must follow, for the same reason.
    leaders = {}
    for task in lane:
        if len(task.runs) < 2:
            continue
        for both in pairwise(run for run in task.runs if run.done or run.arrivals):
            term = both[1].term
            if fault := leaders.get(term) or causes.of_rerun(task, *both):
                leaders[term] = fault
                report.reruns[fault["kind"]] += 1
            else:
                runs = [f"{evidence.workers[r.pid]} at {evidence.when(r.start)}" for r in both]
                report.broken(_UNEXPLAINED, f"{task} ran on {' and on '.join(runs)}")


class _Causes:
    def __init__(self, evidence):
        self._evidence = evidence
        self._rounds = {}

    def lost_reply(self, run, arrival):
        """Whether Firehose may have kept this copy of the output without saying so."""
        is_firehose = SINKS[run.task.agent] == "Firehose"
        return is_firehose and self._evidence.faults_within(*arrival, ("lost reply",))

    def of_rerun(self, task, first, again):
        evidence = self._evidence
        if first.term is None or again.term is None or first.term is again.term:
            return None
        for run in (first, again):
            if not run.began_rightfully or (run.done and not run.ended_rightfully):
                return cut_off_by(evidence, run.term)

        finished = first.end if first.done else first.start
        safe = self._round_accepted(first) if task.agent == "plain" else self._accepted(first)
        handed_over = min(first.term.superseded, again.term.began)
        due = min(self._commit_due(task.place, safe), handed_over)
        outages = evidence.faults_within(finished - _RECOVERY_SECONDS, due, KAFKA_FAULTS, first.pid)
        for outage in outages:
            due = min(max(due, outage["time"] + _RECOVERY_SECONDS), handed_over)

        if blows := evidence.faults_within(finished, due, _BLOWS, first.pid):
            return blows[0]
        # A surrendering worker stops counting a plain agent's acks.
        if task.agent == "plain" and evidence.workers[first.pid].doomed <= due:
            return evidence.faults_within(finished, inf, _FATAL, first.pid)[0]
        # The last release reads and writes only a checkpoint's summary.
        if guests := evidence.faults_within(finished, again.term.began, ("old release",)):
            pids = {
                t.pid
                for t in evidence.terms[task.place]
                if first.term.began <= t.began <= again.term.began
            }
            if any(evidence.workers[pid].released for pid in pids):
                return guests[-1]
        # What is left is a drain that could not commit, or could not deliver.
        drained = self._last_start(first)
        if outages and drained <= due:
            return outages[-1]
        since, until = finished - _RECOVERY_SECONDS, min(safe, handed_over)
        upsets = evidence.faults_within(since, until, _SINK_FAULTS.get(SINKS.get(task.agent), ()))
        if upsets and drained <= safe:
            return upsets[-1]
        return None

    def _commit_due(self, place, safe):
        """The first commit seen after that time may have begun before it, but not the second."""
        commits = self._evidence.commits[place]
        second = bisect_right(commits, (safe, inf)) + 1
        seen = commits[second][0] if second < len(commits) else inf
        return min(max(seen, safe + _COMMIT_SECONDS), safe + _SLOWEST_COMMIT_SECONDS)

    def _accepted(self, run):
        """The latest time at which the sink may have learnt that the output was stored."""
        if run.task.agent not in SINKS:
            return run.end
        if not run.arrivals or self.lost_reply(run, run.arrivals[-1]):
            return inf
        return run.arrivals[-1][1]

    def _round_accepted(self, run):
        """The same for all the output that its worker's plain agent had made by then."""
        if not self._rounds:
            plain = {pid: [] for pid in self._evidence.workers}
            for task in self._evidence.by_id["plain"].values():
                for each in task.runs:
                    if each.done or each.arrivals:
                        plain[each.pid].append(each)
            for pid, runs in plain.items():
                runs.sort(key=attrgetter("start"))
                self._rounds[pid] = runs, list(accumulate(map(self._accepted, runs), max))
        runs, accepted = self._rounds[run.pid]
        return accepted[_index_at(runs, run.start + _ROUND_SECONDS)]

    def _last_start(self, run):
        """When the run's worker started its last record of that term."""
        runs = self._evidence.workers[run.pid].runs
        return runs[_index_at(runs, min(run.term.ended, run.term.superseded))].start


def _index_at(runs, time):
    return bisect_right(runs, time, key=attrgetter("start")) - 1
