"""A worker whose timers have slowed down for lack of records is as alert as a busy one."""

from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
import time
from faust_ext.consumer import fetch_loop
from faust_ext.engine import ticker

# Any rest lasts for ever, so only an event can end it.
ticker.rest_seconds = lambda _, quiet, usual: 3600 if quiet > 1 else usual
fetch_loop.rest_seconds = ticker.rest_seconds

@ext.agent(topic, timeout=0.2, retry=Retry(attempts=1), on_failure="skip")
async def work(stream):
    async for value in stream:
        with handling():
            await asyncio.sleep(value)

async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)

async def rest():
    (ours,), fetching = ext._parts.engine.stages, app.consumer.fetching
    await until(lambda: ours._ticker.resting and time.monotonic() > fetching.busy_at + 1.5)

@app.task
async def operate():
    fetching, tp = app.consumer.fetching, faust.types.TP(TOPIC, 0)
    await rest()
    app.consumer.pause_partitions([tp])
    await until(lambda: not fetching.wanted)
    await rest()
    app.consumer.resume_partitions([tp])
    await until(lambda: fetching.wanted)
    await rest()
    note("rested")
"""
)


def test_pauses_and_time_outs_take_effect_during_a_rest(broker, workers):
    topic = broker.create_topic(partitions=1)
    workers.start(APP, topic=topic)
    workers.wait_events("rested")
    broker.produce(topic, [("slow", 3600), ("quick", 0)])
    workers.wait_committed(topic)
    assert [event["key"] for event in workers.events("failed")] == ["slow"]
    assert [event["key"] for event in workers.events("done")] == ["quick"]
