"""Notes what Kafka's answers to fetches say of each partition, which aiokafka mostly discards."""

import math
import time
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Literal

from aiokafka import errors
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.protocol.api import Request, Response
from aiokafka.protocol.fetch import FetchRequest
from faust.types import TP

from faust_ext.adapters.aiokafka.record_batches import FetchedRecords, batch_length, bytes_a_record
from faust_ext.adapters.aiokafka.topic_ids import TopicId, identify

_IDENTIFY_SECONDS = 5.0
_SMALLEST_FETCH_BYTES = 16 * 1024
#: A round of fetches that brings so many is no limit on speed, even from a distant broker.
_ENOUGH_RECORDS = 16_000
#: A reply is in memory up to this many times while asyncio and aiokafka read and parse it.
_REPLY_COPIES = 4

#: A fetch has failed if it got no answer, or for any partition an error or another replica.
Outcome = Literal["news", "nothing new", "failed"]
#: One partition's part of a reply. Its length depends on the version.
_Fields = tuple[Any, ...]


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
    #: Bytes that each of its latest records took in a reply.
    record_size: int = 0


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
        self._backlogs_changed = False
        self._outcome: Outcome = "failed"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def attach(self, fetcher: Any) -> None:
        self._fetcher, self._client, fetcher._client = fetcher, fetcher._client, self
        self._max_partition_bytes = fetcher._max_partition_fetch_bytes
        most = max(self._max_unread_bytes // _REPLY_COPIES, self._max_partition_bytes)
        fetcher._fetch_max_bytes = min(fetcher._fetch_max_bytes, most)

    def follow(self, assignment: object) -> None:
        """Forget what was learnt under another assignment."""
        if assignment is not self._assignment:
            self._assignment, self.logs, self._changed = assignment, {}, set()
            self._backlogs_changed = True

    def report_again(self, tp: TP) -> None:
        """Have ``take_changed`` give this partition, if Kafka has answered for it at all."""
        if tp in self.logs:
            self._changed.add(tp)

    @property
    def has_changed(self) -> bool:
        return bool(self._changed)

    def mark_reported(self, tp: TP) -> None:
        self._changed.discard(tp)

    def take_changed(self, among: Container[TP]) -> list[TP]:
        """Those whose state the fetch loop has yet to hear of. They then count as reported."""
        taken = [tp for tp in self._changed if tp in among]
        self._changed.difference_update(taken)
        return taken

    def has_leader(self, tp: TP) -> bool:
        return self._client.cluster.leader_for_partition(tp) not in (None, -1)

    def take_outcome(self) -> Outcome:
        """That of the fetch that aiokafka has just worked through."""
        outcome, self._outcome = self._outcome, "failed"
        return outcome

    async def send(self, node: int, request: Request, **options: int) -> Response:
        assignment = self._assignment
        reply = await self._client.send(node, request, **options)
        if isinstance(request, FetchRequest) and assignment is self._assignment:
            if self._needs_identities(reply):
                await self._check_identities(node, reply)
            self._note(request, reply)
            if self._backlogs_changed:
                self._limit_prefetching()
        return reply

    def _needs_identities(self, reply: Response) -> bool:
        logs, lately = self.logs, time.monotonic() - _IDENTIFY_SECONDS
        due = False
        for topic, partitions in reply.topics:
            for fields in partitions:
                if (log := logs.get((topic, fields[0]))) is None:
                    log = logs[topic, fields[0]] = LogState()
                if not fields[1] and (log.error or log.identified_at <= lately):
                    due = True
        return due

    async def _check_identities(self, node: int, reply: Response) -> None:
        """Refresh topic ids. A topic that was made again serves old offsets without an error."""
        now = time.monotonic()
        answered = [
            (topic, self.logs[topic, fields[0]])
            for topic, partitions in reply.topics
            for fields in partitions
            if not fields[1]
        ]
        found = await identify(self._client, node, {topic for topic, _ in answered})
        for topic, log in answered:
            log.identified_at = now
            if topic in found and found[topic].id not in (None, log.topic_id):
                log.topic_id, log.offset = found[topic].id, -1

    def _note(self, request: FetchRequest, reply: Response) -> None:
        """It also takes the partitions with nothing new out of both, to save aiokafka work."""
        now = time.monotonic()
        has_starts, has_replicas = reply.API_VERSION >= 5, reply.API_VERSION >= 11
        committed_only = bool(self._fetcher._isolation_level)
        asked, trimmed = dict(request.topics), []
        failed = bool(getattr(reply, "error_code", 0))
        for topic, partitions in reply.topics:
            wanted, news = {each[0]: each for each in asked[topic]}, []
            for fields in partitions:
                if (log := self.logs.get((topic, fields[0]))) is None or fields[1]:
                    if log is not None:
                        log.error = errors.for_code(fields[1]).__name__
                    news.append(fields)
                    failed = True
                    continue
                _, offset, max_bytes = wanted[fields[0]]
                highwater = fields[2]
                end = fields[3] if committed_only and fields[3] >= 0 else highwater
                changed = offset != log.offset or highwater != log.highwater or log.error
                log.offset, log.readable_end, log.highwater = offset, end, highwater
                log.start = fields[4] if has_starts else 0
                log.answered_at, log.error = now, ""
                if changed:
                    self._changed.add(TP(topic, fields[0]))
                elsewhere = has_replicas and fields[6] >= 0
                failed |= elsewhere
                if changed or fields[-1] or offset < end or log.backlog_batch or elsewhere:
                    news.append(self._note_batches(topic, fields, log, max_bytes))
            partitions[:] = news
            trimmed.append((topic, [wanted[fields[0]] for fields in news]))
        if not failed:
            request._topics = trimmed
        has_news = any(partitions for _, partitions in reply.topics)
        self._outcome = "failed" if failed else "news" if has_news else "nothing new"

    def _note_batches(self, topic: str, fields: _Fields, log: LogState, most: int) -> _Fields:
        """Gives the partition's part of the reply as aiokafka should see it."""
        data, before = fields[-1] or b"", log.backlog_batch
        if first := batch_length(data):
            self._data[topic, fields[0]] = data
            log.backlog_batch = first if 2 * len(data) >= most else 0
            log.record_size = bytes_a_record(data)
        else:
            log.backlog_batch = max(1, before) if log.offset < log.readable_end else 0
            # Kafka sends an oversize batch whole once its partition is first in a request.
            # Given only its beginning, aiokafka would skip a record.
            fields = (*fields[:-1], b"")
        self._backlogs_changed |= log.backlog_batch != before
        return fields

    def _limit_prefetching(self) -> None:
        """aiokafka keeps one reply for each partition, so many backlogs must share the memory."""
        self._backlogs_changed = False
        backlogs = [log for log in self.logs.values() if log.backlog_batch]
        enough = _ENOUGH_RECORDS * max((log.record_size for log in backlogs), default=0)
        share = min(self._max_unread_bytes, enough or math.inf) // max(1, len(backlogs))
        size = max(share, _SMALLEST_FETCH_BYTES, *(log.backlog_batch for log in backlogs))
        self._fetcher._max_partition_fetch_bytes = min(size, self._max_partition_bytes)

    def use_our_reader(self) -> int:
        """Swap in our reader for each partition that aiokafka has just stored, and count those.

        aiokafka does not yield between ``send``'s return and this, so nobody has read any yet.
        """
        count = 0
        while self._data:
            tp, data = self._data.popitem()
            result = self._fetcher._records.get(tp)
            stock = getattr(result, "_partition_records", None)
            if isinstance(stock, PartitionRecords):
                result._partition_records = FetchedRecords(stock, data)
                count += 1
        return count
