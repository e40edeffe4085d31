"""A plain agent or a task that leaves its stream finds it as it was when it comes back."""

import pytest

from tests.adapters.faust.plain_agents.helpers import send
from tests.supervision.apps import EXIT_CODE, HEAD

CYTHON = pytest.mark.parametrize("no_cython", ["", "1"], ids=["cython", "no cython"])
SETTINGS = {"topic_partitions": 1, "ext_drain_timeout": 1}


def ran(workers, **fields):
    return [each["value"] for each in workers.events("ran", **fields)]


@CYTHON
def test_a_loop_that_is_left_and_entered_at_once_acks_its_own_record(kafka, workers, no_cython):
    app = """
@app.agent(topic)
async def work(stream):
    positive = stream.filter(lambda value: value > 0)
    while True:
        try:
            async for value in positive:
                note("ran", value=value)
                if value == 2:
                    raise ValueError
                if value == 3:
                    break
                if value == 5:
                    await until_flag("go")
                    break
        except (ValueError, TypeError):
            continue
        if value == 5:
            async for values in positive.take(2, within=999):
                note("ran", value=values)
"""
    topic = kafka.create_topic()
    send(kafka, topic, [1, 2, 3, "no number", 4, 5, 6, 7])
    workers.start(HEAD + app, topic=topic, settings=SETTINGS, env={"NO_CYTHON": no_cython})
    workers.wait_committed(topic, {0: 5})
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert ran(workers) == [1, 2, 3, 4, 5, [6, 7]]


@pytest.mark.parametrize("step", ["", ".group_by(str, name='n')", ".noack()"])
def test_a_restarted_body_filters_and_echoes_each_record_once(kafka, workers, step):
    app = f"""
seen = set()

def is_new(value):
    return not (value in seen or seen.add(value))

@app.agent(topic)
async def work(stream):
    source = stream.filter(is_new){step}.filter(lambda value: value != 3).echo(TOPIC + "-echo")
    async for (value,) in source.take(1, within=999):
        note("ran", value=value)
        if value == 0:
            raise ValueError
"""
    topic = kafka.create_topic()
    echo = kafka.create_topic(name=f"{topic}-echo")
    send(kafka, topic, [0, 1, 1, 2, 3, 4])
    workers.start(HEAD + app, topic=topic, settings=SETTINGS)
    workers.wait_events("ran", value=4)
    workers.wait_until(lambda: 4 in [record.json for record in kafka.read(echo)])
    assert ran(workers) == [record.json for record in kafka.read(echo)] == [0, 1, 2, 4]


def test_forwarding_goes_on_past_a_record_that_cannot_be_decoded(kafka, workers):
    app = """
@app.agent(topic)
async def work(stream):
    async for value in stream.group_by(str, name="n"):
        note("ran", value=value)
        await until_flag("go")
"""
    topic = kafka.create_topic()
    send(kafka, topic, [0])
    workers.start(HEAD + app, topic=topic, settings=SETTINGS)
    workers.wait_events("ran")
    send(kafka, topic, [b"{", 1])
    workers.wait_committed(topic)
    workers.set_flag("go")
    workers.wait_events("ran", value=1)
    assert ran(workers) == [0, 1]


def test_a_record_that_cannot_be_forwarded_ends_the_worker_and_is_not_committed(kafka, workers):
    app = """
@app.agent(topic)
async def work(stream):
    async for value in stream.group_by(lambda value: object(), name="n"):
        pass
"""
    topic = kafka.create_topic()
    kafka.produce(topic, [(None, 0)])
    settings = {**SETTINGS, "key_serializer": "json"}
    assert workers.start(HEAD + app, topic=topic, settings=settings).wait() == EXIT_CODE
    assert workers.committed(topic).get(0, 0) == 0


