"""A transactional producer, whose offsets the consumer group's generation fences (KIP-447).

Its transactional id is new for each run of a worker, so nobody else ever uses it. It aborts by
asking for a new epoch, which also makes Kafka refuse any request of the old one that arrives late.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from aiokafka import errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.api import Response
from aiokafka.protocol.transaction import InitProducerIdRequest
from faust.types import TP

from faust_ext.adapters.aiokafka.by_topic import by_topic
from faust_ext.adapters.aiokafka.connections import Client, detached
from faust_ext.adapters.aiokafka.coordinators import Coordinator
from faust_ext.adapters.aiokafka.error_codes import (
    BAD_TRANSACTION_TIMEOUT,
    FENCED_INSTANCE,
    GROUP_FORBIDDEN,
    NOT_ATTEMPTED,
    TOPIC_FORBIDDEN,
    TRANSACTIONAL_ID_FORBIDDEN,
    UNKNOWN_TOPIC,
    error_name,
)
from faust_ext.adapters.aiokafka.group import GroupClient, commit_failure
from faust_ext.adapters.aiokafka.lost_markers import OFFSETS, LostMarkers
from faust_ext.adapters.aiokafka.transaction_requests import (
    FencedOffsetCommit,
    StableOffsetFetch,
    ask_to_add_group,
    ask_to_add_partitions,
    ask_to_end,
    own_code,
)
from faust_ext.adapters.aiokafka.transaction_sender import Identity, TransactionSender, write_all
from faust_ext.consumer.ports import Membership, OutcomeUnknown
from faust_ext.core.offsets.checkpoint import Commit
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.ports import WriteFailed, WritesRefused
from faust_ext.errors import ConfigurationError
from faust_ext.worker.waits import Waits

T = TypeVar("T")

#: What a commit is answered with once the broker has aborted its transaction.
_ABORTED = {47, 48, 90}
_NO_SUCH_PARTITION = 2**31 - 1
_RETRY_SECONDS = 0.2


def by_partition(writes: Iterable[Write]) -> dict[TP, list[Write]]:
    found: defaultdict[tuple[str, int], list[Write]] = defaultdict(list)
    for write in writes:
        found[write.topic, write.partition].append(write)
    return {TP(*place): some for place, some in found.items()}


class KafkaTransactions:
    """The ``Transactions`` port. A transaction lasts for at most ``timeout`` seconds.

    ``client`` is a function, since the app's producer has none until it starts.
    """

    def __init__(
        self,
        client: Callable[[], Client],
        transactional_id: str,
        timeout: float,
        *,
        group: GroupClient,
        group_id: str,
        instance_id: str | None,
        waits: Waits,
        new_sender: Callable[[Identity], TransactionSender],
    ) -> None:
        self._client = client
        self._id = transactional_id
        self._timeout = timeout
        self._group = group
        self._group_id = group_id
        self._instance_id = instance_id
        self._waits = waits
        self._new_sender = new_sender
        self._coordinator = Coordinator(client, CoordinationType.TRANSACTION, transactional_id)
        self._group_coordinator = Coordinator(client, CoordinationType.GROUP, group_id)
        self._markers = LostMarkers(client, self._coordinator, group_id)
        self._epoch: asyncio.Task[tuple[Identity, TransactionSender]] | None = None
        #: When the open transaction must be over, and the partitions that it has.
        self._deadline: float | None = None
        self._partitions: set[TP] = set()
        #: A request to end it may still be on its way, and could end the next one.
        self._end_unanswered = False
        self._trouble = ""

    async def start(self) -> Identity:
        """Waits out an outage."""
        return (await self._current_epoch())[0]

    async def _current_epoch(self) -> tuple[Identity, TransactionSender]:
        self._epoch = self._epoch or detached(self._new_epoch())
        return await asyncio.shield(self._epoch)

    async def _new_epoch(self) -> tuple[Identity, TransactionSender]:
        request = InitProducerIdRequest(self._id, round(self._timeout * 1000))

        async def ask() -> Identity:
            while True:
                reply = await self._coordinator.ask(request, own_code, time.monotonic() + 1)
                self._check_init(reply.error_code)
                identity = Identity(self._id, reply.producer_id, reply.producer_epoch)
                if not self._markers.due:
                    return identity
                await self._wait_for_leader_of_offsets()
                await self._markers.write_some(identity)

        identity = await self._until_answered("the coordinator of transactions", ask)
        self._partitions = set()
        return identity, self._new_sender(identity)

    async def _wait_for_leader_of_offsets(self) -> None:
        if OFFSETS in self._markers.due:
            with contextlib.suppress(errors.GroupAuthorizationFailedError):
                await self.stable_commits(())

    async def _new_epoch_after_commit(
        self, identity: Identity, written: set[TP]
    ) -> tuple[Identity, TransactionSender]:
        """Nobody waits for that commit's answer any more, but it says which markers are due."""
        code = await self._until_answered(
            "the coordinator of transactions",
            lambda: ask_to_end(self._coordinator, identity, commit=True),
        )
        if not code or code in _ABORTED:
            self._markers.note_end(written, committed=not code)
        else:  # Kafka no longer knows, so neither kind of marker is safe
            self._markers.forget(written)
        return await self._new_epoch()

    async def _until_answered(self, what: str, ask: Callable[[], Awaitable[T]]) -> T:
        """For a request that does no harm if it arrives twice."""
        with self._waits.on(what) as wait:
            while True:
                try:
                    answer = await ask()
                except WriteFailed as failure:
                    self._trouble = str(failure)
                    wait.note_error(self._trouble)
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    self._trouble = ""
                    return answer

    def _check_init(self, code: int) -> None:
        if code == TRANSACTIONAL_ID_FORBIDDEN:
            raise errors.TransactionalIdAuthorizationFailed(self._id)
        if code == BAD_TRANSACTION_TIMEOUT:
            raise ConfigurationError(
                f"ext_transaction_timeout={self._timeout:g} is above the brokers' "
                "transaction.max.timeout.ms. Lower the one or raise the other."
            )
        if code:
            raise WriteFailed(error_name(code))

    def abort(self) -> None:
        if self._deadline is None:
            return
        committing, self._deadline, self._end_unanswered = self._end_unanswered, None, False
        if (epoch := self._epoch) is None or not epoch.done():
            return
        self.close()
        written = self._markers.take_written()
        if committing:
            self._epoch = detached(self._new_epoch_after_commit(epoch.result()[0], written))
        else:
            self._markers.note_end(written, committed=False)
            self._epoch = detached(self._new_epoch())

    def close(self) -> None:
        epoch, self._epoch = self._epoch, None
        if epoch is not None and not epoch.cancel() and epoch.exception() is None:
            epoch.result()[1].close()

    async def _in_time(self, step: Callable[[Identity, TransactionSender], Awaitable[T]]) -> T:
        """Take a step of the open transaction, or the first of a new one."""
        sender = None

        async def run() -> T:
            nonlocal sender
            identity, sender = await self._current_epoch()
            return await step(identity, sender)

        self._deadline = self._deadline or time.monotonic() + self._timeout
        # Not wait_for, which can lose a cancellation. The caller would go on after its abort.
        task = detached(run())
        try:
            await asyncio.wait([task], timeout=self._deadline - time.monotonic())
        finally:
            late = task.cancel()
        if late:
            cause = (sender and sender.trouble) or self._trouble or "no answer from a coordinator"
            raise WriteFailed(f"ext_transaction_timeout passed, {cause}")
        return task.result()

    async def write(self, writes: Sequence[Write]) -> None:
        partitions = by_partition(writes)

        async def write(identity: Identity, sender: TransactionSender) -> None:
            await self._add_partitions(identity, partitions)
            self._markers.note_writes(partitions)
            await write_all(sender, partitions)

        await self._in_time(write)

    async def _add_partitions(self, identity: Identity, writes: Mapping[TP, list[Write]]) -> None:
        # A broker may not have heard of a new topic yet. After this long, it has been deleted.
        missing_at = time.monotonic() + self._timeout / 2
        while new := writes.keys() - self._partitions:
            codes = await ask_to_add_partitions(self._coordinator, identity, new)
            refused = {tp: code for tp, code in codes.items() if code not in (0, NOT_ATTEMPTED)}
            if not refused:
                self._partitions |= new
                return
            tp, code = min(refused.items(), key=lambda entry: entry[1] == UNKNOWN_TOPIC)
            answer = f"{tp.topic}[{tp.partition}] answered {error_name(code)}"
            if code == UNKNOWN_TOPIC and time.monotonic() < missing_at:
                self._client().force_metadata_update()
                await asyncio.sleep(_RETRY_SECONDS)
            elif code in (UNKNOWN_TOPIC, TOPIC_FORBIDDEN):
                alike = [w for each in refused if refused[each] == code for w in writes[each]]
                raise WritesRefused(alike, errors.for_code(code)(answer))
            else:
                raise WriteFailed(answer)

    async def forbidden_topics(self, topics: Collection[str]) -> list[str]:
        """Those that it may not write. Asking for a partition that none has begins nothing."""
        tps = [TP(topic, _NO_SUCH_PARTITION) for topic in topics]
        identity = await self.start()
        codes = await self._until_answered(
            "the coordinator of transactions",
            lambda: ask_to_add_partitions(self._coordinator, identity, tps),
        )
        return sorted(tp.topic for tp, code in codes.items() if code == TOPIC_FORBIDDEN)

    async def add_offsets(self, membership: Membership, commits: Mapping[TP, Commit]) -> None:
        try:
            # Read now, while the caller knows that these partitions are its own in it.
            member, generation = self._group.commits_as(membership)
        except errors.KafkaError as refusal:
            raise commit_failure(refusal) from None
        topics: dict[str, list[object]] = {}
        for (topic, number), commit in commits.items():
            topics.setdefault(topic, []).append((number, commit.offset, -1, commit.metadata, {}))

        def codes(reply: Response) -> list[int]:
            return [code for _, each, _ in reply.topics for _, code, _ in each]

        async def add(identity: Identity, sender: TransactionSender) -> int:
            if code := await ask_to_add_group(self._coordinator, identity, self._group_id):
                return code
            self._markers.note_offsets()
            fields = self._id, self._group_id, *identity[1:], generation, member, self._instance_id
            request = FencedOffsetCommit(*fields, [(*each, {}) for each in topics.items()], {})
            return max(codes(await self._group_coordinator.ask(request, codes, math.inf)), key=abs)

        if code := await self._in_time(add):
            code = errors.UnknownMemberIdError.errno if code == FENCED_INSTANCE else code
            error = errors.for_code(code)(f"the offsets of {self._group_id}: {error_name(code)}")
            if code in (TOPIC_FORBIDDEN, GROUP_FORBIDDEN, TRANSACTIONAL_ID_FORBIDDEN):
                raise error
            known = code in errors.kafka_errors
            raise commit_failure(error) if known else WriteFailed(error_name(code))

    async def commit(self) -> None:
        identity, _ = await self._current_epoch()
        resent, self._end_unanswered = self._end_unanswered, True
        if code := await ask_to_end(self._coordinator, identity, commit=True):
            raise OutcomeUnknown(errors.for_code(code)(error_name(code)))
        self._end_unanswered = False
        self._markers.note_end(self._markers.take_written(), committed=True)
        if resent:
            self.abort()  # nothing is open, so this only begins a new epoch
        self._deadline, self._partitions = None, set()

    async def stable_commits(self, tps: Collection[TP]) -> dict[TP, Commit]:
        """The group's last commits, once no open transaction has later ones. It waits for that."""

        def codes(reply: Response) -> list[int]:
            return [reply.error_code, *(p[4] for _, each, _ in reply.topics for p in each)]

        request = StableOffsetFetch(
            self._group_id, [(*e, {}) for e in by_topic(tps).items()], True, {}
        )

        async def ask() -> Response:
            reply = await self._group_coordinator.ask(request, codes, time.monotonic() + 1)
            if (code := max(codes(reply), key=abs)) in (TOPIC_FORBIDDEN, GROUP_FORBIDDEN):
                raise errors.for_code(code)(self._group_id)
            if code not in (0, UNKNOWN_TOPIC):
                raise WriteFailed(error_name(code))
            return reply

        reply = await self._until_answered("the group's open transactions to end", ask)
        return {
            TP(topic, number): Commit(offset, metadata or "")
            for topic, each, _ in reply.topics
            for number, offset, _, metadata, *_ in each
            if offset >= 0
        }
