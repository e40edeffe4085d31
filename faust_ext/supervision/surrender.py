"""Gives up the partitions and ends the worker, within a time limit whatever hangs.

The thread that keeps the time runs nothing that could block: no user's code, no logging, no
network. It hands each such step to a loop or to another thread, and waits for it only so long.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import enum
import faulthandler
import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from faust.types import AppT

from faust_ext.adapters.aiokafka.group import leave_by_new_connection
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.adapters.faust.plain_agents.crashes import cancel_busy_agents
from faust_ext.adapters.faust.services import consumer_loop, starve_streams
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.common.faults import Fault
from faust_ext.common.text import describe_traceback, printable
from faust_ext.engine.engine import Engine
from faust_ext.supervision.children import end_children_with_process
from faust_ext.supervision.forced_exit import RESPONSE_SECONDS, end_process, log_within, run_within
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker, WorkerEvent

log = logging.getLogger("faust_ext.sensors.surrender")

#: EX_SOFTWARE, from sysexits.h.
EXIT_CODE = 70

# Each step must be over when this share of the time limit has passed.
_RECORDS_END, _COMMIT_END, _LEAVE_END, _LOG_END, _CALLBACK_END = 1 / 3, 0.5, 0.7, 0.8, 0.9
_REAPER_END, _FLUSH_END = 0.2, 0.95
#: A worker that leaves its group last scales those shares by this, to keep time for leaving.
_BEFORE_LEAVING = 0.8


class ShutdownMode(enum.Enum):
    """How much of its work a surrendering worker tries to save."""

    #: Wait for running records, then commit what is done.
    DRAIN = enum.auto()
    #: The running records are stuck. Cancel them at once, and commit what is done.
    COMMIT_ONLY = enum.auto()
    #: The event loop does not work. Should it wake up, it commits nothing.
    NO_COMMIT = enum.auto()


class SurrenderTarget(NamedTuple):
    """The parts of an app that a surrender stops."""

    app: AppT
    worker: Worker
    lease: Lease
    engine: Engine
    #: Takes the seconds that it may use.
    leave_lifespans: Callable[[float], Awaitable[None]]


class Surrender:
    """One surrender: drain, fence, leave the group, log, call the user back, and exit or stop."""

    def __init__(
        self,
        target: SurrenderTarget,
        fault: Fault,
        mode: ShutdownMode,
        seconds: float,
        callback: Callable[[Fault], object] | None,
        exit_process: bool,
    ) -> None:
        self._app, self._worker, self._lease, self._engine, self._leave_lifespans = target
        self._fault = fault
        self._mode = mode
        self._began = time.monotonic()
        self._seconds = seconds
        self._callback = callback
        self._exit_process = exit_process
        self._loop: asyncio.AbstractEventLoop = self._app.loop
        self._consumer = started_consumer(self._app)
        #: Both its own thread and the watchdog call ``run``. The first to take this does the work.
        self._run_once = threading.Lock()
        self._left = False
        #: Set if a record's thread still runs in an executor. It cannot be stopped, and must not
        #: overlap with the partition's next owner, so the worker leaves only as the process exits.
        self._leaves_last = False
        #: Never set if the process exits.
        self.over = threading.Event()

    def begin(self) -> None:
        """Stop new records from starting, and leave the rest to a thread. It does not block."""
        for stage in list(self._engine.stages):
            stage.stop_starting()
        if self._consumer is not None:
            if self._mode is ShutdownMode.NO_COMMIT:
                self._fence()
            starve_streams(self._app)
        if self._exit_process:
            # If the main thread got to the end first, it would choose the exit code.
            atexit.register(self.over.wait)
        with contextlib.suppress(RuntimeError):  # out of threads: the watchdog calls run()
            threading.Thread(target=self.run, name="faust_ext surrender", daemon=True).start()

    def run(self) -> None:
        """Take every step in turn. The calling thread is the one that keeps the time."""
        if not self._run_once.acquire(blocking=False):
            return
        try:
            if self._exit_process:
                # The last resort: this timer needs no GIL, but cannot choose the exit code.
                with contextlib.suppress(Exception):
                    faulthandler.dump_traceback_later(self._seconds + 1, exit=True, file=2)
                # It runs no Python either, so another process has to kill our children.
                # Wait for that to start, or an on_surrender that holds the GIL could prevent it.
                seconds = min(RESPONSE_SECONDS, self._time_left(_REAPER_END))
                run_within(seconds, end_children_with_process)
            if (consumer := self._consumer) is not None:
                with contextlib.suppress(Exception):
                    self._drain(consumer)
                self._fence()
                self._leaves_last = self._exit_process and consumer.drain.executors_busy
                if not self._leaves_last:
                    self._leave(consumer, _LEAVE_END)
            log_within(logging.CRITICAL, self._log_message, self._time_for(_LOG_END))
            if self._callback is not None:
                run_within(self._time_for(_CALLBACK_END), self._call_back)
            if self._exit_process and self._mode is not ShutdownMode.NO_COMMIT:
                self._clean_up()
        finally:
            if self._exit_process:
                end_process(EXIT_CODE, self._time_for(_FLUSH_END), self._leave_if_last)
            self.over.set()
            with contextlib.suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._stop_app)

    def _fence(self) -> None:
        """From here on, no commit and no record's output goes out."""
        self._worker.handle(WorkerEvent.FENCE)
        self._lease.end()

    def _time_left(self, share: float) -> float:
        return max(0.0, self._began + share * self._seconds - time.monotonic())

    def _time_for(self, share: float) -> float:
        """``_time_left`` for a step that must end earlier if the worker has yet to leave."""
        return self._time_left(share * _BEFORE_LEAVING if self._leaves_last else share)

    def _drain(self, consumer: Consumer) -> None:
        if self._mode is ShutdownMode.NO_COMMIT or consumer_loop(consumer) is None:
            return
        seconds = min(settings_of(self._app).ext_drain_timeout, self._time_left(_RECORDS_END))
        drain = consumer.drain.finish_and_commit(
            consumer.assignments.assigned, seconds if self._mode is ShutdownMode.DRAIN else 0
        )
        asyncio.run_coroutine_threadsafe(drain, self._loop).result(self._time_left(_COMMIT_END))

    def _leave_if_last(self) -> None:
        if self._leaves_last and self._consumer is not None:
            self._leave(self._consumer, 1.0)

    def _leave(self, consumer: Consumer, by: float) -> None:
        """Through the consumer thread if it works, and otherwise on a new connection."""
        group, app = consumer.group, self._app
        with contextlib.suppress(Exception, concurrent.futures.CancelledError):
            if consumer_loop(consumer) is not None:
                seconds = min(RESPONSE_SECONDS, self._time_left(by) / 2)
                self._left = group.leave(even_if_static=True).result(seconds)

        def leave_afresh() -> None:
            with contextlib.suppress(Exception):  # the log message says that it failed
                self._left = asyncio.run(leave_by_new_connection(app, group.member))

        if not self._left:
            run_within(self._time_left(by), leave_afresh)

    def _log_message(self) -> str:
        fault = self._fault
        sentences = [f"Surrendering: {printable(fault.cause).rstrip('.')}."]
        if fault.agent is not None:
            place = f", {fault.topic}[{fault.partition}] offset {fault.offset}"
            where = fault.agent if fault.offset is None else fault.agent + place
            sentences.append(f"Agent {printable(where)}.")
        if self._left:
            sentences.append("The worker has left its group; unfinished records will run again.")
        elif self._leaves_last:
            sentences.append(
                "The worker leaves its group as it exits, because a record's thread is still "
                "running."
            )
        elif self._consumer is not None:
            sentences.append(
                "The broker did not confirm that the worker left its group, so its partitions "
                "may move only after broker_session_timeout."
            )
        ending = f"Exiting with code {EXIT_CODE}." if self._exit_process else "Stopping the app."
        trace = "" if fault.error is None else describe_traceback(fault.error)
        return "\n".join(filter(None, [" ".join([*sentences, ending]), trace, fault.stacks]))

    def _call_back(self) -> None:
        assert self._callback is not None
        try:
            result = self._callback(self._fault)
            if not inspect.isawaitable(result):
                return
            # The app's own loop is the better place, as the user's clients are bound to it.
            if self._mode is not ShutdownMode.NO_COMMIT and self._loop_responds():
                asyncio.run_coroutine_threadsafe(_awaited(result), self._loop).result()
            else:
                asyncio.run(_awaited(result))
        except BaseException as error:
            log.error("on_surrender raised:\n%s", describe_traceback(error))

    def _clean_up(self) -> None:
        """Do what the app's stop would: let the error hooks finish, and leave the lifespans."""
        seconds = min(RESPONSE_SECONDS, self._time_for(_CALLBACK_END) / 2)

        async def clean_up() -> None:
            await self._engine.finish_reports(seconds)
            await self._leave_lifespans(seconds)

        with contextlib.suppress(Exception, concurrent.futures.CancelledError):
            if self._loop.is_running():
                asyncio.run_coroutine_threadsafe(clean_up(), self._loop).result(2 * seconds)

    def _loop_responds(self) -> bool:
        responded = threading.Event()
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(responded.set)
        return responded.wait(min(RESPONSE_SECONDS, self._time_for(_CALLBACK_END) / 2))

    def _stop_app(self) -> None:
        if self._consumer is not None:
            self._consumer.halt()
            cancel_busy_agents(self._consumer.ack_tracker)
        self._stopping = self._loop.create_task(self._app.stop())


async def _awaited(result: Awaitable[object]) -> None:
    await result
