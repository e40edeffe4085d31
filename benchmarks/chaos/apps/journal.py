"""What a worker writes down for checker/evidence.py. A line is one write, so SIGKILL loses none."""

import asyncio
import os
import sys
import time
from pathlib import Path

import psutil

DIRECTORY = Path(os.environ["CHAOS_DIRECTORY"])
PID = os.getpid()

_journal = os.open(DIRECTORY / "journal" / f"{PID}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def note(event, details):
    os.write(_journal, f"{event} {time.monotonic():.6f} {details}\n".encode())


def journal_the_worker(app):
    """Note each assignment, how far tables have recovered, and what the process holds."""
    process = psutil.Process()

    @app.on_partitions_assigned.connect
    async def assigned(sender, partitions, **_):
        names = " ".join(f"{topic}:{number}" for topic, number in partitions)
        note("assigned", f"{app.consumer_generation_id} {names}")

    unrecovered = 0

    @app.timer(1.0)
    async def recovery():
        nonlocal unrecovered
        before, unrecovered = unrecovered, app.tables.recovery.active_remaining_total()
        if 0 < before != unrecovered:
            note("recovered", unrecovered)

    @app.timer(1.0)
    async def gauges():
        held = process.num_threads(), len(asyncio.all_tasks()), process.num_fds()
        note(
            "gauges",
            " ".join(map(str, (process.memory_info().rss, *held, sys.getallocatedblocks()))),
        )
