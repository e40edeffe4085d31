"""What the engine needs of Faust and Kafka. The adapters implement it, and tests do in memory."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Protocol

from faust_ext.core.scheduling.job import Decoder, Job
from faust_ext.core.transactions.writes import Write
from faust_ext.worker.kafka import TP, Headers, WriteCallback


class Source(Protocol):
    """What a stage reads: some Kafka topics, or an in-memory channel."""

    @property
    def topics(self) -> Sequence[str]:
        """Empty for an in-memory channel."""

    def empty(self) -> bool:
        """Whether an in-memory channel has no item that the stage has yet to be given."""

    def decoder(self, tp: TP) -> Decoder: ...


class Observers(Protocol):
    """Whoever follows one stage's records: Faust's sensors and monitor."""

    @property
    def listening(self) -> bool:
        """Whether any of them needs ``record_started``. It is read for every record."""

    def records_arrived(self, tp: TP, count: int, last_offset: int) -> None: ...

    def record_started(self, stream: object, job: Job) -> Callable[[BaseException | None], None]:
        """The result is called when the attempt ends, however it ends, with its error if any."""

    def failed_outside_body(self, job: Job, failure: BaseException) -> None:
        """It could not be decoded, or a sink rejected its value after its attempt had ended."""

    def update(self, started: int, running: int, last_runtime: float) -> None:
        """The stage's totals, several times a second."""


class DeadLetterCallback(WriteCallback, Protocol):
    """Hears how the dead letter of one record has fared."""

    job: Job


class DeadLetterWriter(Protocol):
    """Writes the records that ran out of attempts."""

    def write_dead_letter(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        callback: DeadLetterCallback,
    ) -> None:
        """Kafka's errors go to ``callback``, as does ``OutputDropped`` if the partitions go."""


class Host(DeadLetterWriter, Protocol):
    """The app that a stage runs in."""

    @property
    def current_event(self) -> ContextVar[object]:
        """Set to the job in hand, from which ``faust.current_event()`` makes its event."""

    def observers(self, stage: str) -> Observers: ...

    def make_write(
        self, topic: str, key: bytes | None, value: bytes | None, headers: Headers
    ) -> Write:
        """A record to stage, for a topic that has been prepared. Raises if it is too large."""

    def reread(self, tp: TP, stage: str) -> None:
        """Close the stage's reader of the partition, and fetch what it has not finished again."""

    def share_of(self, topics: Sequence[str]) -> float:
        """The part of these topics' partitions that is assigned to this worker, from 0 to 1."""

    def watch_executors(self) -> Callable[[], None]:
        """Add bodies' calls in executors to ``Actor.calls``, until the result is called."""


class WriteFailed(Exception):
    """The transaction cannot go on, but another with the same writes may. The text says why."""


class WritesRefused(Exception):
    """Kafka will never take these, as things are."""

    def __init__(self, writes: Sequence[Write], error: BaseException) -> None:
        super().__init__(error)
        self.writes = writes
        self.error = error


class TransactionalWriter(Protocol):
    """A Kafka producer with a transactional id of its own."""

    async def write(self, writes: Sequence[Write]) -> None:
        """Add them to the transaction, beginning one if need be, and set their ``offset``.

        Raises ``WriteFailed`` or ``WritesRefused``, and may be cancelled. Then ``abort``.
        """

    def abort(self) -> None:
        """End the transaction without its writes, unless Kafka has already committed it."""


class CompactedTopic(Protocol):
    """A compacted topic of the app's own, which every worker follows from its beginning."""

    @property
    def topic(self) -> str: ...

    async def catch_up(self) -> None:
        """Return once every record written before the call has been passed on."""

    def write(self, key: bytes, value: bytes | None, callback: WriteCallback) -> None: ...

    async def close(self) -> None: ...


#: Given the key and value of each record of a compacted topic, in the log's order.
OnRecord = Callable[[bytes, bytes | None], None]
