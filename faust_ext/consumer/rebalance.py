"""What a worker does around each rejoin: which partitions stop, and which run on.

A cooperative rebalance takes two generations, as ``core/handover.py`` explains. Through both the
worker *carries on*: Faust goes through its usual steps, while the partitions that stay are fetched,
run and committed. Whenever that is not safe it *lets go*, and is then in an eager rebalance.
"""

import asyncio
import logging
import time
from collections.abc import Collection

from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.drain import Drain
from faust_ext.consumer.ports import Group, Instructions, Output
from faust_ext.settings import Settings
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker

log = logging.getLogger("faust_ext.transport.rebalance")

#: The part of the group's rebalance time-out that drains may use.
_REBALANCE_SHARE = 0.8
_FLUSH_SECONDS = 2.0


class Rebalancer:
    """Takes one worker from each generation of its group to the next."""

    def __init__(
        self,
        *,
        settings: Settings,
        worker: Worker,
        faults: FaultHandler,
        lease: Lease,
        assignments: AssignmentManager,
        drain: Drain,
        group: Group,
        output: Output,
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._faults = faults
        self._lease = lease
        self._assignments = assignments
        self._drain = drain
        self._group = group
        self._output = output
        self._release: asyncio.Task[None] | None = None
        #: What may run during the join under way, and so must stay here. Any thread may read it.
        self.holds: frozenset[TP] = frozenset()

    @property
    def _group_patience(self) -> float:
        return self._settings.broker_rebalance_timeout * _REBALANCE_SHARE

    @property
    def _drain_seconds(self) -> float:
        return min(self._settings.ext_drain_timeout, self._group_patience)

    async def prepare_to_join(self) -> None:
        """Stop whatever the next generation may give to another member. The rest is ``holds``."""
        assignments, deadline = self._assignments, time.monotonic() + self._group_patience

        def seconds() -> float:
            return max(0.0, min(self._drain_seconds, deadline - time.monotonic()))

        if self._release is not None:
            # The generation cannot end without this member, so that drain's commit is sure to land.
            await asyncio.wait([self._release])
        if self._may_carry_on and await self._group.all_cooperate() and self._may_carry_on:
            assignments.carry_on()
            await self._drain.run_plain_agents(seconds())
            if await self._close_leaving() and assignments.carrying_on:
                self.holds = assignments.assigned - assignments.leaving
                return
        await self._drain.run(assignments.assigned, seconds())

    @property
    def _may_carry_on(self) -> bool:
        wanted = self._settings.ext_rebalance == "cooperative"
        return wanted and self._assignments.may_carry_on and not self._lease.lapsed

    async def _close_leaving(self) -> bool:
        """Whether nothing that they wrote can still land on top of their next owner's writes."""
        if not self._assignments.leaving:
            return True
        self._assignments.close_leaving()
        if self._assignments.must_go_back:
            return False
        try:
            await asyncio.wait_for(self._output.flush(), _FLUSH_SECONDS)
        except asyncio.TimeoutError:
            log.warning(
                "Kafka has yet to take some output, so all partitions stop for the rebalance"
            )
            return False
        return True

    def about_to_join(self) -> None:
        """With the join, another worker may get any partition that is not held."""
        if not self.holds:
            self._lease.end()
            self._output.hold_back()

    async def let_go(self, *, at_once: bool) -> None:
        """Drain all that is held, in the middle of a join."""
        if self.holds:
            await self._drain.run(self._assignments.assigned, 0 if at_once else self._drain_seconds)
            self.holds = frozenset()
            self.about_to_join()

    async def joined(self, tps: Collection[TP], instructions: Instructions | None) -> bool:
        """Take up an assignment. Says whether every partition whose output waits is still here.

        ``instructions`` is None if the leader knows nothing of holds.
        """
        assignments = self._assignments
        respected = instructions is not None and not self._lease.lapsed
        unbroken = bool(self.holds) and respected and assignments.sources(self.holds) <= set(tps)
        if unbroken:
            assignments.follow_generation()
        if not (unbroken and assignments.may_recover_meanwhile):
            if not unbroken:
                self._lease.end()
            if not self._worker.ending:
                await self.let_go(at_once=not unbroken)
        self.holds = frozenset()
        if self._worker.ending:
            return True
        leaving = instructions.leaving if instructions else frozenset()
        kept_all = assignments.assign(tps, leaving)
        self._release = self._faults.spawn("a hand-over", self._hand_over()) if leaving else None
        return kept_all

    async def _hand_over(self) -> None:
        if self._assignments.partitions.keys() & self._assignments.leaving:
            await self._drain.run_leaving(self._drain_seconds)
        self._group.rejoin()
