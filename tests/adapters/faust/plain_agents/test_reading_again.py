"""What some kinds of ``take()`` drop at a crash is read from Kafka again, and little else."""

import pytest

from tests.adapters.faust.plain_agents.helpers import seen, send
from tests.supervision.apps import HEAD

READ_AGAIN = pytest.mark.parametrize("take", ["noack_take", "fausts_take"])
CRASHES_ONCE = """
crashes = [ValueError]

async def run(values):
    note("batch", values=values)
    if "bad" in values and crashes:
        await until_flag("crash")
        raise crashes.pop()

async def noack_take(stream):
    async for events in stream.noack_take(1, within=999):
        await run([event.value for event in events])
        await stream.ack(events[0])

async def fausts_take(stream):
    async for values in faust.Stream.take(stream, 1, within=999):
        await run(values)

app.agent(topic)(globals()[os.environ["TAKE"]])

def define_bystander(name, *suffixes):
    @app.agent(app.topic(*(TOPIC + suffix for suffix in suffixes)), name=name)
    async def bystander(stream):
        async for value in stream:
            note(name, values=[value])
            await until_flag("go")
"""


def crash_beside(kafka, workers, take, bystanders):
    """Each has a record in hand and more in its queue, until the crash is over."""
    topic = kafka.create_topic()
    others = [kafka.create_topic(name=f"{topic}-{name}") for name in "ab"]
    for name, other in zip("ab", others, strict=True):
        send(kafka, other, [f"{name}{number}" for number in range(5)])
    defined = "".join(f"define_bystander{each}\n" for each in bystanders)
    workers.start(HEAD + CRASHES_ONCE + defined, topic=topic, env={"TAKE": take})
    for name, *_ in bystanders:
        workers.wait_events(name)
    send(kafka, topic, ["bad"])
    workers.wait_events("batch")
    workers.set_flag("crash")
    for value in ("next", "last"):
        send(kafka, topic, [value])
        workers.wait_events("batch", values=[value])
    workers.set_flag("go")
    for each in (topic, *others):
        workers.wait_committed(each)


@READ_AGAIN
def test_reading_again_repeats_nothing_of_other_topics(kafka, workers, take):
    crash_beside(kafka, workers, take, [("one", "-a"), ("two", "-b")])
    assert seen(workers, "one") == ["a0", "a1", "a2", "a3", "a4"]
    assert seen(workers, "two") == ["b0", "b1", "b2", "b3", "b4"]


@READ_AGAIN
def test_reading_again_loses_nothing_of_topics_that_share_its_queues(kafka, workers, take):
    crash_beside(kafka, workers, take, [("one", "", "-a"), ("two", "-a", "-b")])
    a, b = ({f"{name}{number}" for number in range(5)} for name in "ab")
    assert set(seen(workers, "one")) == a | {"bad", "next", "last"}
    assert set(seen(workers, "two")) == a | b
