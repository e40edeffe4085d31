"""One record's passage through one agent."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from faust_ext.core.offsets.failure_mark import FailureMark
from faust_ext.core.offsets.tracker import OffsetTracker
from faust_ext.core.record import Record
from faust_ext.core.transactions.writes import Name

#: A job's value before its record is decoded.
UNDECODED = object()


class Decoder(Protocol):
    """Makes of one partition's records what Faust would have made."""

    @property
    def value(self) -> Callable[[Record], object]:
        """Gives what the body sees of a record, or raises."""

    def event(self, record: Record, value: object) -> object: ...

    @property
    def saw_request(self) -> bool:
        """Whether a record without headers may still be a request for a reply."""

    def reply_address(self, record: Record) -> tuple[str, str] | None:
        """The topic and correlation id of the ``ask`` that this record came from."""


class TombstoneGate(Protocol):
    """Keeps tombstones in order with their Kafka keys. ``TombstoneOrder`` explains each method."""

    def is_early(self, job: "Job") -> bool: ...

    def holds_up(self, job: "Job") -> bool: ...

    def detain(self, job: "Job") -> bool: ...

    def detained(self) -> Iterator["Job"]: ...

    def finish(self, job: "Job") -> Sequence["Job"]: ...


class Origin(Protocol):
    """The reader that a job came from: one stage on one partition, while this worker owns it."""

    topic: str
    partition: int
    tracker: OffsetTracker["Job"]
    failure_mark: FailureMark
    decoder: Decoder
    #: ``decoder.value``, one look-up nearer.
    decode: Callable[[Record], object]
    #: Of a partition's readers, the first one reports its messages to Faust's sensors.
    first_reader: bool
    #: The partition went to another owner, so its jobs must not start.
    closed: bool
    #: Records whose body has ended for good.
    ran: int

    @property
    def tp(self) -> tuple[str, int]: ...

    @property
    def tombstones(self) -> TombstoneGate | None:
        """None unless lanes come from the records' values."""

    def note_ran(self, count: int = 1) -> None: ...

    def add_size(self, change: int) -> None:
        """Bytes of its records have come into memory, or if negative have gone to disk."""

    def add_pending_on_disk(self, change: int) -> None:
        """Count jobs that are in ``tracker.pending`` although their payload is on disk."""

    def was_overtaken(self, job: "Job") -> bool:
        """Whether the record is older than this reader, and a later one has finished."""

    def event_for(self, job: "Job") -> object: ...

    def done(self, job: "Job") -> None:
        """Nothing holds the job any more. It finishes, unless its causal chain must go first."""

    def finish(self, job: "Job") -> None:
        """Let a commit pass the record."""


class SpilledJobs(Protocol):
    """The rest of a lane, on disk."""

    def read(self) -> list["Job"]: ...


@dataclass(slots=True)
class FailureState:
    """What has gone wrong with a job so far."""

    attempts: int = 0
    #: When it first failed, and how it last did.
    since: float = 0.0
    error: str = ""
    #: Raised by the key or causal functions. Without its lanes the record cannot run.
    unplaced: Exception | None = None
    #: That came from decoding, which may call a schema registry and so may work next time.
    undecoded: bool = False
    #: It was done once, and is here only in case its lane turns out to be one that runs again.
    done_before: bool = False
    #: Its last attempt ended because a sink rejected its value.
    rejected: bool = False
    #: A sink rejected its value after its lane had gone on, so it is in no lane.
    left_its_lane: bool = False
    #: Under exactly-once, the table keys that its next attempt claims, having lost on them.
    contested: dict[Name, bool] | None = None


class Job:
    """A record on its way through a stage.

    It is done when nothing holds it: the body holds it first, then any output on its way.

    It is a plain record, whose fields others own: the key extractor sets ``lane`` and ``size``,
    the lanes ``next`` and ``record``, and whoever decodes it ``value``. Whichever part of the
    engine finds something wrong with it sets ``failure``, which the dispatcher clears on success.
    """

    __slots__ = (
        "event",
        "failure",
        "holds",
        "lane",
        "next",
        "origin",
        "record",
        "sequence",
        "size",
        "value",
    )

    def __init__(
        self, origin: Origin, record: Record, lane: Hashable, sequence: int, size: int
    ) -> None:
        self.origin = origin
        self.record = record
        #: None is a lane of its own.
        self.lane = lane
        #: The order of arrival at the agent, or 0 once back from disk. It only sets who goes first.
        self.sequence = sequence
        self.size = size
        #: What waits behind it in its lane.
        self.next: Job | SpilledJobs | None = None
        self.holds = 1
        self.value = UNDECODED
        self.event: object = None
        self.failure: FailureState | None = None

    @property
    def key(self) -> bytes | None:
        return self.record.key

    @property
    def place(self) -> str:
        return f"{self.origin.topic}[{self.origin.partition}] offset {self.record.offset}"

    def hold(self) -> None:
        self.holds += 1

    def release(self) -> None:
        self.holds -= 1
        if not self.holds:
            self.origin.done(self)

    def __call__(self) -> Any:
        """Its Faust event, made on first use. A job stands in for Faust's weak reference."""
        if self.event is None:
            self.event = self.origin.event_for(self)
        return self.event


def lane_of(job: Job) -> Hashable:
    """Unlike ``job.lane``, it is no other reader's, and no two unordered jobs share one."""
    origin: object = job.origin
    return job if job.lane is None else (origin, job.lane)
