"""A plain agent with `isolated_partitions=True`, whose actors Faust cannot restart by itself."""

import pytest

from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
@app.agent(topic, isolated_partitions=True)
async def work(stream):
    async for n in stream:
        note("got", n=n)
        if n == 0:
            await until_flag("go")
        if n == 1:
            raise ValueError
"""
)


@pytest.mark.parametrize("first", [0, 1], ids=["outlasts the drain", "raises"])
def test_restarted_actors_go_on_through_rebalances(kafka, workers, first):
    topic = kafka.create_topic(partitions=2)

    def send(n):
        kafka.produce(topic, [("a", n, 0), ("b", n, 1)])
        workers.wait_events("got", 2, n=n)

    options = {"topic": topic, "settings": {"ext_drain_timeout": 1}}
    stays = workers.start(APP, **options)
    send(first)
    visitor = workers.start(APP, **options).wait_ready()
    workers.set_flag("go")
    send(2)
    assert visitor.stop() == 0
    send(3)
    workers.wait_committed(topic)
    assert stays.stop() == 0
