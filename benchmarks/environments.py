"""Packages that must stay out of the benchmark's own environment, kept under .cache/."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.rig import Unavailable
from tests.support import release
from tests.support.paths import CHECKOUT

CACHE = CHECKOUT / ".cache"
PYRALLEL = "pyrallel-consumer==1.0.0"
RELEASE = release.RELEASE
_PIP = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check")


def _build(directory, *commands):
    if (directory / "ready").exists():
        return
    shutil.rmtree(directory, ignore_errors=True)
    for command in commands:
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            last_line = result.stderr.strip().rpartition("\n")[2]
            raise Unavailable(f"{directory.name} could not be installed: {last_line}")
    (directory / "ready").touch()


def _python_312():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in [shutil.which("python3.12"), *pyenv.glob("versions/3.12*/bin/python")]:
        # pyenv puts a python3.12 on PATH that fails unless that version is selected.
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    raise Unavailable("it needs Python 3.12, and there is none on PATH or among pyenv's versions.")


def pyrallel_python():
    directory = CACHE / PYRALLEL.replace("==", "-")
    python = directory / "bin" / "python"
    if not (directory / "ready").exists():
        _build(directory, [_python_312(), "-m", "venv", directory], [python, *_PIP, PYRALLEL])
    return python


def released_path():
    """A directory for PYTHONPATH that has the last release's faust_ext, from git's history."""
    if reason := release.why_no_history():
        raise Unavailable(reason)
    try:
        return release.released_path()
    except RuntimeError as error:
        last_line = str(error).strip().rpartition("\n")[2]
        raise Unavailable(f"release {RELEASE} could not be installed: {last_line}") from error


def package_path(name):
    """A directory for PYTHONPATH. Faust uses orjson whenever it can import it."""
    directory = CACHE / f"{name}-{sys.implementation.cache_tag}"
    _build(directory, [sys.executable, *_PIP, "--target", directory, name])
    return directory
