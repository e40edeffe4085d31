"""Ends a pool's child together with every program that its calls have started."""

import contextlib
import os
import signal
import subprocess

#: It waits for its input to close, which only the worker's end does.
_SCRIPT = "trap '' INT TERM; read _; kill -9 -$1 $1"


class Lifeline:
    """The child leads a process group. A shell kills that group should the worker be killed."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._shell: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(FileNotFoundError):  # an image without a shell
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "sh", str(pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def kill_group(self) -> None:
        with contextlib.suppress(OSError):  # it has no group yet, or none any more
            os.killpg(self._pid, signal.SIGKILL)

    def close(self) -> None:
        if self._shell is not None:
            with self._shell:
                self._shell.kill()
