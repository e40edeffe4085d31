"""Faults of Faust's stores in recovery are mended."""

from tests.adapters.faust.tables.rig import HEAD

QUICK = {"stream_recovery_delay": 0}


def test_a_key_that_was_deleted_and_then_set_to_zero_is_recovered(kafka, workers):
    app = (
        HEAD
        + """
credit = app.Table("credit", default=lambda: 100, partitions=1)

@ext.agent(app.topic(TOPIC, key_type=str))
async def spend(stream):
    async for key, amount in stream.items():
        if amount == "close":
            del credit[key]
        else:
            credit[key] -= amount
            note("left", amount=credit[key])
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, [("a", amount) for amount in (10, "close", 100)])
    first = workers.start(app, topic=topic, settings=QUICK)
    workers.wait_committed(topic)
    assert first.stop() == 0
    kafka.produce(topic, [("a", 1)])
    workers.start(app, topic=topic, settings=QUICK)
    assert [event["amount"] for event in workers.wait_events("left", 3)] == [90, 0, -1]


def test_a_set_that_is_read_back_takes_every_step(kafka, workers):
    app = (
        HEAD
        + """
async def read_back(event):
    asyncio.get_running_loop().call_soon(lambda: note("read back", members=list(holds["a"])))

holds = app.SetTable("holds", partitions=1, recovery_buffer_size=1, on_changelog_event=read_back)

@ext.agent(app.topic(TOPIC, key_type=str))
async def change(stream):
    async for key, (method, member) in stream.items():
        getattr(holds[key], method)(member)
"""
    )
    topic = kafka.create_topic()
    steps = [("add", 1), ("add", 2), ("discard", 2), ("discard", 1)]
    kafka.produce(topic, [("a", step) for step in steps])
    workers.start(app, topic=topic, settings=QUICK)
    assert workers.wait_events("read back", 4)[-1]["members"] == []
