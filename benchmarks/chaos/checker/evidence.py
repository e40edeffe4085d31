"""Reads a run's files. Times are seconds on the monotonic clock that all its processes share."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import pairwise
from math import inf
from operator import attrgetter
from sys import intern

from benchmarks.chaos.checker.model import Run, Task, Term, Worker
from benchmarks.chaos.facts import AGENTS, BY_ACCOUNT, DEAD_LETTERS, RECEIPTS, TABLES, forwarded_id

FIREHOSE_FAULTS = ("throttle", "malformed", "refusal", "lost reply")
KAFKA_FAULTS = ("broker killed", "broker frozen", "brokers rolled", "silence", "cut off")
#: A silent connection does harm until its worker gives it up, which takes up to this long.
_SILENT_SECONDS = 16.0


class Evidence:
    def __init__(self, directory):
        self._directory = directory
        self.observed = observed = defaultdict(list)
        for entry in self._entries("observed.jsonl"):
            observed[entry["event"]].append(entry)
        self.began, self.fed, self.ended = (
            observed[name][0]["time"] for name in ("began", "fed", "ended")
        )
        self.soak = observed["began"][0]["soak"]
        self.exactly_once = observed["began"][0]["guarantee"] == "exactly_once"
        self.faults = observed["fault"]
        for fault in self.faults:
            fault["time"] += _SILENT_SECONDS * (fault["kind"] in ("silence", "cut off"))
        self._by_kinds = {}
        #: {place: [(when it was seen, offset), ...]}
        self.commits = defaultdict(list)
        for seen in observed["commits"]:
            for topic, partition, offset in seen["offsets"]:
                self.commits[topic, partition].append((seen["time"], offset))

        self.workers = {
            each["pid"]: Worker(each["pid"], each["log"], each["released"])
            for each in observed["started"]
        }
        for each in observed["exited"]:
            worker = self.workers[each["pid"]]
            worker.exited, worker.code = each["time"], each["code"]
        for each in observed["health"]:
            self.workers[each["pid"]].health.append((each["asked"], each["status"]))

        #: {agent: {id: Task}}, and {(agent, place): its tasks in log order}.
        self.by_id, self.logs = defaultdict(dict), defaultdict(list)
        self.terms = defaultdict(list)
        self.records = 0
        #: How many records each partition of the input has.
        self.ends = Counter()
        #: {id: when Kafka had it}, and the ids of their copies after `group_by`.
        self.payments, self.forwarded = {}, Counter()
        #: What each account's payments add up to.
        self.totals = Counter()
        self._read_input()
        self._read_forwarded()
        for log in self.logs.values():
            log.sort(key=attrgetter("offset"))
        for worker in self.workers.values():
            self._read_journal(worker)
        self.faults.sort(key=lambda fault: fault["began"])
        self._find_successors()
        for task in self.tasks():
            task.runs.sort(key=attrgetter("start"))

        self._read_firehose()
        #: The runs whose output each has, in its own order.
        self.database = list(self._read_database())
        self.receipts = [self._run_of(line) for *_, line in self._topic(RECEIPTS)]
        self.dead_letters = Counter(value["id"] for *_, value in self._topic(DEAD_LETTERS))
        self.tables = {
            table: {json.loads(key): row for _, _, key, row in self._topic(table)}
            for table in TABLES
        }

    def tasks(self):
        return (task for log in self.logs.values() for task in log)

    def lanes(self, agent, place):
        """Lists of tasks that must keep their order. A null key is a lane of its own."""
        lanes = defaultdict(list)
        for task in self.logs[agent, place]:
            lanes[None if agent == "plain" else task.key or task.offset].append(task)
        return lanes.values()

    def committed(self, place):
        return self.commits[place][-1][1] if self.commits[place] else 0

    def faults_within(self, start, end, kinds, pid=None):
        """Faults of these kinds in force at some moment of the span, aimed at `pid` or at all."""
        return [
            fault
            for fault in self._faults_of(kinds)
            if fault["began"] <= end and fault["time"] >= start and fault.get("pid", pid) == pid
        ]

    def _faults_of(self, kinds):
        if kinds not in self._by_kinds:
            self._by_kinds[kinds] = [fault for fault in self.faults if fault["kind"] in kinds]
        return self._by_kinds[kinds]

    def when(self, time):
        return f"{time - self.began:.2f} s"

    def _lines(self, name):
        """Whole lines only: the last may have been cut short when its writer was killed."""
        if (path := self._directory / name).exists():
            with path.open() as file:
                yield from (line for line in file if line.endswith("\n"))

    def _entries(self, name):
        return map(json.loads, self._lines(name))

    def _topic(self, name):
        return self._entries(f"topics/{name}.jsonl")

    def _add(self, number, task):
        self.by_id[task.agent][number] = task
        self.logs[task.agent, task.place].append(task)

    def _read_input(self):
        places = {}
        for topic, partition, key, value, needs, offset, fed in self._entries("input.jsonl"):
            place = places.setdefault((topic, partition), (topic, partition))
            self.records += 1
            self.ends[place] += 1
            for agent in AGENTS[topic]:
                task = Task(agent, place, offset, key and intern(key), fed, needs)
                task.poison = "poison" in value
                self._add(value["id"], task)
            if topic == "payments":
                self.payments[value["id"]] = fed
                self.totals[value["key"]] += value["amount"]

    def _read_forwarded(self):
        for partition, offset, _, value in self._topic(BY_ACCOUNT):
            self.forwarded[value["id"]] += 1
            # Nobody saw when it arrived, so it never counts as waiting.
            task = Task("tally", (BY_ACCOUNT, partition), offset, intern(value["key"]), inf)
            self._add(forwarded_id(partition, offset), task)

    def _read_journal(self, worker):
        held, runs = {}, worker.runs
        for line in self._lines(f"journal/{worker.pid}.log"):
            event, stamp, *details = line.split()
            time = float(stamp)
            if time > self.ended:
                break
            if event == "start":
                for number in details[2:]:
                    task = self.by_id[details[1]][int(number)]
                    runs.append(Run(task, worker.pid, held.get(task.place), time))
                    task.runs.append(runs[-1])
            elif event in ("done", "failed"):
                first, count = map(int, details)
                for run in runs[first : first + count]:
                    run.end, run.done = time, event == "done"
            elif event == "thread":
                run = runs[int(details[0])]
                run.end, run.had_thread = time, True
            elif event == "assigned":
                for term in held.values():
                    term.ended = time
                held = self._begin_terms(worker, time, int(details[0]), details[1:])
            elif event in ("fatal", "poisoned"):
                self._note_doom(worker, time, event, details[0])
            elif event == "recovered":
                worker.recovered.append(time)
            else:
                worker.gauges.append((time, *map(int, details)))

    def _begin_terms(self, worker, time, generation, names):
        held = {}
        for name in names:
            topic, _, number = name.rpartition(":")
            place = topic, int(number)
            # Standbys share a changelog's partitions with their owner.
            if topic in AGENTS:
                held[place] = Term(worker.pid, generation, time, ended=worker.exited)
                self.terms[place].append(held[place])
        worker.first_assigned = min(worker.first_assigned, time)
        return held

    def _note_doom(self, worker, time, event, how):
        if how != "kills":
            worker.doomed = min(worker.doomed, time)
        if event == "poisoned":
            kind = "poison kills" if how == "kills" else "poison raises"
            blow = {"kind": kind, "began": time, "time": time, "pid": worker.pid, "extra": True}
            self.faults.append(blow)

    def _run_of(self, line):
        pid, number, agent, record = line.split()
        run = self.workers[int(pid)].runs[int(number)]
        if run.task is not self.by_id[agent][int(record)]:
            raise ValueError(f"The output has a line that no handler made: {line!r}")
        return run

    def _read_firehose(self):
        """A line arrived between the last look at the file without it and the first with it."""
        samples = sorted(self.observed["firehose"], key=lambda each: (each["size"], each["asked"]))
        sizes = [sample["size"] for sample in samples]
        ends = [{"asked": -inf}, *samples, {"time": inf}]
        spans = [(before["asked"], after["time"]) for before, after in pairwise(ends)]
        position = 0
        for line in self._lines("firehose/chaos.jsonl"):
            self._run_of(line).arrivals += (spans[bisect_right(sizes, position)],)
            position += len(line)

    def _read_database(self):
        for line in self._lines("database.log"):
            called, stored, output = line.split(maxsplit=2)
            run = self._run_of(output)
            run.arrivals += ((float(stored), float(stored)),)
            run.called = float(called)
            yield run

    def _find_successors(self):
        for terms in self.terms.values():
            for term in terms:
                later = (t for t in terms if t.generation > term.generation and t.pid != term.pid)
                term.superseded = min((each.began for each in later), default=inf)
