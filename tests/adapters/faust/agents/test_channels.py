"""A Kafka record is not done until what it sent through an in-memory channel is."""

import pytest

from tests.e2e.apps import HEAD, numbered

APP = (
    HEAD
    + """
@ext.agent(app.channel(), retry=Retry(outage=ConnectionError))
async def last(stream):
    async for value in stream:
        note("tried")
        if flag("down"):
            raise ConnectionError
        note("stored", n=value["n"])
        if value["n"] == 0:  # and goes round for ever
            await asyncio.sleep(0.05)
            await middle.send(value=value)

@ext.agent(app.channel(), sink=[last])
async def middle(stream):
    async for value in stream:
        yield value

@(app.agent if os.environ["FIRST"] == "plain" else ext.agent)(topic)
async def first(stream):
    async for value in stream:
        await middle.send(value=value)
        note("sent")
"""
)


@pytest.mark.parametrize("first", ["ext", "plain"])
def test_a_stop_during_an_outage_behind_two_channels_loses_nothing(kafka, workers, first):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(200, 20))
    launch = {"topic": topic, "env": {"FIRST": first}, "settings": {"ext_drain_timeout": 1}}
    workers.set_flag("down")
    worker = workers.start(APP, **launch)
    workers.wait_events("sent", 200)
    workers.wait_events("tried")
    assert worker.stop() == 0
    assert workers.committed(topic).get(0, 0) == 0
    workers.clear_flag("down")
    workers.start(APP, **launch)
    workers.wait_committed(topic)
    assert {event["n"] for event in workers.events("stored")} == set(range(200))
