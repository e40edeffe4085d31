"""One child process of a ``ProcessPool``, and the calls that it has been sent."""

import asyncio
import contextlib
import ctypes
import multiprocessing
import signal
import socket
from collections.abc import Sequence
from time import monotonic
from typing import Protocol

from faust_ext.processes.call import Call
from faust_ext.processes.lifeline import Lifeline
from faust_ext.processes.protocol import ANSWER, CHILD_NAME, REQUEST, Result
from faust_ext.processes.serve import preload, serve

_READ_BYTES = 256 * 1024
#: While more answers are on their way, they are left to gather for up to this long.
_GATHER_SECONDS = 0.003
_SHORTEST_GATHER_SECONDS = 0.001
_REAP_SECONDS = 1.0
#: What a new child is told to import. Its answer shows that it has started.
START = "builtins"


class ChildOwner(Protocol):
    """The pool."""

    def take_back(self, calls: Sequence[Call]) -> None:
        """They have not begun, and this child will not run them."""

    def child_has_room(self) -> None: ...

    def child_imported(self, module: str) -> None: ...

    def child_ended(self, child: "Child", how: str, call: Call | None) -> None:
        """``call`` is the one that it was running."""


class Child:
    """The child runs its calls in order, so the first that has no answer is the running one."""

    def __init__(self, owner: ChildOwner, loop: asyncio.AbstractEventLoop) -> None:
        self._owner = owner
        self._loop = loop
        # A fork of the worker would copy locks that its other threads hold.
        context = multiprocessing.get_context("spawn")
        self._withdrawn = context.RawValue(ctypes.c_uint64)
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = context.Process(
                target=serve, args=(theirs, self._withdrawn), name=CHILD_NAME
            )
            self._process.start()
        assert self._process.pid is not None
        self._lifeline = Lifeline(self._process.pid)
        self._socket.setblocking(False)
        self._fd = self._socket.fileno()
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._writing = self._closed = False
        self._gathering: asyncio.TimerHandle | None = None
        self._last_number = 0
        #: Modules that it must import, one at a time, before it is sent more calls.
        self.imports = [START]
        #: Unanswered calls by number. None stands for the import of a module.
        self.sent: dict[int, Call | None] = {}
        #: When the first of them began, at the latest.
        self.busy_since = 0.0
        #: A running mean for its calls. Until one has ended, they count as slow.
        self.call_seconds = 1.0
        self._has_timed_a_call = False
        self.killed = False
        loop.add_reader(self._fd, self._on_readable)
        self._import_next()

    @property
    def running(self) -> Call | None:
        return next(iter(self.sent.values()), None)

    @property
    def loading(self) -> bool:
        return bool(self.sent) and self.running is None

    def _import_next(self) -> None:
        if self.imports and not self.sent:
            self._send([None], [Call(preload, self.imports[:1], {}, None).request])

    def send(self, calls: Sequence[Call]) -> None:
        self._send(calls, [call.request for call in calls])

    def _send(self, calls: Sequence[Call | None], requests: Sequence[bytes]) -> None:
        if not self.sent:
            self.busy_since = monotonic()
        for call, request in zip(calls, requests, strict=True):
            self._last_number += 1
            self.sent[self._last_number] = call
            self._outgoing += REQUEST.pack(self._last_number, len(request))
            self._outgoing += request
        self._write()

    def _write(self) -> None:
        try:
            del self._outgoing[: self._socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # it has died, which reading will show
        if self._outgoing and not self._writing:
            self._loop.add_writer(self._fd, self._write)
        elif self._writing and not self._outgoing:
            self._loop.remove_writer(self._fd)
        self._writing = bool(self._outgoing)

    def _on_readable(self) -> None:
        if not self.read() or self._incoming:
            return
        # Waking for each answer would cost more than a short call saves.
        seconds = min(_GATHER_SECONDS, len(self.sent) * self.call_seconds / 3)
        if len(self.sent) > 1 and seconds >= _SHORTEST_GATHER_SECONDS:
            self._loop.remove_reader(self._fd)
            self._gathering = self._loop.call_later(seconds, self._read_gathered)

    def _read_gathered(self) -> None:
        self._gathering = None
        self._loop.add_reader(self._fd, self._on_readable)

    def read(self) -> bool:
        """Take all that it has answered so far, and say whether it is still there."""
        data = b"-"
        try:
            while data := self._socket.recv(_READ_BYTES):
                self._incoming += data
                if len(data) < _READ_BYTES:
                    break
        except BlockingIOError:
            pass
        except OSError:
            data = b""
        self._take_answers()
        if not data:
            self.close()
        return bool(data)

    def _take_answers(self) -> None:
        incoming, start = self._incoming, 0
        while len(incoming) - start >= ANSWER.size:
            number, length, result, seconds = ANSWER.unpack_from(incoming, start)
            end = start + ANSWER.size + length
            if end > len(incoming):
                break
            start = end
            if number in self.sent:  # and has not been withdrawn
                data = bytes(incoming[end - length : end])
                self._take_answer(self.sent.pop(number), result, data, seconds)
        if start:
            del incoming[:start]
            self.busy_since = monotonic()
            self._import_next()
            self._owner.child_has_room()

    def _take_answer(self, call: Call | None, result: int, data: bytes, seconds: float) -> None:
        if call is None:
            self._owner.child_imported(self.imports.pop(0))
        elif result in (Result.RETURNED, Result.RAISED):
            call.end((result, data))
            weight = 0.2 if self._has_timed_a_call else 1.0
            self.call_seconds += weight * (seconds - self.call_seconds)
            self._has_timed_a_call = True
        else:
            if result == Result.NEEDS_IMPORT and data.decode() not in self.imports:
                self.imports.append(data.decode())
            self._owner.take_back([call])

    def withdraw(self) -> None:
        """Give back every call but the one that may be running.

        The child looks at the shared number after each answer. So once all its answers have been
        read, only the first unanswered call can have got past that check.
        """
        self._withdrawn.value = self._last_number
        if self.read():
            later = [self.sent.pop(number) for number in list(self.sent)[1:]]
            self._owner.take_back([call for call in later if call is not None])

    def kill(self) -> None:
        """Its running call ends when the process has."""
        self.killed = True
        self._lifeline.kill_group()
        self._process.kill()

    def check_alive(self) -> None:
        """A program that a call has forked can keep the socket open after the child's death."""
        if not self._process.is_alive() and self.read():
            self.close()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if not self._loop.is_closed():
            self._loop.remove_reader(self._fd)
            self._loop.remove_writer(self._fd)
        if self._gathering is not None:
            self._gathering.cancel()
        self.end_process()
        self._socket.close()
        calls, self.sent = list(self.sent.values()), {}
        self._owner.take_back([call for call in calls[1:] if call is not None])
        self._owner.child_ended(self, _describe_end(self._process.exitcode), (calls or [None])[0])

    def end_process(self) -> None:
        self.kill()
        self._process.join(_REAP_SECONDS)
        self._lifeline.close()


def _describe_end(code: int | None) -> str:
    with contextlib.suppress(ValueError):
        return f"was ended by {signal.Signals(-(code or 0)).name}"
    return f"exited with code {code}"
