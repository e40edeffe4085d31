"""A worker runs only what is its own, exits when it must, and otherwise stays."""

from math import inf

from benchmarks.chaos.checker.evidence import KAFKA_FAULTS

#: How long a worker that was cut off may go on before it must notice.
NOTICE_SECONDS = 5.0
_EXIT_SECONDS = 30.0
_CODES = {"kill": -9, "poison kills": -9, "term": 0}


def cut_off_by(evidence, term):
    """The fault that kept this term's worker from hearing that the group had moved on."""
    found = evidence.faults_within(
        term.superseded - NOTICE_SECONDS, max(term.superseded, term.began), ("freeze",), term.pid
    ) or evidence.faults_within(
        term.superseded - 3 * NOTICE_SECONDS, term.superseded, KAFKA_FAULTS, term.pid
    )
    return found[-1] if found else None


def check_owners(evidence, report):
    begun = finished = 0
    longest = 0.0
    for task in evidence.tasks():
        for run in task.runs:
            had_effect = run.done or run.had_thread
            if run.began_rightfully and (run.ended_rightfully or not had_effect):
                continue
            begun += not run.began_rightfully
            finished += run.began_rightfully
            where = f"{evidence.workers[run.pid]} ran {task} at {evidence.when(run.start)}"
            fault = run.term and cut_off_by(evidence, run.term)
            if not fault:
                report.broken("wrong owner", f"{where}, and no fault had cut it off")
                continue
            # One that is not frozen has a clock, and so knows that its session may have ended.
            woke = fault["time"] if fault["kind"] == "freeze" else -inf
            late = run.start - max(woke, run.term.superseded)
            longest = max(longest, late)
            if late > NOTICE_SECONDS:
                report.broken("zombie", f"{where}, {late:.1f} s after it could have known better")
    report.figures["runs begun by a former owner"] = begun
    report.figures["runs only finished by a former owner"] = finished
    report.figures["longest that a former owner went on, ms"] = round(longest * 1000)


def check_exits(evidence, report):
    slowest = 0.0
    for worker in evidence.workers.values():
        #: {exit code: from when on the worker had a reason for it}
        reasons = {}
        for fault in evidence.faults_within(-inf, inf, tuple(_CODES), worker.pid):
            reasons.setdefault(_CODES[fault["kind"]], fault["began"])
        if worker.doomed < inf:
            reasons.pop(0, None)
            reasons[70] = worker.doomed
            slowest = max(slowest, min(worker.exited, evidence.ended) - worker.doomed)
        since = min(reasons.values(), default=inf)
        exit_ = f"{worker} exited at {evidence.when(worker.exited)} with {worker.code}"
        if worker.exited > since + _EXIT_SECONDS:
            report.broken("zombie", f"{worker} should have exited from {evidence.when(since)} on")
        elif worker.exited < since:
            report.broken("needless exit", f"{exit_}, for trouble that it should have waited out")
        elif reasons and worker.code not in reasons:
            report.broken("wrong exit", f"{exit_}, not {' or '.join(map(str, reasons))}")
    report.figures["slowest exit after a fatal error, ms"] = round(slowest * 1000)
    end = evidence.observed["ended"][0]
    if end["members"] != end["workers"]:
        report.broken("zombie", f"{end['members']} of {end['workers']} workers ended in the group")
