"""Holds records back until every ``@app.service`` has started.

Faust starts those services only after it has let records flow, so a record could meet a
connection pool that is not open yet.

A service may itself wait for an agent while it starts. If it does so with ``ask`` or ``map``, we
see that and let records run. Other such waits, as on a table, look like any slow start, so records
are held for ``ext_stall_timeout`` at most.
"""

import asyncio
import logging
from contextvars import ContextVar
from typing import Any

from faust_ext.consumer.gates import StartGates
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.waits import Waits

log = logging.getLogger("faust_ext.transport.startup")

#: The service whose start the running code is a part of.
_starter: ContextVar[object] = ContextVar("faust_ext_starting_service", default=None)


class ServiceGate:
    """A start gate that opens once the app's services have started."""

    def __init__(self, app: Any, faults: FaultHandler, waits: Waits, gates: StartGates) -> None:
        self._app = app
        self._faults = faults
        self._waits = waits
        #: None while there is nothing to wait for.
        self._opened: asyncio.Event | None = None
        self._timer: asyncio.Task[None] | None = None
        self._starting: Any = None
        gates.add(self._hold_partitions)
        self._follow_services(app)

    @property
    def closed(self) -> bool:
        return self._opened is not None

    @property
    def holding(self) -> bool:
        """Whether the services are what records now wait for."""
        return self._timer is not None

    def close(self) -> None:
        """Call it as the app starts."""
        app = self._app
        if app._extra_services:
            self._opened = asyncio.Event()
            self._follow_requests(app._reply_consumer)

    def open(self) -> None:
        if self._opened is not None:
            self._opened.set()
        if self._timer is not None:
            self._timer.cancel()
        self._opened = self._timer = None

    async def wait(self) -> None:
        if self._opened is not None:
            await self._opened.wait()

    async def _hold_partitions(self) -> None:
        self._start_timer()
        await self.wait()

    def _start_timer(self) -> None:
        """Not before the services' turn has come: table recovery may rightly take longer."""
        if self.closed and self._timer is None:
            self._timer = self._faults.spawn("the wait for services", self._open_when_overdue())

    async def _open_when_overdue(self) -> None:
        limit = self._app.conf.ext_stall_timeout
        await asyncio.sleep(limit)
        log.warning(
            "The service %s has not started in %g s (ext_stall_timeout), so records run without "
            "it. If it waits for an agent or never returns, move that into a @Service.task.",
            *(_name_of(self._starting), limit),
        )
        self.open()

    def _follow_services(self, app: Any) -> None:
        start_all, start_one = app.on_started_init_extra_services, app.on_init_extra_service

        async def start_services() -> None:
            self._start_timer()
            await start_all()
            self.open()

        async def start_service(service: Any) -> Any:
            self._starting = service
            token = _starter.set(service)
            try:
                with self._waits.on(f"the service {_name_of(service)} to start"):
                    return await start_one(service)
            finally:
                _starter.reset(token)

        app.on_started_init_extra_services = start_services
        app.on_init_extra_service = start_service

    def _follow_requests(self, replies: Any) -> None:
        if "add" in vars(replies):
            return
        stock = replies.add

        async def expect_reply(correlation_id: str, promise: Any) -> None:
            # The tasks of a service that has started keep its context, and hold nothing up.
            if self.closed and self._starting is not None and _starter.get() is self._starting:
                log.info("%s asks an agent as it starts, so records run", _name_of(self._starting))
                self.open()
            await stock(correlation_id, promise)

        replies.add = expect_reply


def _name_of(service: object) -> str:
    return (service if isinstance(service, type) else type(service)).__name__
