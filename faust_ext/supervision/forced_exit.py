"""Last steps of a process in which anything may hang, each within a time limit."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from faust_ext.supervision.children import end_children

log = logging.getLogger("faust_ext.sensors.surrender")

#: How long a thread or loop that works takes to respond, at the very most.
RESPONSE_SECONDS = 2.0
#: For killing child processes. Twice this must fit in the extra second of faulthandler's timer.
_CHILDREN_SECONDS = 0.4


def log_within(level: int, compose: Callable[[], str], seconds: float) -> None:
    """Log a message, or put it on standard error if logging hangs."""
    if not run_within(min(seconds / 2, RESPONSE_SECONDS), lambda: log.log(level, "%s", compose())):
        run_within(seconds / 2, lambda: os.write(2, f"{compose()}\n".encode(errors="replace")))


def end_process(
    code: int, seconds: float, last_step: Callable[[], None] = lambda: None
) -> NoReturn:
    """Flush the logs, kill the children and exit. ``sys.exit`` would wait for stuck threads."""
    try:
        run_within(min(seconds, RESPONSE_SECONDS), _flush)
        run_within(2 * _CHILDREN_SECONDS, lambda: end_children(_CHILDREN_SECONDS))
        last_step()
    finally:
        os._exit(code)


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__, *logging.getLogger().handlers):
        with contextlib.suppress(Exception):
            if stream is not None:
                stream.flush()


def run_within(seconds: float, work: Callable[[], object]) -> bool:
    """Run ``work`` on a thread of its own, and say whether it ended in time."""
    thread = threading.Thread(target=work, name="faust_ext surrender step", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return False
    thread.join(seconds)
    return not thread.is_alive()
