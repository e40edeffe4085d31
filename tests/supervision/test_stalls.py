"""Stalls that other activity of the same agent could hide."""

import pytest

from tests.e2e.apps import HEAD, numbered

QUICK = {"ext_stall_timeout": 2, "ext_drain_timeout": 0.2}


def test_a_body_that_hangs_before_its_loop_surrenders(broker, workers):
    app = (
        HEAD
        + """
async def connect():
    if flag("no answer"):
        await asyncio.Event().wait()

@ext.agent(topic, concurrency=4, timeout=0.5)
async def work(stream):
    await connect()
    async for value in stream:
        await connect()
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, numbered(4, keys=4))
    worker = workers.start(app, topic=topic, settings=QUICK)
    workers.wait_committed(topic)
    workers.set_flag("no answer")
    broker.produce(topic, numbered(10, keys=10))
    assert worker.wait() == 70
    assert "an agent is stuck" in worker.log()
    assert "in connect" in worker.log()
    assert workers.committed(topic) == {0: 4}


@pytest.mark.parametrize("body", ["await asyncio.Event().wait()", "raise OSError"])
@pytest.mark.parametrize("step", ["group_by(str, name='n', partitions=1)", "filter(bool)"])
def test_forwarded_and_filtered_records_do_not_hide_a_stall(kafka, workers, step, body):
    app = (
        HEAD
        + f"""
@ext.agent(topic)
async def work(stream):
    async for value in stream.{step}:
        {body}

@app.timer(0.1)
async def keep_sending():
    await topic.send(key="other", value=0)
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, [(f"k{n}", n) for n in range(1, 31)])
    worker = workers.start(app, topic=topic, settings=QUICK)
    assert worker.wait() == 70
    assert "ext_stall_timeout" in worker.log()
