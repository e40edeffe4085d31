"""Output made in a thread, or for a batch outside any agent, keeps its record uncommitted."""

from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
from concurrent.futures import ThreadPoolExecutor
from faust_ext.worker.scope import current_scope

pool, undelivered = ThreadPoolExecutor(1), []

async def send(style):
    completion = current_scope.get() and current_scope.get().completion
    note("sent", style=style, held=completion is not None)
    if completion is not None:
        completion.hold()  # as a sink does
        undelivered.append(completion)

async def send_from_thread(executor, style):
    loop = asyncio.get_running_loop()
    await loop.run_in_executor(
        executor, lambda: asyncio.run_coroutine_threadsafe(send(style), loop).result()
    )

@ext.agent(topic)
async def keyed(stream):
    async for _ in stream:
        await send_from_thread(None, "ext")

@app.agent(topic)
async def plain(stream):
    async for _ in stream:
        await send_from_thread(pool, "plain")

@app.task
async def batches():
    async for _ in app.topic(os.environ["OTHER"]).stream().take(1, within=0.1):
        await send("task")
        await asyncio.gather(send("child of a task"))

@app.task
async def deliver():
    await until_flag("deliver")
    await send("no record")
    for completion in undelivered:
        completion.release()
"""
)


def test_it_is_tied_to_its_record(kafka, workers):
    topics = kafka.create_topic(), kafka.create_topic()
    for topic in topics:
        kafka.produce(topic, [("key", 0)])
    workers.start(APP, topic=topics[0], env={"OTHER": topics[1]})
    assert [sent["style"] for sent in workers.wait_events("sent", 4) if not sent["held"]] == []
    assert not any(workers.committed(topic).get(0) for topic in topics)
    workers.set_flag("deliver")
    for topic in topics:
        workers.wait_committed(topic)
    assert not workers.events("sent", style="no record")[0]["held"]
