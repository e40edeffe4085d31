"""An old value never lands on a newer one, and under exactly-once no value lands twice."""

from collections import Counter, defaultdict


def check_stale_output(evidence, report):
    """A key's output may go back, as its lane may, but must then pass every later record again."""
    on_time = [run for run in evidence.database if not _was_frozen_in_its_call(evidence, run)]
    report.figures["values whose write a freeze held up"] = len(evidence.database) - len(on_time)
    for name, agent, output in (
        ("receipts", "keyed", evidence.receipts),
        ("database", "batch", evidence.database),
    ):
        excused = set(output) - set(on_time) if name == "database" else set()
        by_key = defaultdict(list)
        for run in output:
            by_key[run.task.key].append(run)
        by_key.pop(None, None)
        for reader, place in evidence.logs:
            for lane in evidence.lanes(agent, place) if reader == agent else ():
                if stale := _first_stale(lane, by_key.get(lane[0].key, ()), excused):
                    where = f"{evidence.workers[stale.pid]} at {evidence.when(stale.start)}"
                    what = f"{stale.task}, run on {where}, lies on newer output in the {name}"
                    report.broken("stale output", what)


def _was_frozen_in_its_call(evidence, run):
    """Nothing can call back a write that is under way."""
    return evidence.faults_within(run.called, run.arrivals[-1][0], ("freeze",), run.pid)


def _first_stale(lane, output, excused):
    """A record that is missing altogether is for the rule on losses."""
    present = {run.task for run in output}
    index_of = {task: n for n, task in enumerate(task for task in lane if task in present)}
    last, index = None, -1
    for run in output:
        if run in excused and index_of[run.task] <= index:
            continue
        if index_of[run.task] > index + 1:
            return last or run
        last, index = run, index_of[run.task]
    return last if index + 1 < len(index_of) else None


def check_once(evidence, report):
    """Of what went to Kafka. The sinks outside it stay at least once."""
    copies = {
        "receipt": Counter(run.task for run in evidence.receipts),
        "forwarded payment": evidence.forwarded,
        "dead letter": evidence.dead_letters,
    }
    for name, counts in copies.items():
        report.figures[f"{name}s"] = counts.total()
        for what, count in counts.items():
            if count > 1 and evidence.exactly_once:
                report.broken("not once", f"the {name} of {what} is there {count} times")
