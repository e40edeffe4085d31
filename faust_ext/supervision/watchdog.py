"""The one thread that notices what the event loop cannot: that it is stuck, or late to exit."""

import asyncio
import contextlib
import logging
import math
import os
import threading
import time

from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.services import consumer_loop
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.common.faults import Fault
from faust_ext.common.stacks import thread_stacks
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.forced_exit import end_process, log_within
from faust_ext.supervision.forks import note_stop_signal, separate_signals_of_forks
from faust_ext.supervision.signals import SignalTap
from faust_ext.supervision.surrender import EXIT_CODE, ShutdownMode, SurrenderTarget
from faust_ext.worker.rest import rest_seconds

_TICK_SECONDS, _LONGEST_TICK_SECONDS = 0.1, 0.5
#: A tick that is later than this means that this thread did not run either: a suspended process.
_LATE_SECONDS = 0.4
#: Faust's worker runs its loop again after an exception has ended it, so allow for a short gap.
_STOPPED_LOOP_SECONDS = 2.0


class _Pulse:
    """Measures how long a loop leaves a call from another thread unanswered."""

    def __init__(self) -> None:
        self._asked_at: float | None = None

    def silence(self, loop: asyncio.AbstractEventLoop, now: float) -> float:
        if (asked_at := self._asked_at) is not None:
            return now - asked_at
        self._asked_at = now
        with contextlib.suppress(RuntimeError):  # a closed loop stays silent
            loop.call_soon_threadsafe(self._answer)
        return 0.0

    def _answer(self) -> None:
        self._asked_at = None


class Watchdog:
    """A thread that surrenders if an event loop is blocked, and ends a stop that takes too long.

    Make it on the event loop's thread.
    """

    def __init__(self, target: SurrenderTarget, sensor: CrashSensor) -> None:
        self._target = target
        self._app = target.app
        self._sensor = sensor
        self._settings = settings_of(self._app)
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._pulse, self._consumer_pulse = _Pulse(), _Pulse()
        self._stop_began: float | None = None
        #: None until the worker has drained. Then the code with which to force a late exit.
        self._exit_code: int | None = None
        self._cancelled = threading.Event()
        self._thread = threading.Thread(target=self._run, name="faust_ext watchdog", daemon=True)
        #: Whether the process is a Faust worker's, and ours to end.
        self.owns_process = bool(sensor.exit_process and self._app.in_worker)
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._tap = SignalTap(self._loop) if self.owns_process and on_main_thread else None
        #: A clock, in seconds, that stands still while the process is suspended.
        self.awake = 0.0

    def start(self) -> None:
        if self._app.in_worker:
            separate_signals_of_forks(os.getpid())
        self.keep_listening()
        self._thread.start()

    def keep_listening(self) -> None:
        """Call it often on the loop's thread: each new signal handler cuts off the tap."""
        if self._tap is not None:
            self._tap.attach()

    def expect_exit(self) -> None:
        """Start the time limit on the end of the process."""
        if self._stop_began is None:
            now, settings = time.monotonic(), self._settings
            drained_by = now + settings.ext_drain_timeout
            self._sensor.set_latest_exit(drained_by + settings.ext_surrender_timeout)
            self._stop_began = now

    def note_drained(self, *, clean: bool) -> None:
        """The worker holds no partitions, so a loop that stops is no fault any more."""
        self._exit_code = 0 if clean else EXIT_CODE

    def stop(self) -> None:
        """End the thread, unless the process is exiting and it must enforce the time limit."""
        if self._stop_began is None and not (self._sensor.fault and self._sensor.exit_process):
            self._cancelled.set()
            if self._tap is not None:
                self._thread.join(_LONGEST_TICK_SECONDS + _LATE_SECONDS)
                self._tap.detach()

    def _run(self) -> None:
        before = time.monotonic()
        while not self._cancelled.is_set():
            try:
                tick = self._next_tick()
                if self._tap is None:
                    self._cancelled.wait(tick)
                elif self._tap.wait(tick):
                    note_stop_signal()
                    self.expect_exit()
                now = time.monotonic()
                self.awake += min(now - before, tick + _LATE_SECONDS)
                before = now
                self._check(now)
            except Exception as error:
                if not self._cancelled.wait(_TICK_SECONDS):
                    self._sensor.surrender(self._target, Fault("the watchdog failed", error))

    def _next_tick(self) -> float:
        """Each tick wakes three threads, so there are few while the time limits are far off."""
        if self._stop_began is not None or self._sensor.fault:
            return _TICK_SECONDS
        return rest_seconds(self._settings, math.inf, _TICK_SECONDS, _LONGEST_TICK_SECONDS)

    def _check(self, now: float) -> None:
        if (surrender := self._sensor.under_way) is not None:
            surrender.run()  # does nothing unless its own thread has failed to start
            return
        if self._exit_code is None:
            self._check_loops()
        if self._stop_began is not None:
            self._check_stop(now - self._stop_began)

    def _check_loops(self) -> None:
        limit = self._settings.ext_loop_block_timeout
        consumer = started_consumer(self._app)
        if self._loop.is_closed() and consumer is None and not self.owns_process:
            self._cancelled.set()  # the host program has moved on, and no partition is held
            return
        silence = self._pulse.silence(self._loop, self.awake)
        other_loop = None if consumer is None else consumer_loop(consumer)
        blocked = f"was blocked for {limit:g} s (ext_loop_block_timeout)"
        if self.owns_process and silence >= _STOPPED_LOOP_SECONDS and not self._loop.is_running():
            self._give_up("the event loop has stopped")
        elif silence >= limit:
            self._give_up(f"the event loop {blocked}")
        elif other_loop and self._consumer_pulse.silence(other_loop, self.awake) >= limit:
            self._give_up(f"the consumer thread {blocked}")

    def _check_stop(self, elapsed: float) -> None:
        spare = self._settings.ext_surrender_timeout
        overdue = elapsed - self._settings.ext_drain_timeout
        code = self._exit_code
        if code is None and overdue >= spare * 0.5:
            self._give_up(f"the worker was told to stop {elapsed:.0f} s ago and has not drained")
        elif code is not None and overdue >= spare * 0.8:
            message = (
                f"The worker has drained, but its process is still running {elapsed:.0f} s after "
                f"it began to stop. Exiting with code {code}.\n{thread_stacks(self._loop_thread)}"
            )
            log_within(logging.WARNING, lambda: message, spare * 0.1)
            end_process(code, spare * 0.05)

    def _give_up(self, cause: str) -> None:
        fault = Fault(cause, stacks=thread_stacks(self._loop_thread))
        self._sensor.surrender(self._target, fault, ShutdownMode.NO_COMMIT)
