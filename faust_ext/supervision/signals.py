"""Lets the watchdog hear a signal while the main thread is stuck, even in C code.

Python's C handler writes each signal's number to one descriptor, which asyncio has set to its
own. We take its place and pass everything on, so no handler changes.
"""

import asyncio
import contextlib
import os
import signal
import socket

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


class SignalTap:
    """Reads signals' numbers from Python's wake-up descriptor, and forwards them to the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        #: The descriptor that ours replaced, or -1 if there was none.
        self._onward = -1

    def attach(self) -> None:
        """Call it on the main thread, and again now and then: each new handler undoes it."""
        ours = self._writer.fileno()
        if (before := signal.set_wakeup_fd(ours, warn_on_full_buffer=False)) != ours:
            self._onward = before

    def detach(self) -> None:
        """Call it on the main thread, once nothing waits any more."""
        if (before := signal.set_wakeup_fd(self._onward)) != self._writer.fileno():
            signal.set_wakeup_fd(before)
        self.wait(0)
        self._reader.close()
        self._writer.close()

    def wait(self, seconds: float) -> bool:
        """Wait that long at most for a signal, and say whether it told the process to stop."""
        self._reader.settimeout(seconds)
        try:
            numbers = self._reader.recv(4096)
        except (TimeoutError, BlockingIOError):
            return False
        if self._onward >= 0 and not self._loop.is_closed():
            with contextlib.suppress(OSError):
                os.write(self._onward, numbers)
        return not STOP_SIGNALS.isdisjoint(numbers)
