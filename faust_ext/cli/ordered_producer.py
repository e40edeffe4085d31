"""A producer for one topic whose batches shrink to that topic's size limit, and stay in order."""

import asyncio
from collections import deque
from typing import NamedTuple

from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Admin, Outgoing
from faust_ext.cli.target import CommandError, partitions_of, refuse_hidden


class Stored(NamedTuple):
    """Where Kafka put a record."""

    partition: int
    offset: int


class OrderedProducer:
    """Keeps one batch in flight for each partition, so that records are stored in order.

    Once a record is refused, those queued for its partition fail too, and ``send`` raises.
    """

    def __init__(self, admin: Admin, partitions: list[TP]) -> None:
        self._admin = admin
        self._numbers = [tp.partition for tp in partitions]
        self._queues: dict[TP, deque[Outgoing]] = {tp: deque() for tp in partitions}
        self._futures: dict[TP, deque[asyncio.Future[Stored]]] = {tp: deque() for tp in partitions}
        self._refusal: Exception | None = None
        self._writer: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, admin: Admin, topic: str) -> "OrderedProducer":
        await refuse_hidden(admin, topic)
        if not (partitions := partitions_of(topic, await admin.topics())):
            raise CommandError(f"Kafka lists no partitions of {topic} just now. Try again.")
        return cls(admin, partitions)

    async def send(
        self, topic: str, *, key: bytes | None, value: bytes | None
    ) -> asyncio.Future[Stored]:
        if self._refusal is not None:
            raise self._refusal
        tp = TP(topic, self._admin.partition_for(key, self._numbers))
        future: asyncio.Future[Stored] = asyncio.get_running_loop().create_future()
        self._queues[tp].append((key, value, ()))
        self._futures[tp].append(future)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return future

    async def _write(self) -> None:
        while any(self._queues.values()):
            try:
                outcomes = await self._admin.write_some(self._queues)
            except Exception as error:
                outcomes = dict.fromkeys(self._queues, error)
            for tp, outcome in outcomes.items():
                if isinstance(outcome, Exception):
                    self._refuse(tp, outcome)
                    continue
                for offset in outcome:
                    if not (future := self._futures[tp].popleft()).cancelled():
                        future.set_result(Stored(tp.partition, offset))

    def _refuse(self, tp: TP, error: Exception) -> None:
        self._refusal = error
        self._queues[tp].clear()
        while self._futures[tp]:
            if not (future := self._futures[tp].popleft()).cancelled():
                future.set_exception(error)
