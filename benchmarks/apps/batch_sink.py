"""An agent that yields into a sink whose write sleeps, timed until the last value is written."""

import asyncio
import time

from benchmarks.apps.base import agent, app, topic
from benchmarks.apps.meter import JOB, Stopwatch
from faust_ext import BatchSink

__all__ = ["app"]

watch = Stopwatch()


def count(values):
    for value in values:
        watch.tick(value["n"])


async def write(values):
    watch.start()
    await asyncio.sleep(JOB["sleep"])
    count(values)


def write_blocking(values):
    watch.start()
    time.sleep(JOB["sleep"])
    count(values)


async def write_one(value):
    await write([value])


def make_sink():
    if JOB["sink"] == "function":
        return write_one
    return BatchSink(write if JOB["sink"] == "async" else write_blocking, max_records=JOB["batch"])


@agent(topic, sink=[make_sink()])
async def forward(stream):
    async for value in stream:
        yield value
