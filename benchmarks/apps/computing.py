"""An agent whose body computes: on the event loop, or in child processes."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.apps.base import agent, app, topic
from benchmarks.apps.computation import compute
from benchmarks.apps.meter import JOB, Stopwatch
from faust_ext import ProcessPool

__all__ = ["app"]

STEPS = JOB["steps"]
tick = Stopwatch().tick
pool = ProcessPool(2)


async def inline(stream):
    async for value in stream:
        tick(compute(value, STEPS)["n"])


async def pooled(stream):
    async for value in stream:
        tick((await pool.run(compute, value, STEPS))["n"])


async def executor(stream):
    loop = asyncio.get_running_loop()
    async for value in stream:
        tick((await loop.run_in_executor(standard, compute, value, STEPS))["n"])


if JOB["body"] == "executor":
    standard = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
agent(topic)(globals()[JOB["body"]])
