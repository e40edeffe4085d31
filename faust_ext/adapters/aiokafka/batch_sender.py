"""The one writer through which everything goes to Kafka.

Each partition has a queue, and each broker has at most one request under way, which carries a
batch from every queue that it leads. A batch is tried until Kafka stores it or refuses it for
good, however long that takes. Its sequence numbers let the broker tell a repeat from a new one.

An entry that is *fenced* goes out only while the lease holds. Without it, the entry waits until
the worker knows whether its partitions are still its own, and is then sent or dropped.
"""

import asyncio
import contextvars
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from aiokafka import errors
from aiokafka.protocol.api import Response
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from faust.types import TP

from faust_ext.adapters.aiokafka.connections import SILENCE_SECONDS, UNANSWERED, UNSUPPORTED, Client
from faust_ext.adapters.aiokafka.error_codes import error_name
from faust_ext.adapters.aiokafka.write_queue import NO_PRODUCER_ID, Entry, WriteQueue
from faust_ext.common.text import counted
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.waits import Waits

log = logging.getLogger("faust_ext.transport.writer")

_TICK_SECONDS = 0.05
_LONGEST_BACKOFF = 1.0
#: A shorter wait, as for a new leader, is routine and stays out of health and the log.
_REPORT_AFTER_SECONDS = 5.0
_MAX_REASONS = 3
#: About 10 s, which is ample for every broker to hear of a partition that was added.
_TRIES_WITHOUT_PARTITION = 13
#: How long a broker may wait for its replicas. It must answer before we drop it as silent.
_REPLICATION_MS = int(SILENCE_SECONDS * 2 / 3 * 1000)

# Kafka's error codes. Any other is taken for an outage, and waited out.
_STORED = {0, 46}
#: One record of the batch is corrupt, too large or invalid, or has a bad timestamp.
_BAD_RECORD = {2, 10, 18, 32, 87}
#: A bad topic name, bad acks, no permission to write, a policy, or a codec that the broker lacks.
_BAD_REQUEST = {17, 21, 29, 44, 76}
#: The broker has lost track of our sequence numbers.
_BAD_SEQUENCE = {45, 47, 59, 90}
#: An old broker refuses idempotence, for lack of an ACL or for the topic's message format.
_NO_IDEMPOTENCE = {31, 43}


@dataclass(frozen=True)
class SenderOptions:
    """The app's ``producer_*`` settings, as the sender needs them."""

    acks: int
    #: Seconds.
    linger: float
    batch_bytes: int
    request_bytes: int
    #: Kafka's number for the compression.
    codec: int


