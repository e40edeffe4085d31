"""What the consumer needs of Kafka and Faust. The adapters implement it, and tests do in memory."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple, Protocol

from faust_ext.consumer.partition import Opener
from faust_ext.core.offsets.checkpoint import Commit
from faust_ext.core.offsets.sieve import Sieve
from faust_ext.core.record import Record
from faust_ext.engine.ports import TransactionalWriter
from faust_ext.worker.kafka import TP


class Membership(NamedTuple):
    """This worker's place in one generation of its group."""

    member: str
    generation: int


class Instructions(NamedTuple):
    """What a leader that respects holds adds to an assignment."""

    #: Partitions of the assignment to drain, and then to rejoin without.
    leaving: frozenset[TP] = frozenset()
    #: Whether any member has some, so that another generation will follow.
    pending: bool = False


class CommitFailed(Exception):
    """The broker may or may not have stored the commit. It is worth trying again."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        #: The Kafka client's own error, which logs and health name.
        self.error = error


def client_error(failure: Exception) -> Exception:
    """The error to name for a commit that failed."""
    return failure.error if isinstance(failure, CommitFailed) else failure


class GenerationEnded(CommitFailed):
    """The group has rebalanced since the membership that the commit was made for."""


class MetadataTooLarge(CommitFailed):
    """Some partition's checkpoint is longer than the broker allows."""


class MaybeTooLarge(CommitFailed):
    """The broker answered as it does when a commit is too large as a whole."""


class UnknownTopic(CommitFailed):
    """Some topic in the commit has been deleted. The client does not say which."""


class OutcomeUnknown(CommitFailed):
    """Kafka no longer knows the transaction, so it cannot be asked to end it again."""


class Group(Protocol):
    """The consumer group, as its coordinator keeps it."""

    @property
    def membership(self) -> Membership: ...

    async def committed(self, tps: Collection[TP]) -> dict[TP, Commit]:
        """The group's last commits. A partition that has none is left out."""

    async def commit(self, membership: Membership, commits: Mapping[TP, Commit]) -> None:
        """One attempt, for that generation only. Any error but ``CommitFailed`` is fatal."""

    async def all_cooperate(self) -> bool:
        """Whether every member is known to respect holds, should it become the leader."""

    def rejoin(self) -> None: ...


class Transactions(TransactionalWriter, Protocol):
    """The producer that commits for the group. After any error but ``commit``'s, ``abort``."""

    async def add_offsets(self, membership: Membership, commits: Mapping[TP, Commit]) -> None:
        """As ``Group.commit``, but they count only if the transaction is committed."""

    async def commit(self) -> None:
        """After ``WriteFailed`` or a cancellation, call it again to learn the outcome."""


class TopicUnavailable(Exception):
    """The checkpoint topic cannot be made, written or read. The text says why."""


class CheckpointTopic(Protocol):
    """A compacted log of the app's own. Both methods may raise ``TopicUnavailable``."""

    @property
    def name(self) -> str: ...

    async def write(self, records: Sequence[tuple[bytes, bytes | None]]) -> list[int]:
        """Store these keys and values in order, and give their offsets. It may be cancelled."""

    async def read(self, wanted: Mapping[bytes, range]) -> dict[bytes, bytes]:
        """Each key's last value within its range of offsets, if it has one."""


class Output(Protocol):
    """What records have sent to Kafka, and it has not yet answered for."""

    async def flush(self) -> None:
        """Return once it has answered for all that was sent before the call."""

    def hold_back(self) -> None:
        """The lease has ended, so break off the requests that carry fenced writes."""


class Room(NamedTuple):
    """An amount of buffer space."""

    records: int = 0
    #: Bytes.
    size: int = 0


class FetchRequest(NamedTuple):
    """What is wanted of one partition."""

    #: What the partition may have whatever the others hold.
    room: Room
    #: Whether it may have a part of the pool too. If not, ``room.size`` is its whole topic's.
    pooled: bool = True


class FetchPlan(NamedTuple):
    """What one fetch may hand over."""

    requests: Mapping[TP, FetchRequest]
    #: Shared by the partitions that have records.
    pool: Room = Room()
    #: The most for all partitions together.
    total: Room = Room()
    #: Bytes of part-read batches that may stay decompressed, beside the one being read.
    decompressed: int = 0
    #: Where partitions of ``requests`` must start, if not where their last fetch ended.
    seeks: Mapping[TP, int] = {}
    #: What these drop may be left out of a batch that begins at the sieve's ``start``.
    sieves: Mapping[TP, Sieve] = {}


