"""Keeps the signals of a worker's forked children from reaching the worker.

A fork inherits the descriptor to which Python writes each signal's number, and the worker's event
loop reads the other end. So ``Process.terminate()``, or a process pool that ends its children,
would stop the worker and leave the child running.
"""

import ctypes
import functools
import mmap
import os
import signal
import threading
import time

from faust_ext.supervision.signals import STOP_SIGNALS

#: Signals that reach the worker and a child this close together were sent to both.
_TOGETHER_SECONDS = 0.25
#: When the worker was told to stop, in memory that its forks share.
_stop_signalled_at = ctypes.c_double.from_buffer(mmap.mmap(-1, ctypes.sizeof(ctypes.c_double)))


def note_stop_signal() -> None:
    _stop_signalled_at.value = time.monotonic()


def _end_unless_worker_drains(number: int, frame: object) -> None:
    """A child's SIGTERM handler, which ignores a signal that the worker got too.

    systemd sends SIGTERM to every process of a unit, and a drain needs the worker's children.
    """
    signal.signal(number, signal.SIG_DFL)
    arrived = time.monotonic()
    time.sleep(_TOGETHER_SECONDS)
    if _stop_signalled_at.value < arrived - _TOGETHER_SECONDS:
        os.kill(os.getpid(), number)


class _ForkHooks(threading.local):
    """Gives each fork signal handling of its own.

    Signals are blocked across the fork, since one may come before the child has run at all.
    """

    def __init__(self, worker_pid: int) -> None:
        self._worker_pid = worker_pid
        #: The forking thread's own signal mask. None unless the worker itself is forking.
        self._mask: set[int] | None = None

    def before(self) -> None:
        if os.getpid() == self._worker_pid:
            self._mask = set(signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS))

    def in_child(self) -> None:
        if self._mask is not None:
            signal.set_wakeup_fd(-1)
            # SIGINT keeps the loop's handler, which does nothing here. Ctrl-C goes to the whole
            # process group, and the worker needs its children while it drains.
            signal.signal(signal.SIGTERM, _end_unless_worker_drains)
        self.unblock()

    def unblock(self) -> None:
        mask, self._mask = self._mask, None
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@functools.cache
def separate_signals_of_forks(worker_pid: int) -> None:
    """Only a process's first call does anything, because hooks cannot be removed."""
    hooks = _ForkHooks(worker_pid)
    os.register_at_fork(
        before=hooks.before, after_in_parent=hooks.unblock, after_in_child=hooks.in_child
    )
