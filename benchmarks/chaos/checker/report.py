"""What the checks found."""

from collections import Counter, defaultdict

_EXAMPLES = 5


class Report:
    def __init__(self, evidence):
        observed = evidence.observed
        #: {rule: times broken}
        self.violations = Counter()
        self._examples = defaultdict(list)
        #: What the plan dealt. A guest's departure belongs to its join, and a death to its poison.
        self.faults = Counter(fault["kind"] for fault in evidence.faults if "extra" not in fault)
        self.reruns = Counter()
        self.resends = Counter()
        self.figures = {
            "seconds": round(evidence.ended - evidence.began),
            "records": evidence.records,
            "records times their agents": sum(map(len, evidence.logs.values())),
            "handler runs": sum(len(worker.runs) for worker in evidence.workers.values()),
            "commits checked": sum(map(len, evidence.commits.values())),
            "generations": len({t.generation for ts in evidence.terms.values() for t in ts}),
            "worker processes": len(evidence.workers),
            "workers that spilled": len(observed["spilled"]),
        }
        self.growth = []

    def broken(self, rule, example):
        self.violations[rule] += 1
        if len(self._examples[rule]) < _EXAMPLES:
            self._examples[rule].append(example)

    def __str__(self):
        lines = [f"{name}: {value:,}" for name, value in self.figures.items()]
        for title, counts in (
            ("faults", self.faults),
            ("duplicates, run again", self.reruns),
            ("duplicates, sent again", self.resends),
        ):
            lines.append(f"{title}: {counts.total():,}")
            lines += [f"  {name}: {count:,}" for name, count in counts.most_common()]
        lines += self.growth
        for rule, count in self.violations.items():
            lines.append(f"BROKEN {rule}: {count:,}")
            lines += [f"  {example}" for example in self._examples[rule]]
        return "\n".join([*lines, "FAILED" if self.violations else "PASSED"])
