"""Notes what Kafka's answers to fetches say of each partition, which aiokafka mostly discards."""

import math
import time
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from aiokafka import errors
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.protocol.api import Request, Response
from aiokafka.protocol.fetch import FetchRequest
from faust.types import TP

from faust_ext.adapters.aiokafka.record_batches import FetchedRecords, batch_length
from faust_ext.adapters.aiokafka.topic_ids import TopicId, identify

_IDENTIFY_SECONDS = 5.0
_SMALLEST_FETCH_BYTES = 16 * 1024
#: A reply is in memory up to this many times while asyncio and aiokafka read and parse it.
_REPLY_COPIES = 4


@dataclass(slots=True)
class LogState:
    """One partition's log, as of the last fetch that Kafka answered without an error.

    A plain record, which ``FetchReplies`` writes. ``LogStarts`` updates ``start`` between fetches.
    """

    #: The offset that the fetch asked for.
    offset: int = -1
    start: int = 0
    #: Records from here to ``highwater`` are held back by an open transaction.
    readable_end: int = 0
    highwater: int = 0
    answered_at: float = 0.0
    #: The name of the error that Kafka has answered with since.
    error: str = ""
    topic_id: TopicId | None = None
    identified_at: float = -math.inf
    #: The size of its batches, if it has more records than one fetch brings. Otherwise 0.
    backlog_batch: int = 0


class FetchReplies:
    """Keeps each partition's ``LogState``, and bounds how much is fetched ahead.

    It takes the place of one aiokafka ``Fetcher``'s client, so it sees every reply first. It runs
    on the consumer thread's loop.
    """

    def __init__(self, max_unread_bytes: int) -> None:
        self._max_unread_bytes = max_unread_bytes
        self._client: Any = None
        self._fetcher: Any = None
        self._assignment: object = None
        self._max_partition_bytes = 0
        #: The record batches in the reply that aiokafka is working through.
        self._data: dict[tuple[str, int], bytes] = {}
        #: For the present assignment. Any thread may look a partition up.
        self.logs: dict[tuple[str, int], LogState] = {}
        #: Partitions whose state has changed since the fetch loop was last told of it.
        self._changed: set[TP] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def attach(self, fetcher: Any) -> None:
        self._fetcher, self._client, fetcher._client = fetcher, fetcher._client, self
        self._max_partition_bytes = fetcher._max_partition_fetch_bytes
        most = max(self._max_unread_bytes // _REPLY_COPIES, self._max_partition_bytes)
        fetcher._fetch_max_bytes = min(fetcher._fetch_max_bytes, most)
        stock = fetcher._proc_fetch_request

        async def fetch(assignment: object, node: int, request: object) -> object:
            self.follow(assignment)
            try:
                return await stock(assignment, node, request)
            finally:
                self._use_our_reader()

        fetcher._proc_fetch_request = fetch

    def follow(self, assignment: object) -> None:
        """Forget what was learnt under another assignment."""
        if assignment is not self._assignment:
            self._assignment, self.logs, self._changed = assignment, {}, set()

    def report_again(self, tp: TP) -> None:
        """Have ``take_changed`` give this partition, if Kafka has answered for it at all."""
        if tp in self.logs:
            self._changed.add(tp)

    def mark_reported(self, tp: TP) -> None:
        self._changed.discard(tp)

    def take_changed(self, among: Container[TP]) -> list[TP]:
        """Those whose state the fetch loop has yet to hear of. They then count as reported."""
        taken = [tp for tp in self._changed if tp in among]
        self._changed.difference_update(taken)
        return taken

    def has_leader(self, tp: TP) -> bool:
        return self._client.cluster.leader_for_partition(tp) not in (None, -1)

    async def send(self, node: int, request: Request, **options: int) -> Response:
        assignment = self._assignment
        reply = await self._client.send(node, request, **options)
        if isinstance(request, FetchRequest) and assignment is self._assignment:
            await self._check_identities(node, reply)
            self._note(request, reply)
            self._limit_prefetching()
        return reply

    async def _check_identities(self, node: int, reply: Response) -> None:
        """Refresh topic ids. A topic that was made again serves old offsets without an error."""
        now = time.monotonic()
        answered: list[tuple[str, LogState]] = []
        for topic, partitions in reply.topics:
            for number, code, *_ in partitions:
                log = self.logs.get((topic, number))
                if log is None:
                    log = self.logs[topic, number] = LogState()
                if not code:
                    answered.append((topic, log))
        if any(log.error or now - log.identified_at >= _IDENTIFY_SECONDS for _, log in answered):
            found = await identify(self._client, node, {topic for topic, _ in answered})
            for topic, log in answered:
                log.identified_at = now
                if topic in found and found[topic].id not in (None, log.topic_id):
                    log.topic_id, log.offset = found[topic].id, -1

    def _note(self, request: FetchRequest, reply: Response) -> None:
        now, version = time.monotonic(), reply.API_VERSION
        committed_only = bool(self._fetcher._isolation_level)
        asked = {(topic, each[0]): each for topic, wanted in request.topics for each in wanted}
        for topic, partitions in reply.topics:
            for index, fields in enumerate(partitions):
                tp = topic, fields[0]
                if (log := self.logs.get(tp)) is None:
                    continue
                if fields[1]:
                    log.error = errors.for_code(fields[1]).__name__
                    continue
                _, offset, max_bytes = asked[tp]
                highwater, data = fields[2], fields[-1] or b""
                end = fields[3] if committed_only and fields[3] >= 0 else highwater
                if offset != log.offset or highwater != log.highwater or log.error:
                    self._changed.add(TP(*tp))
                log.offset, log.readable_end, log.highwater = offset, end, highwater
                log.start = fields[4] if version >= 5 else 0
                log.answered_at, log.error = now, ""
                if data and (first := batch_length(data)):
                    self._data[tp] = data
                    log.backlog_batch = first if 2 * len(data) >= max_bytes else 0
                    continue
                log.backlog_batch = max(1, log.backlog_batch) if offset < end else 0
                # Kafka sends an oversize batch whole once its partition is first in a request.
                # Given only its beginning, aiokafka would skip a record.
                if fields[-1] != b"":
                    partitions[index] = (*fields[:-1], b"")

    def _limit_prefetching(self) -> None:
        """aiokafka keeps one reply for each partition, so many backlogs must share the memory."""
        batches = [log.backlog_batch for log in self.logs.values() if log.backlog_batch]
        share = self._max_unread_bytes // max(1, len(batches))
        size = max(share, _SMALLEST_FETCH_BYTES, *batches)
        self._fetcher._max_partition_fetch_bytes = min(size, self._max_partition_bytes)

    def _use_our_reader(self) -> None:
        """Swap in our reader for the records that aiokafka has just stored.

        aiokafka does not yield between ``send``'s return and this, so nobody has read any yet.
        """
        while self._data:
            tp, data = self._data.popitem()
            result = self._fetcher._records.get(tp)
            stock = getattr(result, "_partition_records", None)
            if isinstance(stock, PartitionRecords):
                result._partition_records = FetchedRecords(stock, data)
