"""What the tests run in a pool's children."""

import os
import signal
import threading
import time
from pathlib import Path


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def act(what, value=None):
    if what == "raise":
        raise KeyError(value)
    if what == "raise oddly":
        raise NeedsTwo(1, 2)
    if what == "return a lock":
        return threading.Lock()
    if what == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if what == "exit":
        raise SystemExit(3)
    if what == "hang":
        Path(value).write_text(str(os.getpid()))
        time.sleep(600)
    return value


def count_run(path, what, value):
    with open(path, "a") as file:
        file.write(f"{value}\n")
    return act(what, value)


def spin():
    """Never ends, and never lets go of the GIL."""
    return sum(iter(int, 1))
