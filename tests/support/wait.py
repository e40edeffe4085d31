"""Wait on a condition rather than for a time."""

import asyncio
import functools
import time


def wait_until(condition, timeout=60.0, describe=None, *, interval=0.1):
    """Return the first true result of `condition()`.

    `describe`, a string or a function called at the time-out, says what was awaited.
    """
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            what = describe() if callable(describe) else describe or condition.__qualname__
            raise AssertionError(f"Waited {timeout:g} s in vain for: {what}")
        time.sleep(interval)
    return result


async def until(condition, timeout=30):
    """``wait_until`` on an event loop."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.005)
    return result


def in_loop(test):
    """Run an async test to its end."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 60))

    return run
