"""Requests to Kafka, made on the consumer thread's loop for one generation of the group."""

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, CoordinationType
from aiokafka.protocol.api import Response
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.structs import TopicPartition
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth, server_list
from faust.types import TP

from faust_ext.adapters.aiokafka.connections import Client
from faust_ext.adapters.aiokafka.error_codes import FORBIDDEN
from faust_ext.adapters.aiokafka.joins import Joins
from faust_ext.adapters.aiokafka.peers import Peers
from faust_ext.consumer.ports import (
    CommitFailed,
    GenerationEnded,
    MaybeTooLarge,
    Membership,
    MetadataTooLarge,
    UnknownTopic,
)
from faust_ext.core.offsets.checkpoint import Commit
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker, WorkerState

log = logging.getLogger("faust_ext.transport.group")
Result = TypeVar("Result")
_LookUp = Callable[[Collection[TP]], Awaitable[dict[TP, Commit]]]

#: How often aiokafka's group tasks are cancelled before the leave goes ahead regardless.
_CANCELLATIONS = 100
_REFRESH_SECONDS = 1.0
_PEERS_SECONDS = 5.0
_JOIN_CHECK_SECONDS = 0.5
_COMMIT_FAILURES: list[tuple[tuple[type[Exception], ...], type[CommitFailed]]] = [
    ((errors.OffsetMetadataTooLargeError,), MetadataTooLarge),
    # How Kafka 3 and Kafka 4 answer a commit that does not fit into one batch of the offsets topic.
    ((errors.InvalidCommitOffsetSizeError, errors.UnknownError), MaybeTooLarge),
    ((errors.UnknownTopicOrPartitionError,), UnknownTopic),
    (
        (
            errors.RebalanceInProgressError,
            errors.IllegalGenerationError,
            errors.UnknownMemberIdError,
        ),
        GenerationEnded,
    ),
]
_COORDINATOR_GONE = (
    errors.GroupCoordinatorNotAvailableError,
    errors.NotCoordinatorForGroupError,
    errors.RequestTimedOutError,
)
#: Errors of the coordinator that trying again cannot mend.
_FATAL = (
    *FORBIDDEN,
    errors.InconsistentGroupProtocolError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidGroupIdError,
)