class BatchSender:
    """Sends each partition's queued records to its leader, and tells their callbacks the outcome.

    Make and use it on the event loop's thread. ``on_answer`` is called for each answered request,
    with the time at which it was sent.
    """

    _transactional_id: str | None = None

    def __init__(
        self,
        client: Client,
        options: SenderOptions,
        faults: FaultHandler,
        lease: Lease,
        waits: Waits,
        slow_seconds: float,
        on_answer: Callable[[float], None],
    ) -> None:
        self._faults = faults
        self._lease = lease
        self._waits = waits
        self._report_after = min(_REPORT_AFTER_SECONDS, slow_seconds)
        self._client = client
        self._options = options
        self._loop = asyncio.get_running_loop()
        #: Empty, so that sending does not count as part of the record that woke the sender.
        self._context = contextvars.Context()
        self._queues: dict[tuple[str, int], WriteQueue] = {}
        #: The queues that have entries, the one that was served longest ago first.
        self._filled: dict[WriteQueue, None] = {}
        #: By broker, the request under way and the queues that it serves.
        self._requests: dict[int, tuple[asyncio.Task[None], list[WriteQueue]]] = {}
        self._producer_id: int | None = None
        self._woken = False
        self._timer: asyncio.TimerHandle | None = None
        self._on_answer = on_answer
        #: Records and bytes that Kafka has not yet answered for.
        self.waiting = self.size = 0

    def sibling(self) -> "BatchSender":
        """Another sender on the same connections, which does not linger or show in health."""
        options, unseen = replace(self._options, linger=0.0), Waits()
        return BatchSender(
            self._client, options, self._faults, self._lease, unseen, math.inf, lambda began: None
        )

    def add(self, topic: str, partition: int, entry: Entry) -> WriteQueue:
        queue = self._queues.get((topic, partition))
        if queue is None:
            queue = self._queues[topic, partition] = self._new_queue(TP(topic, partition))
            self._client.add_topic(topic)
        if not queue.entries:
            queue.start_lingering()
            self._filled[queue] = None
            self.wake()
        # Hot path: the queue's fields are changed here to save a call for each record.
        queue.entries.append(entry)
        queue.size += entry.size
        queue.fenced += entry.fenced
        self.waiting += 1
        self.size += entry.size
        return queue

    def _new_queue(self, tp: TP) -> WriteQueue:
        return WriteQueue(tp)

    @property
    def has_fenced(self) -> bool:
        return any(queue.fenced for queue in self._filled)

    async def flush(self) -> None:
        """Return once Kafka has answered for all that was added before the call."""
        for queue, flush in [(each, each.begin_flush()) for each in self._filled]:
            while flush.left and queue.entries:
                queue.stop_lingering(self._options.linger)
                await asyncio.sleep(_TICK_SECONDS / 10)

    def take_fenced(self) -> list[tuple[TP, Entry]]:
        """Remove every fenced entry, unsent. Their callbacks are not called."""
        self.recall_fenced()
        taken = []
        for queue in [queue for queue in self._filled if queue.fenced]:
            taken += [(queue.tp, entry) for entry in self._remove(queue, queue.take_fenced)]
        self.wake()
        return taken

    def close(self) -> None:
        for task, _ in self._requests.values():
            task.cancel()
        if self._timer is not None:
            self._timer.cancel()
        for queue in self._filled:
            queue.clear()
        self._filled.clear()
        self.waiting = self.size = 0
        self._waits.report_held_writes(())

    def wake(self) -> None:
        """Look for something to send, once the running callback has added all that it has."""
        if not self._woken:
            self._woken = True
            dispatch = self._faults.guarded("writing to Kafka", self._dispatch)
            self._loop.call_soon(dispatch, context=self._context)

    def _dispatch(self) -> None:
        self._woken = False
        now, lapsed = time.monotonic(), self._lease.lapsed
        if lapsed:
            self.recall_fenced()
        due: defaultdict[int, list[WriteQueue]] = defaultdict(list)
        wake_at = now + _TICK_SECONDS
        for queue in list(self._filled):
            if queue.in_flight or (lapsed and queue.fenced):
                continue
            lingers = queue.size < self._options.batch_bytes
            start_at = max(queue.retry_at, queue.moved_at + self._options.linger * lingers)
            if start_at > now:
                wake_at = min(wake_at, start_at)
            elif (leader := self._client.cluster.leader_for_partition(queue.tp)) in (None, -1):
                self._wait_for_leader(queue)
            elif leader not in self._requests:
                due[leader].append(queue)
        for leader, queues in due.items():
            task = self._faults.spawn("a write to Kafka", self._write(leader))
            self._requests[leader] = task, queues
            for queue in queues:
                queue.request_began()
        self._report(now, lapsed)
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_later(wake_at - now, self.wake) if self._filled else None

    def _wait_for_leader(self, queue: WriteQueue) -> None:
        topic, partition = queue.tp
        listed = self._client.cluster.partitions_for_topic(topic)
        if not listed:
            self._retry(queue, "Kafka does not list the topic")
        elif partition in listed:
            self._retry(queue, "it has no leader")
        elif queue.failures < _TRIES_WITHOUT_PARTITION:
            self._retry(queue, "Kafka does not list the partition")
        else:
            # The topic has been made again with fewer partitions. The source records fail, and
            # their retries choose among those that are left.
            message = f"{topic} has no partition {partition} any more"
            self._refuse(queue, queue.take_all, errors.UnknownTopicOrPartitionError(message))

    def recall_fenced(self) -> None:
        """Break off the requests that carry fenced entries, which stay queued."""
        for node, (task, queues) in list(self._requests.items()):
            if any(queue.fenced for queue in queues):
                task.cancel()
                self._end_request(node)
                self._client.disconnect(node)

    def _end_request(self, node: int) -> None:
        for queue in self._requests.pop(node)[1]:
            queue.request_ended()
        self.wake()

    async def _write(self, node: int) -> None:
        queues, reply = self._requests[node][1], None
        try:
            if not await self._client.ready(node):
                raise errors.NodeNotReadyError
            if self._producer_id is None:
                self._producer_id = await self._ask_for_producer_id(node)
            # _batches checks the lease, which could lapse during any await before the send.
            if batches := self._batches(queues):
                began = time.monotonic()
                reply = await self._client.send(node, self._request(batches))
        except UNANSWERED as error:
            for queue in queues:
                self._retry(queue, self._client.last_error or type(error).__name__)
        if reply is not None:
            self._on_answer(began)
            self._read_reply(reply, batches)
        self._end_request(node)

    async def _ask_for_producer_id(self, node: int) -> int:
        try:
            reply = await self._client.send(node, InitProducerIdRequest(None, 0))
            code = reply.error_code
        except UNSUPPORTED:
            code = errors.UnsupportedVersionError.errno
        if not code:
            return int(reply.producer_id)
        if errors.for_code(code).retriable:
            raise errors.for_code(code)
        _warn_of_repeats(code)
        return NO_PRODUCER_ID

    def _batches(self, queues: list[WriteQueue]) -> dict[TP, WriteQueue]:
        options, lapsed = self._options, self._lease.lapsed
        batches: dict[TP, WriteQueue] = {}
        room = options.request_bytes
        for queue in queues:
            if lapsed and queue.fenced:
                continue
            try:
                room -= len(queue.encode(self._producer_id, options.batch_bytes, options.codec))
            except Exception as error:
                self._refuse(queue, queue.take_batch, error)
                continue
            if room < 0 and batches:
                break
            batches[queue.tp] = queue
            self._filled[queue] = self._filled.pop(queue)  # the others come first next time
        return batches

    def _request(self, batches: dict[TP, WriteQueue]) -> ProduceRequest:
        topics = defaultdict(list)
        for (topic, partition), queue in batches.items():
            topics[topic].append((partition, queue.batch))
            queue.batch_sent()
        fields = self._transactional_id, self._options.acks, _REPLICATION_MS
        return ProduceRequest(*fields, list(topics.items()))

    def _read_reply(self, reply: Response, batches: dict[TP, WriteQueue]) -> None:
        for topic, partitions in reply.topics:
            for partition, code, offset, *more in partitions:
                queue = batches[TP(topic, partition)]
                if code in _STORED:
                    append_time, log_start = [*more, -1, -1][:2]  # old versions lack them
                    self._accept(queue, offset, append_time, log_start)
                else:
                    self._read_error(queue, code)

    def _accept(self, queue: WriteQueue, first: int, append_time: int, log_start: int) -> None:
        tp, take = queue.tp, partial(queue.take_written, append_time, log_start)
        for count, entry in enumerate(self._remove(queue, take)):
            entry.callback.written(tp, first + count if first >= 0 else -1)

    def _read_error(self, queue: WriteQueue, code: int) -> None:
        if code in _BAD_RECORD | _BAD_REQUEST:
            queue.batch_rejected()
        if code in _BAD_RECORD and queue.batch_count > 1:
            queue.split_batch()
        elif queue.idempotent and code in _BAD_SEQUENCE | _NO_IDEMPOTENCE:
            if code in _NO_IDEMPOTENCE or queue.numbering_just_restarted:
                queue.give_up_idempotence()
                _warn_of_repeats(code)
            queue.restart_numbering()
        elif code in _BAD_RECORD | _BAD_REQUEST | _NO_IDEMPOTENCE:
            place = f"{queue.tp.topic}[{queue.tp.partition}]"
            error = errors.for_code(code)(f"{place} answered {error_name(code)}")
            self._refuse(queue, queue.take_batch, error)
        else:
            self._retry(queue, error_name(code))

    def _refuse(self, queue: WriteQueue, take: Callable[[], list[Entry]], error: Exception) -> None:
        for entry in self._remove(queue, take):
            entry.callback.refused(error)

    def _remove(self, queue: WriteQueue, take: Callable[[], list[Entry]]) -> list[Entry]:
        size = queue.size
        entries = take()
        self.waiting -= len(entries)
        self.size -= size - queue.size
        if not queue.entries:
            del self._filled[queue]
        return entries

    def _retry(self, queue: WriteQueue, error: str) -> None:
        queue.back_off(error, first=2 * _TICK_SECONDS, longest=_LONGEST_BACKOFF)
        self._client.force_metadata_update()

    def _report(self, now: float, lapsed: bool) -> None:
        limit = self._report_after
        late = [q for q in self._filled if now - q.moved_at >= limit + self._options.linger]
        describe = partial(_describe, now, lapsed)
        reasons = list(map(describe, sorted(late, key=lambda q: q.moved_at)[:_MAX_REASONS]))
        if len(late) > _MAX_REASONS:
            reasons.append(f"writes to {len(late) - _MAX_REASONS} more partitions are waiting")
        if reasons and not self._waits.held_writes:
            log.warning("%s. Retrying; the source records stay uncommitted.", reasons[0])
        self._waits.report_held_writes(reasons)


def _describe(now: float, lapsed: bool, queue: WriteQueue) -> str:
    cause = queue.error or "no answer from its leader"
    if lapsed and queue.fenced:
        cause = "held until the worker has rejoined its group"
    return (
        f"waiting {now - queue.moved_at:.0f} s to write {counted(len(queue.entries), 'record')} "
        f"to {queue.tp.topic}[{queue.tp.partition}] ({cause})"
    )


def _warn_of_repeats(code: int) -> None:
    log.warning(
        "Kafka does not allow idempotent writes here (%s), so a write whose answer is lost may be "
        "stored twice. Brokers before 2.8 need the IdempotentWrite right on the cluster.",
        error_name(code),
    )
