"""A plain agent that starts again must not inherit anything from its last ``take()``."""

import pytest

from tests.supervision.apps import HEAD

CYTHON = pytest.mark.parametrize("no_cython", ["", "1"], ids=["cython", "no cython"])
SETTINGS = {"ext_drain_timeout": 0.2}

#: The traceback keeps `batches`, so Python does not close it when the body ends.
NAMED = """
@app.agent(topic)
async def work(stream):
    batches = stream.take(2, within=999)
    async for values in batches:
        note("batch", values=values)
        await until_flag("go")
"""
#: Faust starts the agent again only when the test says so.
HELD_BACK = """
runs = []

@app.agent(topic)
async def work(stream):
    runs.append(None)
    if len(runs) > 1:
        await until_flag("restart")
    async for values in eval(os.environ.get("TAKE", "stream.take(2, within=999)")):
        note("batch", values=values)
        await until_flag("go")

class Seen(faust.Sensor):
    def on_stream_event_in(self, tp, offset, stream, event):
        note("taken")

app.sensors.add(Seen())
"""


def rebalance(workers, app, topic):
    visitor = workers.start(HEAD + app, topic=topic, settings=SETTINGS)
    visitor.wait_ready()
    assert visitor.stop() == 0


def start(kafka, workers, app, no_cython):
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", "a"), ("key", "b")])
    worker = workers.start(HEAD + app, topic=topic, settings=SETTINGS, env={"NO_CYTHON": no_cython})
    workers.wait_events("batch")
    return topic, worker


def check_whole_batches(workers, worker, topic):
    workers.wait_events("batch", 2, pid=worker.pid)
    workers.set_flag("go")
    assert {tuple(each["values"]) for each in workers.events("batch")} == {("a", "b")}
    workers.wait_committed(topic)


@CYTHON
def test_a_take_that_outlives_its_body_is_closed(kafka, workers, no_cython):
    topic, worker = start(kafka, workers, NAMED, no_cython)
    rebalance(workers, NAMED, topic)
    check_whole_batches(workers, worker, topic)


@CYTHON
@pytest.mark.parametrize(
    "take",
    # Ours reads ahead only of a batch that is not full.
    ["stream.take(3, within=1)", "faust.Stream.take(stream, 2, within=999)"],
    ids=["ours", "Faust's"],
)
def test_a_record_that_waited_through_a_rebalance_is_left_to_its_next_owner(
    kafka, workers, no_cython, take, monkeypatch
):
    monkeypatch.setenv("TAKE", take)
    topic, worker = start(kafka, workers, HELD_BACK, no_cython)
    rebalance(workers, HELD_BACK, topic)
    workers.wait_events("taken", 3, pid=worker.pid)
    rebalance(workers, HELD_BACK, topic)
    workers.set_flag("restart")
    check_whole_batches(workers, worker, topic)


@CYTHON
def test_a_batch_that_was_filling_at_a_rebalance_starts_afresh(kafka, workers, no_cython):
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", "a")])
    workers.set_flag("restart")
    env = {"NO_CYTHON": no_cython}
    worker = workers.start(HEAD + HELD_BACK, topic=topic, settings=SETTINGS, env=env)
    workers.wait_events("taken")
    rebalance(workers, HELD_BACK, topic)
    workers.wait_events("taken", 2, pid=worker.pid)
    kafka.produce(topic, [("key", "b")])
    workers.set_flag("go")
    workers.wait_events("batch")
    assert {tuple(each["values"]) for each in workers.events("batch")} == {("a", "b")}
    workers.wait_committed(topic)
