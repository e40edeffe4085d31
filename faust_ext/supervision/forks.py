"""Keeps the signals of a worker's forked children from reaching the worker.

A fork inherits the descriptor to which Python writes each signal's number, and the worker's event
loop reads the other end. So ``Process.terminate()``, or a process pool that ends its children,
would stop the worker and leave the child running.
"""

import contextlib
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


class _ChildSigterm:
    """A child's SIGTERM handler, which ignores a signal that the worker got too.

    systemd sends SIGTERM to every process of a unit, and a drain needs the worker's children.
    Python runs no handler during a long call into C, or a sleep that began just as the signal
    came, so a thread listens as well.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._heard = False

    def install(self) -> None:
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, self)
        threading.Thread(target=self._listen, args=(reader,), daemon=True).start()

    def _listen(self, reader: int) -> None:
        with contextlib.suppress(OSError):  # the child may close what it has inherited
            while number := os.read(reader, 1):
                if number[0] == signal.SIGTERM and _is_child():
                    self(signal.SIGTERM, None)

    def __call__(self, number: int, frame: object) -> None:
        with self._lock:
            if self._heard:
                return
            self._heard, arrived = True, time.monotonic()
            # The default action again. Only the main thread may ask that of `signal.signal`.
            ctypes.pythonapi.PyOS_setsig(number, None)
            time.sleep(_TOGETHER_SECONDS)
            if _stop_signalled_at.value < arrived - _TOGETHER_SECONDS:
                os.kill(os.getpid(), number)


def _is_child() -> bool:
    """Whether this process is a fork that has set no SIGTERM handler of its own."""
    return isinstance(signal.getsignal(signal.SIGTERM), _ChildSigterm)


class _ForkHooks(threading.local):
    """Gives each fork signal handling of its own.

    Signals are blocked across the fork, since one may come before the child has run at all.
    """

    def __init__(self, worker_pid: int) -> None:
        self._worker_pid = worker_pid
        #: The forking thread's own signal mask. None if the fork is to be left as it is.
        self._mask: set[int] | None = None

    def before(self) -> None:
        if _is_child() or os.getpid() == self._worker_pid:
            self._mask = set(signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS))

    def in_child(self) -> None:
        if self._mask is not None:
            # SIGINT keeps the loop's handler, which does nothing here. Ctrl-C goes to the whole
            # process group, and the worker needs its children while it drains.
            _ChildSigterm().install()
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
