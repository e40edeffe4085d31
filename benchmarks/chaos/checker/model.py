"""What the checker knows of records, the attempts at them and the workers that made those."""

from dataclasses import dataclass, field
from math import inf

#: Where each agent's values go outside Kafka.
SINKS = {"keyed": "Firehose", "plain": "Firehose", "causal": "Firehose", "batch": "the database"}


@dataclass(slots=True, eq=False)
class Term:
    """One worker's hold on one partition for one generation of the group."""

    pid: int
    generation: int
    began: float
    #: When another worker was first given the partition in a later generation.
    superseded: float = inf
    #: When its worker was next assigned anything, or exited.
    ended: float = inf


@dataclass(slots=True, eq=False)
class Task:
    """One record, for one of the agents that read it."""

    agent: str
    place: tuple
    offset: int
    key: str | None
    #: When Kafka had it.
    fed: float
    #: The id of the record that must finish first.
    needs: int | None = None
    #: It ends any worker that runs it.
    poison: bool = False
    runs: list = field(default_factory=list)

    @property
    def done_at(self):
        return min((run.end for run in self.runs if run.counts), default=inf)

    @property
    def missing_until(self):
        """The last time at which its sink is known not to have had its output."""
        if self.agent not in SINKS:
            return -inf
        return min((run.arrivals[0][0] for run in self.runs if run.arrivals), default=inf)

    def __str__(self):
        return f"{self.agent} {self.place[0]}[{self.place[1]}]@{self.offset} (key {self.key})"


@dataclass(slots=True, eq=False)
class Run:
    """One attempt at a task. The runs of one batch have the same start."""

    task: Task
    pid: int
    #: None if its worker did not hold the partition at all.
    term: Term | None
    start: float
    end: float = inf
    done: bool = False
    #: It lasted until its thread ended, even if it had failed by then.
    had_thread: bool = False
    #: For each copy of its output, the times between which that reached its sink.
    arrivals: tuple = ()
    #: When the call began that stored its output in the database.
    called: float = inf

    @property
    def began_rightfully(self):
        return self.term is not None and self.start < self.term.superseded

    @property
    def ended_rightfully(self):
        return self.term is not None and self.end < self.term.superseded

    @property
    def counts(self):
        return self.done and self.ended_rightfully


@dataclass
class Worker:
    pid: int
    log: str
    #: A guest of the last release, in a group of the present code.
    released: bool
    exited: float = inf
    code: int | None = None
    #: When a handler first raised a fatal error.
    doomed: float = inf
    first_assigned: float = inf
    runs: list = field(default_factory=list)
    #: (time, memory, threads, tasks, file handles, Python's memory blocks)
    gauges: list = field(default_factory=list)
    #: When it was seen to have read further in the changelogs that it was recovering.
    recovered: list = field(default_factory=list)
    #: (time, status)
    health: list = field(default_factory=list)

    def __str__(self):
        return f"{self.log} (pid {self.pid})"
