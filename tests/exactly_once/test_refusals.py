"""What cannot be made exact is refused, with the remedy."""

import pytest

from tests.exactly_once.rig import HEAD, topics, wait_values

COPY = """
@ext.agent(source, sink=[out])
async def copy(stream):
    async for value in stream:
        yield value
"""
IDLE = """
async def idle(stream):
    async for value in stream:
        pass
"""


@pytest.mark.parametrize(
    ("part", "remedy"),
    [
        ("app.agent(source)(idle)", "is a plain @app.agent"),
        ("ext.agent(app.channel())(idle)", "Give it a topic"),
        ("app.SetTable('sets')", "Use a Table whose values are lists"),
    ],
)
def test_a_worker_with_an_inexact_part_runs_nothing(kafka, workers, part, remedy):
    topic, out = topics(kafka)
    kafka.produce(topic, [("key", 1)])
    worker = workers.start(HEAD + COPY + IDLE + part, topic=topic)
    assert worker.wait() != 0
    assert remedy in worker.log()
    assert (workers.committed(topic), kafka.read(out)) == ({}, [])


ASKS = """
@ext.agent(app.topic(f"{TOPIC}-questions"))
async def answer(stream):
    async for question in stream:
        yield 42

@ext.agent(source, sink=[out])
async def asks(stream):
    async for value in stream:
        try:
            yield await answer.ask(value)
        except faust_ext.errors.ConfigurationError as error:
            yield str(error)
"""


def test_a_body_that_asks_is_told_so_and_does_not_wait_for_ever(kafka, workers):
    topic, out = topics(kafka)
    kafka.create_topic(name=f"{topic}-questions", partitions=2)
    kafka.produce(topic, [("key", 1)])
    workers.start(HEAD + ASKS, topic=topic)
    assert "the reply would never come. Use send()" in wait_values(workers, out, 1)[0]
