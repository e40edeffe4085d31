"""Rejoins the group while the worker goes on running the partitions that it holds.

aiokafka stops its heartbeats for a join, which lasts until the slowest member has come. So they
are sent from here, and the group is watched for a member that does not cooperate. If there is one,
the worker lets go of its partitions: before it asks to join, or as soon as it can.
"""

import asyncio
from collections.abc import Awaitable, Callable, Set
from typing import Any, Protocol

from faust.types import TP

from faust_ext.adapters.aiokafka.peers import Peers
from faust_ext.adapters.aiokafka.session import Session
from faust_ext.consumer.ports import Membership
from faust_ext.worker.lease import Lease

_LOOK_SECONDS = 0.25
#: While partitions are changing hands, members listen this often for the next generation.
_QUICK_HEARTBEAT_MS = 250


class Holder(Protocol):
    """The worker, as seen from the consumer thread."""

    @property
    def holds(self) -> Set[TP]: ...

    @property
    def expects_generation(self) -> bool:
        """Whether the last assignment has partitions that are leaving some member."""

    def let_go_soon(self, *, at_once: bool) -> Awaitable[object]:
        """Begin to drain everything. ``at_once`` gives running records no time."""


class Joins:
    """Wraps each of one coordinator's attempts to join. It runs on the consumer thread."""

    def __init__(
        self, coordinator: Any, session: Session, peers: Peers, lease: Lease, holder: Holder
    ) -> None:
        self._coordinator = coordinator
        self._session = session
        self._peers = peers
        self._lease = lease
        self._holder = holder
        self._heartbeat_ms: int = coordinator._heartbeat_interval_ms
        self._stock: Callable[[object], Awaitable[bool]] = coordinator._do_rejoin_group
        coordinator._do_rejoin_group = self._rejoin
        #: The membership that the worker had when the joins under way began.
        self._before: Membership | None = None
        self._cooperative_leader = True

    def carries(self, membership: Membership | None) -> bool:
        """Whether its partitions are still this worker's, although the generation has moved on."""
        holding = bool(self._holder.holds) and self._cooperative_leader and not self._lease.lapsed
        return holding and membership is not None and membership == self._before

    async def _rejoin(self, subscription: Any) -> bool:
        holding = bool(self._holder.holds)
        joined = await (self._rejoin_holding if holding else self._stock)(subscription)
        if joined:
            self._before, self._cooperative_leader = None, True
            quick = _QUICK_HEARTBEAT_MS if self._holder.expects_generation else self._heartbeat_ms
            self._coordinator._heartbeat_interval_ms = min(quick, self._heartbeat_ms)
        return joined

    async def _rejoin_holding(self, subscription: Any) -> bool:
        coordinator = self._coordinator
        self._before = self._before or Membership(coordinator.member_id, coordinator.generation)
        tasks = [asyncio.create_task(self._send_heartbeats())]
        try:
            subscribed = {tp.topic for tp in self._holder.holds} <= subscription.topics
            safe = subscribed and self._cooperative_leader and not self._lease.lapsed
            if not (safe and await self._peers.all_cooperate()):
                await self._holder.let_go_soon(at_once=False)
            tasks.append(asyncio.create_task(self._watch_peers()))
            with self._session.joining_aside(on_leader=self._check_leader):
                return await self._stock(subscription)
        finally:
            for task in tasks:
                task.cancel()

    async def _send_heartbeats(self) -> None:
        while True:
            await self._session.keep_alive()
            await asyncio.sleep(self._heartbeat_ms / 1000)

    async def _watch_peers(self) -> None:
        while self._holder.holds:
            await asyncio.sleep(_LOOK_SECONDS)
            if await self._peers.all_cooperate() is False:
                await self._holder.let_go_soon(at_once=False)

    def _check_leader(self, leader: str, protocol: str) -> None:
        """For a member that came after the last look, and leads or has changed the assignor."""
        respected = (
            self._peers.cooperates(leader) and protocol == self._coordinator._assignors[0].name
        )
        if self._holder.holds and not respected:
            self._cooperative_leader = False
            self._lease.end()
            self._holder.let_go_soon(at_once=True)
