"""Ends the child processes of a worker that exits by force.

A forked child, such as a ``ProcessPoolExecutor``'s, has the worker's listening sockets and file
locks, so while it lives no successor can start. Any child may also still be working on a record
that another worker has taken over.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from collections import defaultdict
from pathlib import Path

_POLL_SECONDS = 0.005
#: Shells that kill our children once their input closes. Kept, so that only our exit closes it.
_reapers: list["subprocess.Popen[bytes]"] = []


def end_children(seconds: float) -> None:
    """Kill them, and wait that long at most for them to end. The process must exit next."""
    # multiprocessing.Pool replaces a child that dies, so from now on a thread that forks waits.
    os.register_at_fork(before=threading.Event().wait)
    deadline = time.monotonic() + seconds
    while (pids := _children()) and time.monotonic() < deadline:
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)
    if not pids:
        for reaper in _reapers:
            reaper.kill()


def end_children_with_process() -> None:
    """Have the children killed once this process has gone, however it goes."""
    if not (pids := _children()):
        return
    command = ["/bin/sh", "-c", 'while read -r pid; do set -- "$@" "$pid"; done; kill -9 "$@"']
    with contextlib.suppress(OSError):
        reaper = subprocess.Popen(
            [*command, "sh", *map(str, pids)], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        _reapers.append(reaper)
        os.register_at_fork(after_in_child=lambda: _report_to(reaper))


def _report_to(reaper: "subprocess.Popen[bytes]") -> None:
    """A later fork adds itself to the list, and closes the input that it would hold open."""
    assert reaper.stdin is not None
    with contextlib.suppress(OSError, ValueError), reaper.stdin as pipe:
        pipe.write(b"%d\n" % os.getpid())


def _children() -> list[int]:
    """The ids of this process's descendants that are still running."""
    if not os.path.exists("/proc/self/stat"):
        return [child.pid for child in multiprocessing.active_children() if child.pid]
    by_parent = defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError, IndexError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            state, parent, threads = fields[0], fields[1], int(fields[17])
            # It is a zombie once its first thread ends, but keeps its files until the last does.
            if state != b"Z" or threads > 1:
                by_parent[int(parent)].append(int(pid))
    found = [os.getpid()]
    for ancestor in found:
        found += [child for child in by_parent[ancestor] if not _is_spared(child)]
    return found[1:]


def _is_spared(pid: int) -> bool:
    """Whether it is a program that is meant to outlast the worker. A fork of it never is."""
    if any(pid == reaper.pid for reaper in _reapers):
        return True
    with contextlib.suppress(OSError):
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        if os.readlink(f"/proc/{pid}/exe") == os.readlink("/proc/self/exe"):
            # It removes what the pools leave in /dev/shm, and then ends.
            if b"multiprocessing.resource_tracker" in command:
                return True
            if command == Path("/proc/self/cmdline").read_bytes():
                return False
        if os.getsid(pid) != os.getsid(0):
            return True  # detached on purpose
        # As in `exec faust ... 2> >(tee log)`: it has yet to write the last of the log.
        source = os.readlink(f"/proc/{pid}/fd/0")
        outputs = [os.readlink(f"/proc/self/fd/{number}") for number in (1, 2)]
        return source.startswith("pipe:") and source in outputs
    return False
