"""Spares busy libraries from making debug messages that nobody would see.

At ``-l warn`` and above, Faust sets the root logger to DEBUG so that each message turns its
spinner. The messages are then dropped, but making them is a tenth of a caught-up worker's CPU.
"""

import logging

from faust.utils.terminal import SpinnerHandler

#: These log for each fetch, timer or call to AWS.
_BUSY_LIBRARIES = ("aiokafka", "botocore", "mode", "urllib3")


def skip_unseen_debug_logs() -> None:
    """Leaves alone a library that the user has given a level, or a handler for debug messages."""
    root = logging.getLogger()
    if not any(isinstance(each, SpinnerHandler) for each in root.handlers) or _shows_debug(root):
        return
    names = list(root.manager.loggerDict)
    for library in _BUSY_LIBRARIES:
        logger = logging.getLogger(library)
        parts = [logging.getLogger(name) for name in names if name.startswith(f"{library}.")]
        if logger.level == logging.NOTSET and not any(map(_shows_debug, [logger, *parts])):
            logger.setLevel(logging.INFO)


def _shows_debug(logger: logging.Logger) -> bool:
    silent = SpinnerHandler | logging.NullHandler
    return any(
        each.level < logging.INFO for each in logger.handlers if not isinstance(each, silent)
    )