class GroupClient:
    """Commits, looks up commits and leaves the group, through the consumer's own coordinator.

    ``thread`` is Faust's consumer thread. Callers are on other threads, so work is passed to it.
    """

    def __init__(self, thread: Any, worker: Worker, lease: Lease) -> None:
        self._worker = worker
        self._thread = thread
        self._lease = lease
        self._left = False
        self._last_member = ""
        self._refresh_due = 0.0
        self._partition_counts: dict[str, int] = {}
        self._joins: Joins | None = None
        self._peers: Peers | None = None
        self._stable_commits: _LookUp | None = None

    def look_commits_up_with(self, stable_commits: _LookUp) -> None:
        """aiokafka's own look-up does not wait for a transaction that has offsets to end."""
        self._stable_commits = stable_commits

    def cooperate(self, joins: Joins, peers: Peers) -> None:
        self._joins, self._peers = joins, peers

    def carries(self, membership: Membership | None) -> bool:
        """Whether what that membership owned is still this worker's, during a later join."""
        return self._joins is not None and self._joins.carries(membership)

    async def all_cooperate(self) -> bool:
        return self._peers is not None and bool(await self.call(self._peers.all_cooperate()))

    async def follow_peers(self) -> None:
        """Look at each new generation, and often at static members, which change without one."""
        seen = None
        while self._peers is not None:
            await asyncio.sleep(_PEERS_SECONDS)
            if seen != (membership := self.membership) or self._peers.has_unmarked:
                seen = membership
                await self.all_cooperate()

    def rejoin(self) -> None:
        """Any thread may call it."""
        self.call_soon(self.coordinator.request_rejoin)

    @property
    def client(self) -> Client:
        client: Client = self._thread._ensure_consumer()._client
        return client

    @property
    def coordinator(self) -> Any:
        return self._thread._ensure_consumer()._coordinator

    @property
    def fetcher(self) -> Any:
        return self._thread._ensure_consumer()._fetcher

    def count_partitions(self, topic: str) -> int:
        """As last listed, or 0. Faust's ``topic_partitions`` knows only on the group's leader."""
        if listed := self.client.cluster.partitions_for_topic(topic):
            self._partition_counts[topic] = len(listed)
        return self._partition_counts.get(topic, 0)

    @property
    def membership(self) -> Membership:
        return Membership(self.coordinator.member_id, self.coordinator.generation)

    @property
    def member(self) -> str:
        """The id under which the broker knows this worker, even after it has begun to leave."""
        return str(self.coordinator.member_id or self._last_member)

    def _submit(self, work: Coroutine[Any, Any, Result]) -> concurrent.futures.Future[Result]:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._thread.thread_loop)
        except RuntimeError:
            work.close()  # the thread has ended
            raise

    async def call(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run it on the consumer thread's loop."""
        return await asyncio.wrap_future(self._submit(work))

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._thread.thread_loop.call_soon_threadsafe(callback)

    def check_background_tasks(self, fetcher: Any) -> None:
        """Raise if aiokafka has stopped fetching or coordinating, or has met a fatal error.

        Call it often: aiokafka stops rejoining until someone has taken its last error.
        """
        if self._left:
            return
        for task in (fetcher.error_future, self.coordinator._coordination_task):
            if task.done():
                cause = None if task.cancelled() else task.exception()
                raise RuntimeError("one of aiokafka's own tasks has ended") from cause
        try:
            self.coordinator.check_errors()
        except _FATAL:
            raise
        except errors.KafkaError as error:
            log.warning("The group's coordinator reported %r; trying again", error)

    async def watch_first_join(self) -> None:
        """Faust starts the fetcher, which makes that check, only once it has an assignment."""

        async def check() -> None:
            if not (self._worker.assigned or self._worker.ending):
                self.check_background_tasks(self.fetcher)

        while not (self._worker.assigned or self._worker.ending):
            await self.call(check())
            await asyncio.sleep(_JOIN_CHECK_SECONDS)

    def refresh_metadata(self) -> None:
        """At most once a second. If this member leads and a topic has changed, it rebalances."""
        if (now := time.monotonic()) >= self._refresh_due:
            self._refresh_due = now + _REFRESH_SECONDS
            self.call_soon(self.client.force_metadata_update)

    async def committed(self, tps: Collection[TP]) -> dict[TP, Commit]:
        if self._stable_commits is not None:
            return await self._stable_commits(tps)
        partitions = [TopicPartition(*tp) for tp in tps]
        found = await self.call(self.coordinator.fetch_committed_offsets(partitions))
        return {TP(*tp): Commit(each.offset, each.metadata or "") for tp, each in found.items()}

    async def commit(self, membership: Membership, commits: Mapping[TP, Commit]) -> None:
        """One attempt. aiokafka's own retries could carry it into a later generation."""
        try:
            if self._fenced:
                raise errors.IllegalGenerationError("the worker has surrendered")
            await self.call(self._commit(membership, commits))
        except FORBIDDEN:
            raise
        except errors.KafkaError as error:
            raise commit_failure(error) from error

    @property
    def _fenced(self) -> bool:
        return self._worker.state is WorkerState.FENCED

    def commits_as(self, membership: Membership) -> Membership:
        """What a commit for the partitions of that membership must name. Any thread may ask."""
        now = self.membership
        if self._fenced or not (now == membership or self.carries(membership)):
            raise errors.IllegalGenerationError("the group has moved on")
        return now

    async def _commit(self, membership: Membership, commits: Mapping[TP, Commit]) -> None:
        coordinator = self.coordinator
        await coordinator.ensure_coordinator_known()
        now = self.commits_as(membership)
        topics: dict[str, list[tuple[int, int, str]]] = {}
        for tp, commit in commits.items():
            topics.setdefault(tp.topic, []).append((tp.partition, commit.offset, commit.metadata))
        sender = coordinator.group_id, now.generation, now.member
        retention = OffsetCommitRequest.DEFAULT_RETENTION_TIME
        reply = await coordinator._send_req(
            OffsetCommitRequest(*sender, retention, [*topics.items()])
        )
        refused = [(topic, code) for topic, each in reply.topics for _, code in each if code]
        if refused:
            error = errors.for_code(refused[0][1])
            self._act_on_refusal(error, now)
            raise error(f"the commit of {refused[0][0]} for the group {coordinator.group_id}")

    def _act_on_refusal(self, error: type[Exception], sender: Membership) -> None:
        """As aiokafka does, but not for a commit that only crossed with this worker's own join."""
        coordinator = self.coordinator
        if error in _COORDINATOR_GONE:
            coordinator.coordinator_dead()
        elif coordinator._subscription.reassignment_in_progress or self.membership != sender:
            return
        elif error is errors.RebalanceInProgressError:
            coordinator.request_rejoin()
        elif error in (errors.UnknownMemberIdError, errors.IllegalGenerationError):
            coordinator.reset_generation()

    def leave(self, *, even_if_static: bool) -> concurrent.futures.Future[bool]:
        """Stop heartbeats for good and give up the partitions. Any thread may call it.

        The result says whether the broker is known to count it as a member no more.
        """
        self._lease.end()
        return self._submit(self._leave(even_if_static))

    async def _leave(self, even_if_static: bool) -> bool:
        coordinator = self.coordinator
        self._left = True
        tasks = [coordinator._coordination_task, coordinator._heartbeat_task]
        coordinator._heartbeat_task = None
        # These tasks can swallow a cancellation, and would then join again.
        for _ in range(_CANCELLATIONS):
            self._last_member = self.member
            coordinator.member_id, coordinator.generation = "", -1
            if not [task for task in tasks if task is not None and task.cancel()]:
                break
            await asyncio.sleep(0)
        member = self.member
        if not member:
            return True
        if coordinator._group_instance_id is not None and not even_if_static:
            return False
        await coordinator.ensure_coordinator_known()
        # A join that is waiting for the other members blocks its connection.
        client = coordinator._client
        for (node, group), connection in list(client._conns.items()):
            if node == coordinator.coordinator_id and group and connection._requests:
                connection.close()
        reply = await coordinator._send_req(LeaveGroupRequest(coordinator.group_id, member))
        return _has_left(reply)


def commit_failure(error: Exception) -> CommitFailed:
    kinds = (kind for causes, kind in _COMMIT_FAILURES if isinstance(error, causes))
    return next(kinds, CommitFailed)(error)


def connection_options(app: Any) -> dict[str, Any]:
    """What an aiokafka client needs to reach the app's brokers."""
    conf = app.conf
    return {
        "bootstrap_servers": server_list(conf.broker_consumer, 9092),
        "client_id": conf.broker_client_id,
        **credentials_to_aiokafka_auth(conf.broker_credentials, conf.ssl_context),
    }


async def leave_by_new_connection(app: Any, member: str) -> bool:
    """Leave in the name of a consumer thread that is dead or blocked. It runs on any loop."""
    client = Client.adopt(AIOKafkaClient(**connection_options(app)), bootstrap_seconds=0.0)
    group = app.conf.id
    try:
        await client.bootstrap()
        node = await client.coordinator_lookup(CoordinationType.GROUP, group)
        return _has_left(await client.send(node, LeaveGroupRequest(group, member)))
    finally:
        await client.close()


def _has_left(reply: Response) -> bool:
    return errors.for_code(reply.error_code) in (errors.NoError, errors.UnknownMemberIdError)
