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
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, NoReturn

from faust_ext.adapters.aiokafka.group import leave_by_new_connection
from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.adapters.faust.plain_agents.crashes import cancel_busy_agents
from faust_ext.adapters.faust.services import consumer_loop, starve_streams
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.common.faults import Fault
from faust_ext.common.text import describe_traceback, printable
from faust_ext.engine.engine import Engine
from faust_ext.supervision.children import end_children, end_children_with_process
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker, WorkerEvent

log = logging.getLogger("faust_ext.sensors.surrender")

#: EX_SOFTWARE
EXIT_CODE = 70

# The parts of the time limit by which each step must be over.
_RECORDS_END, _COMMIT_END, _LEAVE_END, _LOG_END, _CALLBACK_END = 1 / 3, 0.5, 0.7, 0.8, 0.9
_FLUSH_END = 0.95
#: A worker that leaves last does all else within this part of those.
_BEFORE_LEAVING = 0.8
#: How long a thread or loop that works takes to respond, at the very most.
_RESPONSE_SECONDS = 2.0
#: Twice this is less than the second by which the last-resort timer is late.
_CHILDREN_SECONDS = 0.4


class ShutdownMode(enum.Enum):
    #: Wait for running records, then commit what is done.
    DRAIN = enum.auto()
    #: The running records are the trouble. Cancel them and commit what is done.
    COMMIT = enum.auto()
    #: The event loop does not work. Should it wake up, it commits nothing.
    NONE = enum.auto()


class SurrenderTarget(NamedTuple):
    """The parts of an app that a surrender stops."""

    app: Any
    worker: Worker
    lease: Lease
    engine: Engine


class Surrender:
    def __init__(
        self,
        target: SurrenderTarget,
        fault: Fault,
        mode: ShutdownMode,
        seconds: float,
        callback: Callable[[Fault], Any] | None,
        exit_process: bool,
    ) -> None:
        self._app, self._worker, self._lease, self._engine = target
        self._fault = fault
        self._mode = mode
        self._began = time.monotonic()
        self._seconds = seconds
        self._callback = callback
        self._exit_process = exit_process
        self._loop: asyncio.AbstractEventLoop = self._app.loop
        self._consumer = started_consumer(self._app)
        self._taken = threading.Lock()
        self._left = False
        #: A thread cannot be stopped, and must not write once the next owner has begun.
        self._leaves_last = False
        #: Never set if the process exits.
        self.over = threading.Event()

    def begin(self) -> None:
        for stage in list(self._engine.stages):
            stage.stop_starting()
        if self._consumer is not None:
            if self._mode is ShutdownMode.NONE:
                self._fence()
            starve_streams(self._app)
        if self._exit_process:
            # If the main thread got to the end first, it would choose the exit code.
            atexit.register(self.over.wait)
        with contextlib.suppress(RuntimeError):  # out of threads: the watchdog calls run()
            threading.Thread(target=self.run, name="faust_ext surrender", daemon=True).start()

    def run(self) -> None:
        if not self._taken.acquire(blocking=False):
            return
        try:
            if self._exit_process:
                # The only timer that needs no GIL. It cannot choose the exit code.
                with contextlib.suppress(Exception):
                    faulthandler.dump_traceback_later(self._seconds + 1, exit=True, file=2)
                _within(0, end_children_with_process)  # that timer runs no code of ours
            if (consumer := self._consumer) is not None:
                with contextlib.suppress(Exception):
                    self._drain(consumer)
                self._fence()
                self._leaves_last = self._exit_process and consumer.drain.executors_busy
                if not self._leaves_last:
                    self._leave(consumer, _LEAVE_END)
            say(logging.CRITICAL, self._account, self._time_for(_LOG_END))
            if self._callback is not None:
                _within(self._time_for(_CALLBACK_END), self._call_back)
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

    def _time_left(self, part: float) -> float:
        return max(0.0, self._began + part * self._seconds - time.monotonic())

    def _time_for(self, part: float) -> float:
        """For the steps that may come before the leaving or after it."""
        return self._time_left(part * _BEFORE_LEAVING if self._leaves_last else part)

    def _drain(self, consumer: Consumer) -> None:
        if self._mode is ShutdownMode.NONE or consumer_loop(consumer) is None:
            return
        seconds = min(self._app.conf.ext_drain_timeout, self._time_left(_RECORDS_END))
        drain = consumer.drain.finish_and_commit(
            consumer.assignments.assigned, seconds if self._mode is ShutdownMode.DRAIN else 0
        )
        asyncio.run_coroutine_threadsafe(drain, self._loop).result(self._time_left(_COMMIT_END))

    def _leave_if_last(self) -> None:
        if self._leaves_last and self._consumer is not None:
            self._leave(self._consumer, 1.0)

    def _leave(self, consumer: Consumer, by: float) -> None:
        group, app = consumer.group, self._app
        with contextlib.suppress(Exception, concurrent.futures.CancelledError):
            if consumer_loop(consumer) is not None:
                seconds = min(_RESPONSE_SECONDS, self._time_left(by) / 2)
                self._left = group.leave(even_if_static=True).result(seconds)

        def leave_afresh() -> None:
            with contextlib.suppress(Exception):  # the account says that it failed
                self._left = asyncio.run(leave_by_new_connection(app, group.member))

        if not self._left:
            _within(self._time_left(by), leave_afresh)

    def _account(self) -> str:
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
            if self._mode is not ShutdownMode.NONE and self._loop_responds():
                asyncio.run_coroutine_threadsafe(_awaited(result), self._loop).result()
            else:
                asyncio.run(_awaited(result))
        except BaseException as error:
            log.error("on_surrender raised:\n%s", describe_traceback(error))

    def _loop_responds(self) -> bool:
        responded = threading.Event()
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(responded.set)
        return responded.wait(min(_RESPONSE_SECONDS, self._time_for(_CALLBACK_END) / 2))

    def _stop_app(self) -> None:
        if self._consumer is not None:
            self._consumer.halt()
            cancel_busy_agents(self._consumer.ack_tracker)
        self._stopping = self._loop.create_task(self._app.stop())


def say(level: int, compose: Callable[[], str], seconds: float) -> None:
    """Log a message, or put it on standard error if logging hangs."""
    if not _within(min(seconds / 2, _RESPONSE_SECONDS), lambda: log.log(level, "%s", compose())):
        _within(seconds / 2, lambda: os.write(2, f"{compose()}\n".encode(errors="replace")))


def end_process(
    code: int, seconds: float, last_step: Callable[[], None] = lambda: None
) -> NoReturn:
    """``sys.exit`` would wait for threads and executors. Its children end with it."""
    try:
        _within(min(seconds, _RESPONSE_SECONDS), _flush)
        _within(2 * _CHILDREN_SECONDS, lambda: end_children(_CHILDREN_SECONDS))
        last_step()
    finally:
        os._exit(code)


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__, *logging.getLogger().handlers):
        with contextlib.suppress(Exception):
            if stream is not None:
                stream.flush()


def _within(seconds: float, work: Callable[[], object]) -> bool:
    """Run ``work`` on a thread of its own, and say whether it ended in time."""
    thread = threading.Thread(target=work, name="faust_ext surrender step", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return False
    thread.join(seconds)
    return not thread.is_alive()


async def _awaited(result: Awaitable[Any]) -> None:
    await result
