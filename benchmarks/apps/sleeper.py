"""An agent whose body sleeps, or is empty."""

import asyncio
import sys

from benchmarks.apps.base import agent, app, topic
from benchmarks.apps.meter import JOB, Stopwatch

__all__ = ["app"]


def in_use():
    loop = type(asyncio.get_running_loop()).__module__.partition(".")[0]
    return {"loop": loop, "json": "orjson" if "orjson" in sys.modules else "json"}


tick = Stopwatch(extra=in_use).tick_in_order


async def empty(stream):
    async for value in stream:
        tick(value)


async def sleeping(stream):
    seconds = JOB["sleep"]
    async for value in stream:
        await asyncio.sleep(seconds)
        tick(value)


agent(topic, **JOB.get("options", {}))(sleeping if JOB.get("sleep") else empty)
