"""Makes ``app.stop()`` work from inside the app.

Faust stops the app in its caller's task. If that is an agent or one of the app's own tasks, the
stop ends up waiting for itself, and is then cancelled halfway. And Faust's worker goes on running
around an app that has stopped.
"""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import faust

from faust_ext.adapters.faust.app_parts import serves_faust_pages
from faust_ext.adapters.faust.plain_agents.acks import OutsideAgents
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.worker.scope import current_scope
from faust_ext.worker.state import Worker, WorkerEvent

log = logging.getLogger("faust_ext.transport.stopping")

#: The app whose stop the running code is a part of.
_stopping: ContextVar[object] = ContextVar("faust_ext_stopping_app", default=None)
#: The app whose web server the running code belongs to.
_serving: ContextVar[object] = ContextVar("faust_ext_serving_app", default=None)


class AppStopper:
    """Takes the place of one app's ``stop``, and runs the stop in a task of its own."""

    def __init__(self, app: Any, worker: Worker) -> None:
        self._app = app
        self._worker = worker
        self._task: asyncio.Task[None] | None = None
        self._stock_stop = app.stop

    def install(self) -> None:
        app = self._app
        app.stop = self.stop
        app.restart = self._marked(_stopping, app.restart)  # its stop must not end the worker
        on_first_start = app.on_first_start

        async def mark_web_server() -> None:
            await on_first_start()
            if serves_faust_pages(app) and not app.client_only:
                # The tasks that answer requests inherit the context in which the server started.
                app.web.start = self._marked(_serving, app.web.start)

        app.on_first_start = mark_web_server

    def _marked(
        self, variable: ContextVar[object], method: Callable[[], Awaitable[None]]
    ) -> Callable[[], Awaitable[None]]:
        async def call() -> None:
            token = variable.set(self._app)
            try:
                await method()
            finally:
                variable.reset(token)

        return call

    async def stop(self) -> None:
        """In an agent or a web view it returns at once, since the stop waits for those."""
        if _stopping.get() is self._app:
            await self._stock_stop()  # the worker's own call, or a service's as it stops
            return
        worker = self._faust_worker()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._stop(worker), name="faust_ext: the app's stop")
        in_agent = not isinstance(current_scope.get(), OutsideAgents | None)
        if not in_agent and _serving.get() is not self._app:
            await asyncio.shield(self._task)
            return
        # Or the agent could take more records before that task has had its first turn.
        self._worker.handle(WorkerEvent.STOP)
        if (consumer := started_consumer(self._app)) is not None:
            consumer.halt()

    def _faust_worker(self) -> Any:
        """The worker that should end with the app. A surrender has its own way to end."""
        root = self._app.beacon.root
        worker = None if root is None else root.data
        running = isinstance(worker, faust.Worker) and worker.started and not worker.should_stop
        return worker if running and not self._worker.surrendered else None

    async def _stop(self, worker: Any) -> None:
        _stopping.set(self._app)
        current_scope.set(None)
        if worker is not None and worker._starting_fut is not None:
            # From the command line, only a signal's stop is waited for before the loop is closed.
            log.info("app.stop() was called, so the worker stops as it does on SIGTERM")
            worker._schedule_shutdown(signal.SIGTERM)
            await asyncio.shield(worker._signal_stop_future)
        await self._stock_stop()
        if worker is not None:
            await worker.stop()
