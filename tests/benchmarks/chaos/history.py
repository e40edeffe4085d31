"""Writes the files of a small, made-up run, for the checker to judge."""

import json
from collections import Counter, defaultdict

from benchmarks.chaos.checker import check

TOPICS = {"causal": "ledger", "keyed": "orders", "batch": "readings"}


class History:
    """Worker 1 holds partition 0 and worker 2 holds partition 1, from time 0.

    Records 0 and 1 are of one lane on the first. Record 2, on the second, needs record 1.
    """

    def __init__(self, directory, agent="causal"):
        self.directory, self.agent, self.topic = directory, agent, TOPICS[agent]
        self.input = [
            [self.topic, 0, "a", {"id": 0}, None, 0, 0],
            [self.topic, 0, "a", {"id": 1}, None, 1, 0],
            [self.topic, 1, "b", {"id": 2}, 1, 0, 0],
        ]
        self.observed = []
        self.journals = defaultdict(list)
        #: (when it arrived, when its run ended, the line)
        self.output = []
        #: {name: [(partition, offset, key, value), ...]}
        self.topics = defaultdict(list)
        self.runs = Counter()
        for pid in (1, 2):
            self.start(0, pid)
            self.assign(0, pid, 1, pid - 1)

    def observe(self, time, event, **fields):
        self.observed.append({"event": event, "time": time, **fields})

    def start(self, time, pid, released=False):
        self.observe(time, "started", pid=pid, log=f"worker-{pid}", released=released)

    def fault(self, kind, began, ended, **fields):
        self.observe(ended, "fault", kind=kind, began=began, **fields)

    def kill(self, time, pid):
        self.fault("kill", time, time, pid=pid)
        self.observe(time, "exited", pid=pid, code=-9)

    def assign(self, time, pid, generation, *partitions):
        names = " ".join(f"{self.topic}:{number}" for number in partitions)
        self.journals[pid].append(f"assigned {time} {generation} {names}")

    def run(self, time, pid, *records, seconds=0.1, ends="done", arrives=(0.2,), agent=None):
        """A tuple of records is a batch. Returns the lines of output."""
        lines, agent = [], agent or self.agent
        for batch in (each if isinstance(each, tuple) else (each,) for each in records):
            first = self.runs[pid]
            self.runs[pid] += len(batch)
            self.journals[pid].append(f"start {time} {first} {agent} {' '.join(map(str, batch))}")
            self.journals[pid].append(f"{ends} {time + seconds} {first} {len(batch)}")
            for number, record in enumerate(batch, first):
                lines.append(f"{pid} {number} {agent} {record}")
                self.output += [(time + lag, time + seconds, lines[-1]) for lag in arrives]
            time += 0.3
        return lines

    def commit(self, time, partition, offset, topic=None):
        self.observe(time, "commits", offsets=[[topic or self.topic, partition, offset]])
        self._sample(time)

    def _sample(self, time):
        size = sum(len(line) + 1 for arrived, _, line in self.output if arrived <= time)
        self.observe(time, "firehose", asked=time, size=size)

    def check(self, *, seconds=30, members=2, last_commit=2, soak=False, exactly_once=False):
        self.commit(seconds, 0, last_commit)
        self.commit(seconds, 1, 1)
        for tick in range(seconds * 10):
            self._sample(tick / 10)
        guarantee = "exactly_once" if exactly_once else "at_least_once"
        self.observe(0, "began", soak=soak, guarantee=guarantee)
        self.observe(seconds, "fed")
        self.observe(seconds, "ended", workers=2, members=members)
        output = sorted(self.output)
        files = {
            "input.jsonl": map(json.dumps, self.input),
            "observed.jsonl": map(json.dumps, self.observed),
            **{f"journal/{pid}.log": lines for pid, lines in self.journals.items()},
            **{f"topics/{name}.jsonl": map(json.dumps, each) for name, each in self.topics.items()},
        }
        if self.agent == "batch":
            files["database.log"] = [f"{called} {at} {line}" for at, called, line in output]
        else:
            files["firehose/chaos.jsonl"] = [line for *_, line in output]
        for name, lines in files.items():
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text("".join(f"{line}\n" for line in lines))
        return check(self.directory)

    def broken(self, **options):
        return set(self.check(**options).violations)
