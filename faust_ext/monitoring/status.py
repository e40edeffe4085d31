"""The shape of the JSON at ``/ext/status``, which the page, the metrics and the commands read."""

from collections.abc import Sequence
from typing import Literal, TypedDict

#: ``ext status --url`` refuses a worker that reports another version.
VERSION = 1

NodeKind = Literal["topic", "repartition", "channel", "agent", "firehose", "sink", "function"]
KeyState = Literal[
    "paused",
    "parked",
    "retrying",
    "outage",
    "throttled",
    "delayed",
    "slow",
    "causal",
    "quarantined",
    "suspect",
]


class Node(TypedDict):
    """Something that an agent reads from or writes to."""

    kind: NodeKind
    name: str


class Outcomes(TypedDict):
    """How a stage's records and attempts have ended since the worker started."""

    succeeded: int
    failed: int
    skipped: int
    dead_lettered: int


class SetbackCounts(TypedDict):
    """Counts for each of the errors that use no attempt."""

    outage: int
    #: ``Throttled``.
    throttled: int
    #: ``RetryAfter``.
    delayed: int


class FlowStatus(TypedDict):
    """What holds a stage's records back."""

    #: By an operator.
    paused: bool
    #: Only probes start.
    outage: bool
    #: How long that has lasted or, if records do start, how long a key has met outage errors.
    outage_seconds: float
    #: The starts a second that ``Throttled`` has led to. None while it sets no pace.
    throttled_rate: float | None
    #: Keys that wait at present, and attempts since the worker started.
    waiting: SetbackCounts
    attempts: SetbackCounts


class StageStatus(TypedDict):
    """The counts of one stage of a key-parallel agent."""

    name: str
    concurrency: int
    running: int
    unfinished: int
    parked: int
    retrying: int
    #: Records that have ended ``max_crashes`` workers and are not done. They may be parked too.
    quarantined: int
    paused: int
    #: Records that wait for a causal dependency.
    causal: int
    broken_chains: int
    flow: FlowStatus
    outcomes: Outcomes
    #: A histogram of the time that records took to run: one count for each bucket.
    runtimes: list[int]
    runtime_total: float
    #: Under exactly-once, attempts that ran again because another changed their table keys.
    conflicts: int


class AgentStatus(TypedDict):
    """One agent, plain or key-parallel, and what it is connected to."""

    name: str
    sources: list[Node]
    sinks: list[Node]
    #: The name of its dead-letter topic.
    dead_letters: str | None
    #: Empty for a plain agent. The last runs the body; the others repartition.
    stages: list[StageStatus]


class ReaderCounts(TypedDict):
    """How far one reader has got with the records fetched from one partition."""

    done: int
    running: int
    #: Records that have run, and wait for their output to be confirmed.
    delivering: int
    waiting: int


class ReaderStatus(ReaderCounts):
    """One reader of a partition."""

    #: None for the reader that a topic's plain agents share.
    agent: str | None


class _NewerPartitionFields(TypedDict, total=False):
    """A worker of the first release, whose status its peers read too, lacks these."""

    #: The part of its true lag that waits behind stuck keys, a stopped agent or a sink.
    blocked: int


class PartitionStatus(_NewerPartitionFields):
    """One partition that is assigned to the worker."""

    topic: str
    partition: int
    committed: int | None
    end: int | None
    unfetched: int
    #: False while its buffer is full.
    fetching: bool
    #: Seconds since the timestamp of its oldest unfinished record.
    oldest_age: float | None
    checkpoint_chars: int
    readers: list[ReaderStatus]


def unfinished(reader: ReaderCounts) -> int:
    return reader["running"] + reader["delivering"] + reader["waiting"]


def true_lag(partition: PartitionStatus) -> int:
    return max(map(unfinished, partition["readers"]), default=0) + partition["unfetched"]


class DeletedRecords(TypedDict):
    """How many of a partition's records Kafka deleted before the worker had read them."""

    topic: str
    partition: int
    records: int


class KeyText(TypedDict):
    """A key as it is shown to people."""

    key: str | None
    #: Given for a key that cannot be typed as it is shown.
    key_hex: str | None


class StuckKey(KeyText):
    """The first record of a key that is not moving."""

    state: KeyState
    agent: str
    topic: str
    partition: int
    offset: int
    attempts: int
    error: str | None
    waits_for: str | None
    #: How long it has been in this state.
    seconds: float | None
    #: Seconds since the record's timestamp.
    record_age: float | None


class ControlsStatus(TypedDict):
    """The pauses and skips that are in force."""

    paused_count: int
    #: Only the first few.
    paused: list[KeyText]
    skip_count: int


class SinkStatus(TypedDict):
    """One buffered sink."""

    name: str
    kind: NodeKind
    #: The Firehose streams that it feeds at present. Empty for other kinds of sink.
    streams: list[str]
    #: Why delivery is held up, if it is.
    trouble: str | None
    stats: dict[str, float]


class SpillStatus(TypedDict):
    """The bytes of waiting records that are on disk, and the most that may be."""

    bytes: int
    limit: int


class HealthStatus(TypedDict):
    """The fields of ``Health``. The probes answer with this alone."""

    live: bool
    ready: bool
    status: Literal["ok", "degraded", "failed"]
    reasons: Sequence[str]


class Snapshot(TypedDict):
    """The part of the status that is read from the worker at one moment."""

    version: int
    app: str
    worker: str
    #: Its id in the consumer group, once it has joined.
    member: str | None
    #: When it was taken, in seconds since the epoch.
    time: float
    #: False if keys and error texts have been left out.
    details: bool
    #: Whether the worker has its assignment and has finished recovering.
    flowing: bool
    exactly_once: bool
    agents: list[AgentStatus]
    partitions: list[PartitionStatus]
    deleted: list[DeletedRecords]
    keys: list[StuckKey]
    controls: ControlsStatus
    sinks: list[SinkStatus]
    spill: SpillStatus


class Status(Snapshot):
    """The latest snapshot, with recent throughput and the health at the time of asking."""

    #: Pairs of seconds since the epoch and records a second, oldest first.
    throughput: Sequence[tuple[int, float]]
    #: Seconds since the snapshot was taken.
    age: float
    health: HealthStatus
