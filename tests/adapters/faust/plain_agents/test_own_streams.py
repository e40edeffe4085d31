"""Code that calls ``topic.stream()`` again after an error goes on where it left off."""

import pytest

from tests.adapters.faust.plain_agents.helpers import seen, send
from tests.supervision.apps import EXIT_CODE, HEAD

CYTHON = pytest.mark.parametrize("no_cython", ["", "1"], ids=["cython", "no cython"])
SETTINGS = {"topic_partitions": 1, "ext_drain_timeout": 1}

#: Faust does not start without an agent on some topic.
IDLE = """
@app.agent(topic)
async def idle(stream):
    async for value in stream:
        pass
"""
#: Each style reads a topic of its own, and raises once, for the value 1.
STYLES = """
failed = set()

def handle(name, value):
    note(name, values=[value])
    if value == 1 and name not in failed:
        failed.add(name)
        raise eval(os.environ.get("ERROR", "ValueError"))

async def loop(stream):
    async for value in stream.filter(lambda value: value != 4):
        handle("loop", value)

async def group(stream):
    async for value in stream.filter(lambda value: value != 4).group_by(str, name="n"):
        handle("group", value)

async def take(stream):
    async for (value,) in stream.filter(lambda value: value != 4).take(1, within=999):
        handle("take", value)

async def noack_take(stream):
    async for (event,) in stream.noack_take(1, within=999):
        handle("noack_take", event.value)
        await stream.ack(event)

async def fausts_take(stream):
    async for (value,) in faust.Stream.take(stream, 1, within=999):
        handle("fausts_take", value)

for name in os.environ["STYLES"].split():
    define(globals()[name], f"{TOPIC}-{name}")
"""
IN_AN_AGENT = """
def define(style, source):
    @app.agent(name=style.__name__, channel=app.channel())
    async def work(unused):
        await style(app.topic(source).stream())
"""
IN_A_TASK = """
def define(style, source):
    @app.task
    async def work():
        while True:
            try:
                await style(app.topic(source).stream())
            except ValueError:
                pass
"""


def start(kafka, workers, app, names, **env):
    stem = kafka.create_topic()
    topics = [kafka.create_topic(name=f"{stem}-{name}") for name in names]
    env = {"STYLES": " ".join(names), **env}
    worker = workers.start(HEAD + IDLE + app + STYLES, topic=stem, settings=SETTINGS, env=env)
    return worker.wait_ready(), topics


def run_to_the_end(kafka, workers, names, topics):
    for values in ([0, 1, 2], [3, 4, 5]):
        for topic in topics:
            send(kafka, topic, values)
        for name, topic in zip(names, topics, strict=True):
            workers.wait_events(name, values=values[-1:])
            workers.wait_committed(topic)


@CYTHON
@pytest.mark.parametrize("app", [IN_AN_AGENT, IN_A_TASK], ids=["agent", "task"])
def test_each_record_runs_once(kafka, workers, app, no_cython):
    names = ["loop", "group", "take"]
    _, topics = start(kafka, workers, app, names, NO_CYTHON=no_cython)
    run_to_the_end(kafka, workers, names, topics)
    assert [seen(workers, name) for name in names] == [[0, 1, 2, 3, 5]] * 3


@CYTHON
def test_an_agent_gets_what_its_take_dropped_again(kafka, workers, no_cython):
    names = ["noack_take", "fausts_take"]
    _, topics = start(kafka, workers, IN_AN_AGENT, names, NO_CYTHON=no_cython)
    run_to_the_end(kafka, workers, names, topics)
    assert [set(seen(workers, name)) for name in names] == [set(range(6))] * 2
    assert seen(workers, "noack_take").count(1) == 2


@pytest.mark.parametrize("name", ["loop", "take", "fausts_take"])
def test_no_commit_passes_an_agents_fatal_record(kafka, workers, name):
    worker, (topic,) = start(kafka, workers, IN_AN_AGENT, [name], ERROR="ImportError")
    send(kafka, topic, range(4))
    assert worker.wait() == EXIT_CODE
    assert workers.events("surrender")[0]["offset"] == 1
    assert workers.committed(topic).get(0, 0) <= 1


def test_readers_that_the_same_code_makes_each_get_every_record(kafka, workers):
    app = """
async def read(name):
    async for value in app.topic(TOPIC + "-own").stream():
        note(name, values=[value])

@app.task
async def both():
    await asyncio.gather(read("one"), read("two"))
"""
    stem = kafka.create_topic()
    topic = kafka.create_topic(name=f"{stem}-own")
    workers.start(HEAD + IDLE + app, topic=stem).wait_ready()
    send(kafka, topic, range(3))
    workers.wait_committed(topic)
    assert seen(workers, "one") == seen(workers, "two") == [0, 1, 2]
