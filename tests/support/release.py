"""The last release, installed from git's history, to run beside the present code."""

import sys
import tempfile
from pathlib import Path

from tests.support.locks import locked
from tests.support.paths import CHECKOUT
from tests.support.tools import run_tool

RELEASE = "d370322"
# The release refuses to start on any other series, whichever the present code runs on.
RELEASED_AIOKAFKA = "0.14"

_PIP = (sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")


def why_no_history():
    """Why the release is not to be had here, or None. Any other fault of git's raises."""
    if not (CHECKOUT / ".git").exists():
        return f"release {RELEASE} comes from git's history, and {CHECKOUT} is no git checkout"
    if git("cat-file", "--batch-check", stdin=RELEASE).split() == [RELEASE, "missing"]:
        return f"the history of {CHECKOUT} lacks release {RELEASE}; try `git fetch --unshallow`"
    return None


def released_path():
    """A directory for the front of PYTHONPATH, with the release and an aiokafka that it accepts.

    It is filled once, by whichever process asks first, and is either whole or absent.
    """
    directory = CHECKOUT / ".cache" / f"release-{RELEASE}-{sys.implementation.cache_tag}"
    directory.parent.mkdir(exist_ok=True)
    with locked(directory.parent / "release.lock"):
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
                _install(Path(scratch)).rename(directory)
    return directory.resolve()


def _install(scratch):
    archive, source, target = scratch / "source.tar", scratch / "source", scratch / "target"
    git("archive", "--prefix=source/", "--output", archive, RELEASE)
    run_tool("tar", "-xf", archive, "-C", scratch)
    run_tool(*_PIP, "--target", target, "--no-deps", source)
    run_tool(*_PIP, "--target", target, f"aiokafka=={RELEASED_AIOKAFKA}.*")
    return target


def git(*arguments, stdin=""):
    return run_tool("git", "-C", CHECKOUT, *arguments, stdin=stdin)
