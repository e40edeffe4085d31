"""Starts and stops what operators use: the status, its pages and the control topic."""

import asyncio
import logging
from functools import partial

import faust
from mode import Service

from faust_ext.adapters.faust.app_parts import serves_faust_pages
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.control_topic import ControlTopic
from faust_ext.adapters.faust.roster import ask_kafka, members_last_assigned
from faust_ext.consumer.gates import StartGates
from faust_ext.engine.engine import Engine
from faust_ext.monitoring.group_watch import GroupPoll, GroupWatch
from faust_ext.monitoring.pages import add_pages
from faust_ext.monitoring.publisher import StatusPublisher
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.waits import Waits


class Operations(Service):
    """The service that keeps the status fresh, and follows the control topic if that is on."""

    logger = logging.getLogger("faust_ext.ops.service")
    mundane_level = "debug"

    def __init__(
        self,
        app: faust.App,
        *,
        faults: FaultHandler,
        waits: Waits,
        engine: Engine,
        gates: StartGates,
        status: StatusPublisher,
    ) -> None:
        super().__init__()
        self._app = app
        self._faults = faults
        self._waits = waits
        self._engine = engine
        self._gates = gates
        self._status = status
        self._group = GroupWatch(
            partial(GroupPoll, partial(ask_kafka, app), partial(members_last_assigned, app))
        )
        self._control: ControlTopic | None = None
        self._publishing: asyncio.Task[None] | None = None

    async def on_start(self) -> None:
        if settings_of(self._app).ext_control and self._control is None:
            self._control = ControlTopic(self._app, self._engine, self._faults, self._waits)
            self._gates.follow(self._control.log)
        if serves_faust_pages(self._app):
            add_pages(self._app, self._status.current, self._group)
        publish = self._status.run(before_snapshot=self._clear_used_skips)
        self._publishing = self._faults.spawn("the status snapshot", publish)

    def _clear_used_skips(self) -> None:
        if self._control is not None:
            self._control.clear_used_skips()

    async def wind_down(self) -> None:
        """Call it after the last commit, while the producer still works."""
        if self._control is not None:
            await self._control.finish()

    async def on_stop(self) -> None:
        self._group.close()
        if self._publishing is not None:
            self._publishing.cancel()
