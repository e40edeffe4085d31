"""The child process of a ``ProcessPool``: runs one call at a time, until its parent has gone."""

import contextlib
import ctypes
import importlib
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback

from faust_ext.common.text import describe_error
from faust_ext.processes.protocol import ANSWER, REQUEST, Result

_PR_SET_PDEATHSIG = 1


def serve(channel: socket.socket, withdrawn: ctypes.c_uint64) -> None:
    """``withdrawn`` is shared memory: calls up to that number must not begin."""
    _end_with_parent()
    # Ctrl-C and systemd signal every process, and the worker needs its children while it drains.
    # Unlike SIG_IGN, a handler is not passed on to programs that a call starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    # `faust -A app` finds the app there, and then takes the directory out of the path again.
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    channel.setblocking(True)
    with channel.makefile("rb") as requests, contextlib.suppress(ConnectionError):
        while len(header := requests.read(REQUEST.size)) == REQUEST.size:
            call, length = REQUEST.unpack(header)
            request, began = requests.read(length), time.perf_counter()
            result, data = (Result.WITHDRAWN, b"") if call <= withdrawn.value else _run(request)
            # At once, so that the pool knows which call is running should the next hang or die.
            seconds = time.perf_counter() - began
            channel.sendall(ANSWER.pack(call, len(data), result, seconds) + data)


def preload(module: str) -> None:
    """An import can take seconds, which must not count against the first call's time-out."""
    importlib.import_module(module)


def _end_with_parent() -> None:
    if sys.platform == "linux":
        # Unlike the thread below, this works while a call holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(request: bytes) -> tuple[Result, bytes]:
    try:
        function, args, kwargs = pickle.loads(request)
    except Exception as error:
        problem = (
            f"A ProcessPool's child cannot load a call ({describe_error(error)}). Define the "
            "function, and its arguments' classes, at the top level of a module that it can import."
        )
        return _raised(pickle.UnpicklingError(problem), error)
    try:
        value = function(*args, **kwargs)
    except (MemoryError, SystemExit, KeyboardInterrupt):
        # Raised in the worker, these would end it. Here they cost only this call.
        traceback.print_exc()
        os._exit(1)
    except BaseException as error:
        return _raised(error, error)
    try:
        return Result.RETURNED, pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        problem = (
            f"The {type(value).__name__} that a function returned to its ProcessPool cannot be "
            f"pickled ({describe_error(error)}). Return plain data."
        )
        return _raised(pickle.PicklingError(problem), error)


def _raised(error: BaseException, origin: BaseException) -> tuple[Result, bytes]:
    trace = "".join(traceback.format_exception(origin))
    try:
        data = pickle.dumps((error, trace), pickle.HIGHEST_PROTOCOL)
        pickle.loads(data)  # fails for an error whose __init__ takes more than its args
    except Exception as mishap:
        problem = (
            f"A function in a ProcessPool raised {describe_error(error)}, which cannot be pickled "
            f"({describe_error(mishap)}). Catch it there, and raise a plainer error."
        )
        data = pickle.dumps((pickle.PicklingError(problem), trace))
    return Result.RAISED, data
