"""An event loop on which waiting takes no time, so that a drain's time-out costs microseconds."""

import asyncio
import contextlib
import functools
import selectors
import sys
import time
from types import SimpleNamespace


class _SkippingSelector(selectors.SelectSelector):
    """Where the loop would sleep until its next timer, the clock jumps there instead."""

    def __init__(self):
        super().__init__()
        self.now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and no timer is set"
        self.now += timeout
        return []


def run(main):
    """Like ``asyncio.run``. The loop and faust_ext share the simulated clock."""
    selector = _SkippingSelector()

    def now():
        return selector.now

    clock = SimpleNamespace(monotonic=now, time=time.time)
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = now
    with contextlib.closing(loop), contextlib.ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("faust_ext."):
                for attribute, real, fake in (
                    ("time", time, clock),
                    ("monotonic", time.monotonic, now),
                ):
                    if vars(module).get(attribute) is real:
                        patches.callback(setattr, module, attribute, real)
                        setattr(module, attribute, fake)
        try:
            return loop.run_until_complete(main)
        finally:
            loop.run_until_complete(_cancel_the_rest())


def simulated(test):
    @functools.wraps(test)
    def wrapper(*args, **kwargs):
        run(test(*args, **kwargs))

    return wrapper


async def _cancel_the_rest():
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
