"""A body of 2 to 5 s, which notes each start and end in a journal of its own."""

import asyncio
import json
import random
import time
from pathlib import Path

from benchmarks.apps.base import app, ext, topic
from benchmarks.apps.meter import JOB

journal = Path(JOB["directory"], "journal").open("a", buffering=1)  # noqa: SIM115
totals = app.Table("totals", default=int, partitions=JOB["partitions"]) if JOB["table"] else None


def note(kind, event, total=None):
    print(
        json.dumps([time.monotonic(), kind, event.message.partition, event.value, total]),
        file=journal,
    )


@ext.agent(topic, concurrency=1000, tables=[totals] if JOB["table"] else [])
async def work(stream):
    async for event in stream.events():
        note("start", event)
        await asyncio.sleep(random.uniform(*JOB["seconds"]))
        if totals is None:
            note("done", event)
        else:
            totals[event.value["key"]] += 1
            note("done", event, totals[event.value["key"]])
