"""One Apache Kafka for a whole pytest run, started by whichever process first needs it."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.locks import locked
from tests.support.paths import ROOT

# Set by the process that leads the run, and inherited by its xdist workers.
_DIRECTORY = "FAUST_EXT_TEST_RUN_DIRECTORY"
_LEADER = "FAUST_EXT_TEST_RUN_LEADER"


@contextlib.contextmanager
def run_scope():
    """In the leading process: when this ends, so does the broker, if one was started."""
    directory = Path(tempfile.mkdtemp(prefix="faust-ext-run-"))
    os.environ.update({_DIRECTORY: str(directory), _LEADER: str(os.getpid())})
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess, psutil.TimeoutExpired):
            keeper = psutil.Process(int((directory / "pid").read_text()))
            children = keeper.children()
            keeper.terminate()
            psutil.wait_procs(children, timeout=10)
        shutil.rmtree(directory)


def address():
    directory = Path(os.environ[_DIRECTORY])
    with locked(directory / "lock"):
        if not (directory / "address").exists():
            _start(directory)
    if not (found := (directory / "address").read_text()):
        raise RuntimeError(f"Apache Kafka did not start:\n{(directory / 'errors').read_text()}")
    return found


def _start(directory):
    with (directory / "errors").open("w") as errors:
        keeper = subprocess.Popen(
            [sys.executable, "-m", "tests.support.kafka", "--owner", os.environ[_LEADER]],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
    (directory / "pid").write_text(str(keeper.pid))
    with keeper.stdout:
        (directory / "address").write_text(keeper.stdout.readline().strip().partition("=")[2])
