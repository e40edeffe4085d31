"""Produce a stream of records to one topic, in order, in bounded memory."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from aiokafka.errors import KafkaError

from faust_ext.adapters.aiokafka.admin import RecordTooLarge
from faust_ext.loading.jsonlines import Line

_MAX_UNCONFIRMED_RECORDS = 5_000
_MAX_UNCONFIRMED_BYTES = 8 * 1024 * 1024
# What a record may add to a log beyond its key and value, if it is alone in its batch.
_RECORD_OVERHEAD = 100
_POLL_SECONDS = 0.05


class LoadError(Exception):
    """The broker did not take a record. The message says which, and what is stored."""


class RecordMetadata(Protocol):
    """Where the broker stored a record."""

    @property
    def partition(self) -> int: ...

    @property
    def offset(self) -> int: ...


class Producer(Protocol):
    """What `load` needs of a started `aiokafka.AIOKafkaProducer`."""

    async def send(
        self, topic: str, *, key: bytes | None, value: bytes
    ) -> Awaitable[RecordMetadata]: ...


@dataclass
class Loaded:
    """What the broker has confirmed so far."""

    records: int = 0
    #: For each partition written to, the offset after the last record.
    end_offsets: dict[int, int] = field(default_factory=dict)

    def add(self, stored: RecordMetadata) -> None:
        self.records += 1
        self.end_offsets[stored.partition] = stored.offset + 1


class Pace:
    """Keeps a load at most `max_bytes` ahead of a consumer group's commits.

    For a broker that drops old records, read or not. `committed` returns the group's
    offsets by partition; it may raise to end a load whose consumer has gone.
    """

    def __init__(
        self, committed: Callable[[], Awaitable[Mapping[int, int]]], *, max_bytes: int
    ) -> None:
        self._committed = committed
        self._max_bytes = max_bytes
        self._ahead = 0
        self._stored: defaultdict[int, deque[tuple[int, int]]] = defaultdict(deque)

    def take(self, size: int) -> bool:
        """Claim room for a record, if there is any. One alone always fits."""
        if self._ahead and self._ahead + size > self._max_bytes:
            return False
        self._ahead += size
        return True

    def stored(self, partition: int, offset: int, size: int) -> None:
        """Note where a record went, so that its room is freed once the group commits it."""
        self._stored[partition].append((offset, size))

    async def wait_and_take(self, size: int) -> None:
        while not self.take(size):
            await asyncio.sleep(_POLL_SECONDS)
            for partition, committed in (await self._committed()).items():
                records = self._stored[partition]
                while records and records[0][0] < committed:
                    self._ahead -= records.popleft()[1]


async def load(
    lines: Iterable[Line],
    producer: Producer,
    topic: str,
    *,
    pace: Pace | None = None,
    on_progress: Callable[[Loaded], None] = lambda loaded: None,
) -> Loaded:
    """Send `lines` and return once the broker has confirmed them all.

    `on_progress` is called for each confirmed record. If `lines` raises, the records before
    the bad one are confirmed first, so the last progress says exactly what was stored.
    """
    sender = _Sender(producer, topic, pace, on_progress)
    try:
        for line in lines:
            await sender.send(line)
    except Exception:
        await sender.confirm_all()
        raise
    await sender.confirm_all()
    return sender.loaded


class _Unconfirmed(NamedTuple):
    """A record that the producer has taken and the broker has not yet confirmed."""

    line_number: int
    size: int
    future: Awaitable[RecordMetadata]


class _Sender:
    """Sends ahead of the broker's confirmations by a bounded amount, and counts them in order."""

    def __init__(
        self,
        producer: Producer,
        topic: str,
        pace: Pace | None,
        on_progress: Callable[[Loaded], None],
    ) -> None:
        self.loaded = Loaded()
        self._producer = producer
        self._topic = topic
        self._pace = pace
        self._on_progress = on_progress
        self._unconfirmed: deque[_Unconfirmed] = deque()
        self._unconfirmed_bytes = 0

    async def send(self, line: Line) -> None:
        size = len(line.data) + len(line.key or b"") + _RECORD_OVERHEAD
        if self._pace and not self._pace.take(size):
            await self.confirm_all()
            await self._pace.wait_and_take(size)
        try:
            future = await self._producer.send(self._topic, key=line.key, value=line.data)
        except (KafkaError, RecordTooLarge) as error:
            await self.confirm_all()
            raise self._failure(line.number, error) from error
        self._unconfirmed.append(_Unconfirmed(line.number, size, future))
        self._unconfirmed_bytes += size
        while (
            len(self._unconfirmed) > _MAX_UNCONFIRMED_RECORDS
            or self._unconfirmed_bytes > _MAX_UNCONFIRMED_BYTES
        ):
            await self._confirm_oldest()

    async def confirm_all(self) -> None:
        while self._unconfirmed:
            await self._confirm_oldest()

    async def _confirm_oldest(self) -> None:
        number, size, future = self._unconfirmed.popleft()
        self._unconfirmed_bytes -= size
        try:
            stored = await future
        except (KafkaError, RecordTooLarge) as error:
            later = [entry.future for entry in self._unconfirmed]
            self._unconfirmed.clear()
            await asyncio.gather(*later, return_exceptions=True)
            raise self._failure(number, error) from error
        self.loaded.add(stored)
        if self._pace:
            self._pace.stored(stored.partition, stored.offset, size)
        self._on_progress(self.loaded)

    def _failure(self, number: int, error: Exception) -> LoadError:
        return LoadError(
            f"The topic {self._topic!r} did not take line {number}: {error}. The "
            f"{self.loaded.records:,} records before it are stored, and some after it may be. "
            "Mend the cause and send the file from that line on."
        )
