"""An agent that calls a dependency which is down at first, or which has a rate limit."""

import asyncio
import time
from collections import deque

from benchmarks.apps.base import agent, app, topic
from benchmarks.apps.meter import JOB, Stopwatch
from faust_ext import Retry, Throttled

__all__ = ["app"]


class Dependency:
    """Takes 10 ms, and counts its limit over the last second."""

    def __init__(self):
        self.refused = 0
        self._up_at = None
        self._accepted = deque(maxlen=JOB.get("limit", 1))

    async def call(self):
        stopwatch.start()
        self._up_at = self._up_at or time.monotonic() + JOB.get("down", 0)
        await asyncio.sleep(0.01)
        now, accepted = time.monotonic(), self._accepted
        self.refused += 1
        if now < self._up_at:
            raise ConnectionRefusedError
        if len(accepted) == JOB.get("limit") and now - accepted[0] < 1:
            raise Throttled
        self.refused -= 1
        accepted.append(now)


dependency = Dependency()
stopwatch = Stopwatch(extra=lambda: {"refused": dependency.refused})


@agent(topic, retry=Retry(outage=ConnectionError))
async def work(stream):
    async for value in stream:
        await dependency.call()
        stopwatch.tick(value["n"])
