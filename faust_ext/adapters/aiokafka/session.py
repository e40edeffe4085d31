"""Follows the member's session, and renews the lease with each heartbeat that is accepted.

The coordinator keeps a member for a session time-out after it hears from it. So a worker that was
frozen or cut off for longer stops starting records before it has learnt that it was replaced.
Only an assignment ends a lapse, since a coordinator that is still loading accepts any heartbeat.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from aiokafka import errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.group import (
    HeartbeatRequest,
    HeartbeatResponse_v1,
    JoinGroupRequest,
    SyncGroupRequest,
)
from aiokafka.protocol.types import Int32, Schema, String

from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED
from faust_ext.adapters.aiokafka.error_codes import FENCED_INSTANCE
from faust_ext.adapters.aiokafka.peers import MARK
from faust_ext.adapters.aiokafka.requests import PinnedRequest
from faust_ext.worker.lease import Lease

#: A third kind of connection, after aiokafka's two.
_JOIN_CONNECTION = 2


class _HeartbeatRequest_v3(RequestStruct):  # type: ignore[misc]
    """With the instance id, the broker tells a member that was replaced from one that expired."""

    API_KEY, API_VERSION = 12, 3
    RESPONSE_TYPE = HeartbeatResponse_v1
    SCHEMA = Schema(
        ("group", String("utf-8")),
        ("generation_id", Int32),
        ("member_id", String("utf-8")),
        ("group_instance_id", String("utf-8")),
    )


class _StaticHeartbeat(PinnedRequest[_HeartbeatRequest_v3]):
    """A static member's heartbeat. aiokafka's own leaves the instance id out."""

    API_KEY = 12


class Session:
    """Sees each of one aiokafka coordinator's requests, and keeps the lease in step with them.

    Make it before the coordinator joins. It runs on the consumer thread, and calls ``on_replaced``
    there if another worker takes this one's instance id.
    """

    def __init__(self, coordinator: Any, lease: Lease, on_replaced: Callable[[], None]) -> None:
        self._coordinator = coordinator
        self._lease = lease
        self._on_replaced = on_replaced
        self._timeout: float = coordinator._session_timeout_ms / 1000
        self._rebalance_timeout: float = coordinator._rebalance_timeout_ms / 1000
        self._stock_send, self._stock_reset = coordinator._send_req, coordinator.reset_generation
        coordinator._send_req, coordinator.reset_generation = self._send, self._reset
        #: When a request was last sent that showed the group to be stable.
        self._stable_at = 0.0
        #: The id that a static member had, until it has asked for a new one.
        self._former_member = ""
        self._replaced = False
        self._forced_rebalances = 0
        self._marks_joins = False
        self._on_leader: Callable[[str, str], None] | None = None

    def mark_joins(self) -> None:
        """Show the other members that this one would respect their holds as the leader."""
        self._marks_joins = True

    @contextlib.contextmanager
    def joining_aside(self, on_leader: Callable[[str, str], None]) -> Iterator[None]:
        """Join on a connection of its own, so that commits and heartbeats are not held up."""
        coordinator, self._on_leader = self._coordinator, on_leader
        node = coordinator.coordinator_id
        try:
            yield
        finally:
            self._on_leader = None
            coordinator._client.disconnect(node, _JOIN_CONNECTION)

    async def keep_alive(self) -> None:
        """One heartbeat during a join. It may be a generation behind, which is no fault."""
        with contextlib.suppress(*UNANSWERED):
            await self._coordinator.ensure_coordinator_known()
            sent = time.monotonic()
            reply = await self._heartbeat(self._coordinator.member_id)
            if (answer := errors.for_code(reply.error_code)) is errors.UnknownMemberIdError:
                self._lease.end()
            elif not self._lease.lapsed:
                self._renew(sent, answer)

    def begin(self) -> None:
        """Renew the lease for a new assignment.

        It counts from when the assignment was asked for, since the process may have been frozen.
        """
        self._lease.renew(self._stable_at + self._timeout)

    def force_rebalance(self) -> None:
        """Have the whole group rebalance. A plain rejoin gives a follower its old assignment."""
        self._forced_rebalances += 1
        self._coordinator.request_rejoin()

    def _reset(self) -> None:
        self._lease.end()
        self._former_member = self._coordinator.member_id or self._former_member
        self._stock_reset()

    async def _send(self, request: Request) -> Response:
        sent = time.monotonic()
        if isinstance(request, HeartbeatRequest):
            reply = await self._heartbeat(self._coordinator.member_id)
            self._renew(sent, errors.for_code(reply.error_code))
            return reply
        if isinstance(request, JoinGroupRequest):
            await self._prepare_join(request)
        on_leader = self._on_leader
        aside = on_leader is not None and isinstance(request, JoinGroupRequest | SyncGroupRequest)
        reply = self._check_for_fence(
            await (self._send_aside if aside else self._stock_send)(request)
        )
        if isinstance(request, SyncGroupRequest):
            self._stable_at = sent
        elif on_leader is not None and aside and not reply.error_code:
            on_leader(reply.leader_id, reply.group_protocol)
        return reply

    async def _send_aside(self, request: Request) -> Response:
        coordinator = self._coordinator
        if (node := coordinator.coordinator_id) is None:
            raise errors.GroupCoordinatorNotAvailableError
        try:
            return await coordinator._client.send(node, request, group=_JOIN_CONNECTION)
        except errors.KafkaError:
            coordinator.coordinator_dead()
            raise

    async def _heartbeat(self, member: str) -> Response:
        coordinator = self._coordinator
        fields = coordinator.group_id, coordinator.generation, member
        if (instance := coordinator._group_instance_id) is not None:
            try:
                request = _StaticHeartbeat(*fields, instance)
                return self._check_for_fence(await self._stock_send(request))
            except UNSUPPORTED:
                pass  # such a broker has no static members either
        return await self._stock_send(HeartbeatRequest(*fields))

    def _renew(self, sent: float, answer: type[Exception]) -> None:
        lease = self._lease
        if lease.lapsed:
            self._coordinator.request_rejoin()
        elif answer is errors.NoError:
            self._stable_at = sent
            lease.renew(sent + self._timeout)
        elif answer is errors.RebalanceInProgressError:
            # Heartbeats do not save a member that is too late to rejoin.
            lease.renew(min(sent + self._timeout, self._stable_at + self._rebalance_timeout))

    async def _prepare_join(self, request: Any) -> None:
        coordinator = self._coordinator
        if self._former_member and coordinator._group_instance_id and not coordinator.member_id:
            # Joining afresh would take the instance id back from whoever has it now.
            code = (await self._heartbeat(self._former_member)).error_code
            if errors.for_code(code).retriable:
                coordinator.coordinator_dead()
                raise errors.for_code(code)
            self._former_member = ""
        if self._replaced:
            raise errors.KafkaError("another worker has this one's instance id")
        if self._marks_joins and not coordinator.member_id:
            request.client_id_suffix = MARK
        if self._forced_rebalances:
            # Kafka rebalances when a member's metadata differs. Readers ignore trailing bytes.
            mark = self._forced_rebalances.to_bytes(4, "big")
            request._group_protocols = [(n, data + mark) for n, data in request._group_protocols]

    def _check_for_fence(self, reply: Response) -> Response:
        """Notice that another worker has joined with this one's instance id."""
        if getattr(reply, "error_code", 0) == FENCED_INSTANCE:
            reply.error_code = errors.UnknownMemberIdError.errno
            self._lease.end()
            self._replaced = True
            self._on_replaced()
        return reply
