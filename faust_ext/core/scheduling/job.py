"""One record's passage through one agent."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from faust_ext.core.offsets.tracker import OffsetTracker

#: A job's value before its record is decoded.
UNDECODED: Any = object()


class Record(NamedTuple):
    """A Kafka record. Fetched records have these fields too."""

    offset: int
    #: Milliseconds since 1970.
    timestamp: int | None
    timestamp_type: int
    key: bytes | None
    value: Any
    headers: Sequence[tuple[str, bytes | None]]


def record_size(record: Record) -> int:
    size = len(record.key or b"") + len(record.value or b"")
    if record.headers:
        size += sum(len(name) + len(value or b"") for name, value in record.headers)
    return size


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


class Origin(Protocol):
    """The topic partition that a job came from, for as long as this worker owns it."""

    topic: str
    partition: int
    tracker: OffsetTracker["Job"]
    #: Of a partition's readers, the first one reports its messages to Faust's sensors.
    first_reader: bool
    #: The partition went to another owner, so its jobs must not start.
    closed: bool
    #: Bytes of its records in memory.
    size: int
    #: Pending jobs whose payload is on disk.
    shelved: int

    def done(self, job: "Job") -> None: ...

    def event_for(self, job: "Job") -> Any: ...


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


class Job:
    """It is done when nothing holds it: the body holds it first, then any output on its way."""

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
        #: The order of arrival at the agent.
        self.sequence = sequence
        self.size = size
        #: What waits behind it. The scheduler owns this.
        self.next: Any = None
        self.holds = 1
        self.value = UNDECODED
        self.event: Any = None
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
