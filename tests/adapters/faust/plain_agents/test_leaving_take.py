"""A plain agent that leaves ``take()`` loses and repeats nothing, and nor do its neighbours."""

import time

import pytest

from tests.adapters.faust.plain_agents.helpers import seen, send
from tests.supervision.apps import EXIT_CODE, HEAD

CYTHON = pytest.mark.parametrize("no_cython", ["", "1"], ids=["cython", "no cython"])

HANDLE = """
async def handle(values):
    note("batch", values=values)
    if "bad" in values:
        raise ValueError
    if "slow" in values:
        await until_flag("go")
"""


@CYTHON
def test_a_crash_repeats_nothing_while_a_sink_and_a_neighbour_hold_the_commit(
    kafka, workers, no_cython
):
    app = """
async def write(values):
    await until_flag("go")
    note("stored", values=list(values))

@app.agent(topic, sink=[faust_ext.BatchSink(write)])
async def work(stream):
    async for values in stream.take(5, within=999):
        await handle(values)
        for value in values:
            yield value

@app.agent(topic)
async def neighbour(stream):
    async for value in stream:
        note("neighbour", values=[value])
        await until_flag("go")
"""
    topic, values = kafka.create_topic(), [*range(12), "bad", *range(13, 30)]
    send(kafka, topic, values)
    workers.start(HEAD + HANDLE + app, topic=topic, env={"NO_CYTHON": no_cython})
    workers.wait_events("batch", 6)
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert seen(workers) == seen(workers, "neighbour") == values
    assert seen(workers, "stored") == values[:10] + values[15:]


@CYTHON
@pytest.mark.parametrize("ending", ["pass", "break"])
def test_a_batch_of_a_later_take_is_not_committed_while_it_runs(kafka, workers, no_cython, ending):
    app = f"""
@app.agent(topic)
async def work(stream):
    while True:
        try:
            async for values in stream.take(2, within=999):
                await handle(values)
                {ending}
        except ValueError:
            pass
"""
    topic, values = kafka.create_topic(), [0, "bad", 2, 3, 4, 5, "slow", 7, 8, 9]
    send(kafka, topic, values)
    settings, env = {"ext_drain_timeout": 0.2}, {"NO_CYTHON": no_cython}
    worker = workers.start(HEAD + HANDLE + app, topic=topic, settings=settings, env=env)
    workers.wait_events("batch", 4)
    assert worker.stop() == 0
    assert (seen(workers), workers.committed(topic)) == (values[:8], {0: 6})


@pytest.mark.parametrize(
    "source", ["stream", "stream.noack()", "stream.group_by(lambda value: 'one', name='one')"]
)
def test_a_record_that_came_during_a_failing_batch_is_in_the_next(kafka, workers, source):
    app = f"""
@app.agent(topic)
async def work(stream):
    async for values in {source}.take(10, within=0.1):
        note("batch", values=values)
        await until_flag("go")
        if "bad" in values:
            raise ValueError

class Seen(faust.Sensor):
    def on_stream_event_in(self, tp, offset, stream, event):
        if stream is stream.get_active_stream():
            note("taken")

app.sensors.add(Seen())
"""
    topic = kafka.create_topic()
    send(kafka, topic, ["bad"])
    workers.start(HEAD + app, topic=topic, settings={"topic_partitions": 1})
    workers.wait_events("batch")
    send(kafka, topic, [1, 2, 3])
    workers.wait_events("taken", 2)
    workers.set_flag("go")
    workers.wait_until(lambda: len(seen(workers)) >= 4)
    workers.wait_committed(topic)
    assert seen(workers) == ["bad", 1, 2, 3]


def test_a_batch_that_is_never_acked_ends_the_worker_though_others_succeed(kafka, workers):
    app = """
@app.agent(topic)
async def work(stream):
    async for events in stream.noack_take(2, within=999):
        await handle([event.value for event in events])
        for event in events:
            await stream.ack(event)

@app.agent(topic)
async def neighbour(stream):
    async for values in stream.take(1000, within=999):
        pass
"""
    topic = kafka.create_topic()
    send(kafka, topic, [0, 1, "bad", 3])
    assert workers.start(HEAD + HANDLE + app, topic=topic).wait(120) == EXIT_CODE
    assert workers.events("surrender")[0]["cause"] == "an agent crashed 10 times in a row"
    assert workers.committed(topic).get(0, 0) == 0


def test_each_kind_of_take_and_the_users_stream_class_work_as_in_faust(kafka, workers):
    app = """
class Mine(faust.Stream):
    async def take_events(self, max_, within):
        async for events in super().take_events(max_, within):
            yield [("mine", event.message.offset) for event in events]

app.conf.Stream = Mine

@app.agent(topic)
async def events(stream):
    async for values in stream.take_events(max_=2, within=999):
        note("events", values=values, mine=isinstance(stream, Mine))

@app.agent(app.topic(TOPIC + "-stamps"))
async def stamps(stream):
    async for values in stream.take_with_timestamp(2, 999, timestamp_field_name="at"):
        note("stamps", values=values)

@app.task
async def finite():
    note("finite", values=[each async for each in app.stream([1, 2, 3]).take(2, within=999)])
"""
    topic = kafka.create_topic()
    stamps, began = kafka.create_topic(name=f"{topic}-stamps"), time.time()
    send(kafka, topic, [0, 1]), send(kafka, stamps, [{}, "text"])
    workers.start(HEAD + app, topic=topic)
    workers.wait_committed(topic), workers.wait_committed(stamps)
    assert seen(workers, "events") == [["mine", 0], ["mine", 1]]
    assert workers.events("events")[0]["mine"]
    assert seen(workers, "stamps") == [{"at": pytest.approx(began, abs=30)}, "text"]
    assert workers.wait_events("finite")[0]["values"] == [[1, 2], [3]]


def test_a_loop_over_a_stream_that_take_has_read_is_refused(kafka, workers):
    app = """
@app.agent(topic)
async def work(stream):
    async for values in stream.take(2, within=999):
        break
    async for value in stream:
        pass
"""
    topic = kafka.create_topic()
    send(kafka, topic, range(4))
    workers.start(HEAD + app, topic=topic).wait_log("Use take(1, within=...)")