class FetchedBatch(NamedTuple):
    """A stretch of one partition's log."""

    tp: TP
    #: Every record from ``start`` to before ``end`` is in ``records``, unless it was sifted.
    start: int
    end: int
    records: Sequence[Record]
    #: Bytes of the records, or more.
    size: int
    highwater: int
    #: Changes when the topic is deleted and made again. None if the broker does not say.
    topic_id: Hashable


class Fetcher(Protocol):
    """Reads the partitions that the group has given this worker."""

    async def fetch(
        self, membership: Membership | None, plan: FetchPlan, wait: float
    ) -> list[FetchedBatch]:
        """Seek, then take what the plan allows, waiting at most ``wait`` seconds for any."""

    def stop_waiting(self) -> None:
        """Have the ``fetch`` under way, if any, return soon."""


class Recovery(Protocol):
    """Faust's recovery of tables from their changelogs, which follows each assignment."""

    @property
    def changelog_topics(self) -> Collection[str]: ...

    @property
    def generation(self) -> int:
        """The generation that it is working on, or last worked on."""

    def unassigned_changelogs(self) -> list[str]:
        """Those that the group's leader left out of the assignment, sorted."""

    def protect_recovered(self) -> None:
        """Records go on using the recovered partitions, so later recoveries must leave them be."""

    def threatens(self, running: Set[TP]) -> bool:
        """Whether the new assignment has it recover a table that these partitions may be using."""

    def stop_protecting(self, tps: Set[TP] | None = None) -> None:
        """These partitions, or all, may be written by another worker from now on."""


class PlainAgents(Protocol):
    """All the ``@app.agent``s. They share queues across partitions, so they stop as one."""

    def opener(self, tp: TP) -> Opener | None:
        """None unless one of them reads the partition and acknowledges its records."""

    def reader_name(self, tp: TP) -> bytes:
        """What checkpoints call their reader."""

    def start_counting_acks(self) -> None: ...

    def stop_counting_acks(self) -> None:
        """Call it before cancelling them, since Faust acks a cancelled record too."""

    def settle(self) -> None:
        """Mark the acknowledged records whose output is safe as done."""

    @property
    def busy(self) -> bool:
        """Whether one has a record in hand whose ack would still count."""

    @property
    def unsettled(self) -> bool:
        """Whether some acknowledged record's output is still on its way."""

    def cancel_busy(self) -> None: ...

    def forget_records_in_hand(self) -> None: ...

    def discard_queued(self, keep: Collection[str] = ()) -> None:
        """Drop the records that no stream has started, except those of the topics to keep."""

    def sharing_queues(self, topics: Collection[str]) -> set[str]:
        """These topics, and those whose queued records cannot be dropped apart from theirs."""

    def unfilled_batches(self, tps: Collection[TP]) -> Iterator[tuple[list[TP], int]]:
        """For each ``take()`` with nothing left to take: which of these feed it, and its size."""


class RelayedRecords(Protocol):
    """Records that only pass through to Faust and are never committed: changelogs and replies."""

    @property
    def size(self) -> int:
        """Bytes that Faust has not taken yet."""

    @property
    def topics(self) -> Collection[str]:
        """Those that have such bytes."""

    def has_stream(self, tp: TP) -> bool:
        """Whether anything in Faust reads the partition."""

    def room(self, tp: TP) -> Room | None: ...

    def send(self, batch: FetchedBatch) -> None:
        """Pass on records of a partition that has no reader of ours."""

    def is_shared(self, tp: TP) -> bool:
        """Whether ``share`` passes the partition's records on."""

    def share(self, batch: FetchedBatch) -> None:
        """Pass on records that our readers have too, if only streams without acks read them."""

    def update(self) -> None:
        """Note what Faust has taken. Call it before each fetch."""

    def forget_positions(self) -> None:
        """Call it after a halt, since the next recovery seeks afresh."""


class ConsumerEvents(Protocol):
    """Whoever follows the consumer's work: Faust's sensors, monitor and tables."""

    def buffer_full(self, tp: TP) -> None: ...

    def fetched(self, tp: TP, highwater: int) -> None: ...

    def sifted(self, tp: TP, count: int, last_offset: int) -> None:
        """So many records were received, and dropped before any reader saw them."""

    def commit_started(self) -> object:
        """What it returns is passed to ``commit_completed``."""

    def commit_completed(self, started: object, offsets: dict[TP, int]) -> None: ...
