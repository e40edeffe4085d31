"""A task that a body starts and never waits for may block in a thread for ever."""

from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
import queue

outbox, tasks = queue.Queue(), []

async def ship():
    while True:
        await asyncio.gather(asyncio.to_thread(outbox.get))

@ext.agent(topic)
async def work(stream):
    async for value in stream:
        if not tasks:
            tasks.append(asyncio.create_task(ship()))
            await asyncio.sleep(0.05)
            raise ConnectionError
"""
)


def test_its_thread_is_no_stall_after_the_attempt_that_started_it_fails(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", n) for n in range(3)])
    worker = workers.start(APP, topic=topic, settings={"ext_stall_timeout": 2})
    workers.wait_committed(topic)
    assert worker.running