def test_a_take_that_a_task_has_left_gives_way_only_to_other_readers(kafka, workers):
    app = """
@app.agent(topic)
async def work(stream):
    async for value in stream:
        pass

@app.task
async def sample():
    async for values in topic.stream().take(2, within=999):
        break

@app.task
async def rest():
    own = app.topic(TOPIC + "-own").stream()
    while True:
        async for values in own.take(2, within=999):
            note("ran", value=values)
            break
        await until_flag("go")
"""
    topic = kafka.create_topic()
    own = kafka.create_topic(name=f"{topic}-own")
    worker = workers.start(HEAD + app, topic=topic, settings=SETTINGS).wait_ready()
    send(kafka, own, range(6))
    workers.wait_events("ran")
    send(kafka, topic, range(5000))
    workers.wait_committed(topic)
    assert worker.log().count("has left take()") == 1
    workers.set_flag("go")
    workers.wait_committed(own)
    assert ran(workers) == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("source", ["stream", "stream.take(1, within=999)"])
def test_an_isolated_partition_outlives_a_crash_and_a_visit_elsewhere(kafka, workers, source):
    app = f"""
@app.agent(topic, isolated_partitions=True)
async def work(stream):
    async for value in {source}:
        note("ran", value=value)
        if value in ("slow", ["slow"]):
            await until_flag("go")
"""
    topic = kafka.create_topic(partitions=2)

    def send_to_both(*values):
        kafka.produce(topic, [("key", value, number) for value in values for number in (0, 1)])

    worker = workers.start(HEAD + app, topic=topic, settings=SETTINGS).wait_ready()
    send_to_both(0)
    workers.wait_committed(topic)
    joins = worker.log().count("Joined group")
    send_to_both(b"{", 1)
    workers.wait_committed(topic)
    assert (len(ran(workers)), worker.log().count("Joined group")) == (4, joins)

    send_to_both("slow")
    workers.wait_events("ran", 6)
    visitor = workers.start(HEAD + app, topic=topic, settings=SETTINGS)
    workers.wait_events("ran", pid=visitor.pid)
    assert visitor.stop() == 0
    workers.set_flag("go")
    send_to_both(2)
    workers.wait_committed(topic)


@CYTHON
@pytest.mark.parametrize("step", ["", ".filter(lambda value: True)"])
def test_a_loop_that_a_variable_holds_acks_the_record_it_raised_for(
    kafka, workers, no_cython, step
):
    app = f"""
@app.agent(topic)
async def work(stream):
    events = stream{step}.events()
    async for event in events:
        note("ran", value=event.value)
        if event.value == 1:
            raise ValueError
"""
    topic = kafka.create_topic()
    send(kafka, topic, range(4))
    workers.start(HEAD + app, topic=topic, env={"NO_CYTHON": no_cython})
    workers.wait_committed(topic)
    assert ran(workers) == [0, 1, 2, 3]


@CYTHON
def test_a_read_that_is_cancelled_in_a_filter_does_not_ack_its_record(kafka, workers, no_cython):
    app = """
@app.agent(topic)
async def work(stream):
    async def check(value):
        if value == 1:
            reading.cancel()
            await forever()
        return True

    async def read():
        async for value in checked:
            note("ran", value=value)

    checked = stream.filter(check)
    while True:
        await asyncio.wait([reading := asyncio.create_task(read())])
"""
    topic = kafka.create_topic()
    send(kafka, topic, range(4))
    worker = workers.start(HEAD + app, topic=topic, settings=SETTINGS, env={"NO_CYTHON": no_cython})
    workers.wait_events("ran", value=3)
    assert worker.stop() == 0
    assert (ran(workers), workers.committed(topic)) == ([0, 2, 3], {0: 1})


@CYTHON
def test_no_commit_passes_what_fausts_take_reads_for_a_body_that_has_gone(
    kafka, workers, no_cython
):
    app = """
@app.agent(app.channel())
async def work(unused):
    async for (value,) in faust.Stream.take(topic.stream(), 1, within=999):
        note("ran", value=value)
        if value == 1:
            raise ValueError

class Seen(faust.Sensor):
    def on_stream_event_in(self, tp, offset, stream, event):
        note("taken", value=event.value)

app.sensors.add(Seen())
"""
    topic = kafka.create_topic()
    send(kafka, topic, range(6))
    worker = workers.start(HEAD + app, topic=topic, settings=SETTINGS, env={"NO_CYTHON": no_cython})
    workers.wait_events("taken", value=5)
    workers.wait_until(lambda: workers.committed(topic).get(0, 0) >= 2)
    assert worker.stop() == 0
    assert (ran(workers), workers.committed(topic)) == ([0, 1], {0: 2})
