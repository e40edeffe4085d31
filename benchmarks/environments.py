"""Packages that must stay out of the benchmark's own environment, kept under .cache/."""

import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

from benchmarks.rig import Unavailable
from tests.support import release
from tests.support.paths import CHECKOUT

CACHE = CHECKOUT / ".cache"
RELEASE = release.RELEASE
_DRIVER = Path(__file__).with_name("parallel_consumer")
_PIP = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check")


def _build(directory, *commands):
    if (directory / "ready").exists():
        return
    shutil.rmtree(directory, ignore_errors=True)
    for command in commands:
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            last_line = (result.stderr or result.stdout).strip().rpartition("\n")[2]
            raise Unavailable(f"{directory.name} could not be installed: {last_line}")
    (directory / "ready").touch()


def parallel_consumer_classpath():
    """The driver, compiled, and the jars that it needs."""
    for tool in ("java", "javac", "mvn"):
        if not shutil.which(tool):
            raise Unavailable(f"it needs a JDK and Maven, and there is no `{tool}` on PATH.")
    pom, source = _DRIVER / "pom.xml", _DRIVER / "Driver.java"
    directory = CACHE / f"parallel-consumer-{zlib.crc32(pom.read_bytes() + source.read_bytes()):x}"
    classpath = f"{directory}{os.pathsep}{directory}/*"
    copy_jars = ("dependency:copy-dependencies", f"-DoutputDirectory={directory}")
    _build(
        directory,
        ["mvn", "-B", "-q", "-f", pom, *copy_jars],
        ["javac", "-proc:none", "-cp", classpath, "-d", directory, source],
    )
    return classpath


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
