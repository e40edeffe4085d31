"""Apps and input that several end-to-end tests share."""

HEAD = """
import asyncio, json, os, sys
import faust
from tests.support.app import *
from faust_ext import DeadLetter, Retry
app = make_app()
ext = faust_ext.install(app)
topic = app.topic(TOPIC)
OPTIONS = eval(os.environ.get("OPTIONS", "{}"))
"""

#: Journals health and the worker's counters, ten times a second.
REPORT = """
@app.timer(0.1)
async def report():
    from faust_ext.adapters.faust.transport import started_consumer
    engine = ext._parts.engine
    readers = [
        reader
        for partition in started_consumer(app).assignments.partitions.values()
        for reader in partition.readers.values()
    ]
    note(
        "report",
        **vars(ext.health()),
        received=app.monitor.messages_received_total,
        rebalances=app.rebalancing_count,
        buffered=sum(reader.buffered for reader in readers),
        held=sum(reader.size + reader.tracker.unfinished for reader in readers)
        + sum(stage.lanes.size + len(stage.failures.failing) for stage in engine.stages)
        + engine.spill.rows + app.monitor.events_active,
        tasks=len(asyncio.all_tasks()),
    )
"""

#: A record whose value has "stuck" runs until the flag of that name is set.
STICKY = (
    HEAD
    + REPORT
    + """
@ext.agent(topic, **OPTIONS)
async def work(stream):
    async for value in stream:
        with handling():
            if value and value.get("stuck"):
                await until_flag(value["stuck"])
"""
)

#: A record whose value has "stuck" fails, and is parked, unless the flag "go" is set.
PARKING = (
    HEAD
    + REPORT
    + """
@ext.agent(topic, retry=Retry(attempts=1), on_failure="park")
async def work(stream):
    async for value in stream:
        with handling():
            assert flag("go") or not value["stuck"]
"""
)


def numbered(count, keys, stuck=()):
    return [
        (f"key{n % keys}", {"n": n, "user": n % 7, "stuck": "go" if n in stuck else None})
        for n in range(count)
    ]


def wait_report(workers, condition, describe):
    """The first report from now on that meets the condition."""
    seen = len(workers.events("report"))
    return workers.wait_until(
        lambda: next(filter(condition, workers.events("report")[seen:]), None),
        describe=lambda: f"{describe}; the last report is {workers.events('report')[-1:]}",
    )


def wait_reason(workers, text):
    report = wait_report(workers, lambda r: any(text in each for each in r["reasons"]), text)
    assert (report["status"], report["live"]) == ("degraded", True)


def offsets_run(workers, worker):
    return sorted(event["offset"] for event in workers.events("start", pid=worker.pid))
