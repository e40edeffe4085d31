"""Joins the consumer thread, which rejoins the group, to the event loop, which runs the records."""

import asyncio
from collections.abc import Awaitable, Set
from typing import Any

from faust.types import TP

from faust_ext.adapters.faust.assignor import CooperativeAssignor
from faust_ext.consumer.ports import Instructions
from faust_ext.consumer.rebalance import Rebalancer
from faust_ext.worker.fault_handler import FaultHandler


class ThreadHolder:
    """The ``Holder`` of one app's joins."""

    def __init__(self, app: Any, rebalancer: Rebalancer, faults: FaultHandler) -> None:
        self._app = app
        self._rebalancer = rebalancer
        self._faults = faults
        self._assignor: CooperativeAssignor | None = None
        #: Partitions that Faust's signal has not named as revoked, since they were to run on.
        self._running: Set[TP] = frozenset()
        self._letting_go: set[asyncio.Task[None]] = set()

    def read_from(self, assignor: CooperativeAssignor) -> None:
        self._assignor = assignor

    @property
    def holds(self) -> Set[TP]:
        return self._rebalancer.holds

    @property
    def instructions(self) -> Instructions | None:
        return None if self._assignor is None else self._assignor.instructions

    @property
    def expects_generation(self) -> bool:
        return self.instructions is not None and self.instructions.pending

    def note_running(self, tps: Set[TP]) -> None:
        self._running = tps

    def let_go(self, *, at_once: bool) -> asyncio.Task[None]:
        task = self._faults.spawn("the drain", self._rebalancer.let_go(at_once=at_once))
        self._letting_go.add(task)
        task.add_done_callback(self._letting_go.discard)
        return task

    def let_go_soon(self, *, at_once: bool) -> Awaitable[object]:
        async def let_go() -> None:
            await asyncio.shield(self.let_go(at_once=at_once))

        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(let_go(), self._app.loop))

    async def signal_late_revocation(self) -> None:
        """Call it before Faust signals an assignment, in case they have stopped after all."""
        running, self._running = self._running, frozenset()
        if running and not self._app.consumer.assignments.carrying_on:
            await self._app.on_partitions_revoked.send(set(running))
