"""Lets one process at a time do what the others then share."""

import contextlib
import fcntl


@contextlib.contextmanager
def locked(path):
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
