"""The child process of a ``ProcessPool``: runs one call at a time, until its parent has gone."""

import contextlib
import ctypes
import importlib
import io
import os
import pickle
import signal
import socket
import sys
import time
import traceback

from faust_ext.common.faults import DEPLOY_ERRORS
from faust_ext.common.text import describe_error
from faust_ext.errors import ConfigurationError
from faust_ext.processes.protocol import ANSWER, REQUEST, Result

_PR_SET_PDEATHSIG = 1

#: The modules that the pool has had this child import, and what went wrong, if anything did.
_imports: dict[str, Exception | None] = {}


def serve(channel: socket.socket, withdrawn: ctypes.c_uint64) -> None:
    """``withdrawn`` is shared memory: calls up to that number must not begin."""
    os.setpgid(0, 0)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # It always ends by being killed, which flushes nothing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # systemd signals every process of a unit, and the worker needs its children while it drains.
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
    """An import can take seconds, so it is no part of a call, which may have a time-out."""
    _imports[module] = None
    try:
        importlib.import_module(module)
    except Exception as error:
        _imports[module] = error


class _NotImported(Exception):
    """Its argument is the module's name."""


class _Unpickler(pickle.Unpickler):
    """Imports nothing by itself."""

    def find_class(self, module: str, name: str) -> object:
        if module not in sys.modules and _imports.get(module, "not tried") is not None:
            raise _NotImported(module)
        return super().find_class(module, name)


def _decline(module: str) -> tuple[Result, bytes]:
    if (error := _imports.get(module)) is None:
        return Result.NEEDS_IMPORT, module.encode()
    problem = (
        f"A ProcessPool's child cannot import {module} ({describe_error(error)}). Each child runs "
        "that module's top level again, so move what must happen only once into an @ext.lifespan."
    )
    return _raised(ConfigurationError(problem), error)


def _run(request: bytes) -> tuple[Result, bytes]:
    try:
        function, args, kwargs = _Unpickler(io.BytesIO(request)).load()
    except _NotImported as missing:
        return _decline(str(missing))
    except DEPLOY_ERRORS as error:
        return _raised(error, error)
    except Exception as error:
        problem = (
            f"A ProcessPool's child cannot load a call ({describe_error(error)}). Define the "
            "function, and its arguments' classes, at the top level of a module that it can import."
        )
        return _raised(pickle.UnpicklingError(problem), error)
    try:
        value = function(*args, **kwargs)
    except (MemoryError, SystemExit, KeyboardInterrupt) as error:
        # Raised in the worker, these would end it. Here they cost only this call.
        traceback.print_exc()
        code = error.code if isinstance(error, SystemExit) else 1
        os._exit(code if isinstance(code, int) else 1)
    except BaseException as error:
        return _raised(error, error)
    try:
        return Result.RETURNED, pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except DEPLOY_ERRORS as error:
        return _raised(error, error)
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
