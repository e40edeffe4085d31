"""Copies a topic to another. In the job `stuck`, one key fails for ever and one is slow."""

import asyncio
import time

from benchmarks.apps.base import agent, app, topic
from benchmarks.apps.meter import JOB, Stopwatch, report

watch = Stopwatch()
out = app.topic(JOB["out"])


async def copy(stream):
    async for key, value in stream.items():
        await out.send(key=key, value=value)
        watch.tick(value["n"])


async def copy_beside_stuck_keys(stream):
    async for key, value in stream.items():
        await out.send(key=key, value={"n": value["n"], "at": time.monotonic()})
        if key == b"parked":
            raise ValueError("it never succeeds")
        if key == b"slow":
            report("ready")
            await asyncio.sleep(JOB["slow"])


agent(topic)(copy_beside_stuck_keys if "slow" in JOB else copy)
