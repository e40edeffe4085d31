"""What some kinds of ``take()`` drop at a crash is read from Kafka again, and little else."""

import pytest

from tests.adapters.faust.plain_agents.helpers import seen, send
from tests.supervision.apps import HEAD

CYTHON = pytest.mark.parametrize("no_cython", ["", "1"], ids=["cython", "no cython"])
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


def test_reading_again_does_not_wait_for_an_agent_that_has_left_another_topic(kafka, workers):
    app = """
@app.agent(app.topic(TOPIC + "-a"))
async def rests(stream):
    async for value in stream:
        break
    note("left")
    await forever()
"""
    topic = kafka.create_topic()
    send(kafka, kafka.create_topic(name=f"{topic}-a"), [0])
    workers.set_flag("crash")
    workers.start(HEAD + CRASHES_ONCE + app, topic=topic, env={"TAKE": "noack_take"})
    workers.wait_events("left")
    send(kafka, topic, ["bad"])
    workers.wait_committed(topic)
    assert seen(workers) == ["bad", "bad"]


def test_a_batch_that_was_read_again_leaves_no_trace(kafka, workers):
    app = """
async def write(values):
    note("stored", values=list(values))

failed = set()

@app.agent(topic, sink=[faust_ext.BatchSink(write, linger=0)])
async def work(stream):
    async for (event,) in stream.noack_take(1, within=999):
        if event.value not in failed:
            failed.add(event.value)
            raise ValueError
        await stream.ack(event)
        yield event.value
"""
    topic, values = kafka.create_topic(), list(range(12))  # more crashes than make a loop
    worker = workers.start(HEAD + app, topic=topic, settings={"ext_drain_timeout": 600})
    for value in values:
        send(kafka, topic, [value])
        workers.wait_committed(topic)
    assert seen(workers, "stored") == values
    assert worker.stop() == 0


@CYTHON
def test_a_stop_does_not_wait_for_what_fausts_take_dropped(kafka, workers, no_cython):
    app = """
@app.agent(topic)
async def work(stream):
    async for values in faust.Stream.take(stream, 10, within=0.1):
        note("batch", values=values)
        if "bad" in values:
            await until_flag("crash")
            raise ValueError

class Seen(faust.Sensor):
    def on_stream_event_in(self, tp, offset, stream, event):
        note("taken")

app.sensors.add(Seen())
"""
    topic = kafka.create_topic()
    send(kafka, topic, ["bad"])
    settings, env = {"ext_drain_timeout": 600}, {"NO_CYTHON": no_cython}
    worker = workers.start(HEAD + app, topic=topic, settings=settings, env=env)
    workers.wait_events("batch")
    send(kafka, topic, [1, 2])
    workers.wait_events("taken", 2)
    workers.set_flag("crash")
    workers.wait_committed(topic)
    assert set(seen(workers)) == {"bad", 1, 2}
    assert worker.stop() == 0


def test_health_names_a_batch_that_the_body_went_past_without_an_ack(kafka, workers):
    app = """
@app.agent(topic)
async def work(stream):
    async for events in stream.noack_take(1, within=999):
        pass

@app.timer(0.2)
async def report():
    health = ext.health()
    note("health", status=health.status, reasons=" ".join(health.reasons))
"""
    topic = kafka.create_topic()
    send(kafka, topic, [0])
    workers.start(HEAD + app, topic=topic, settings={"ext_slow_record_timeout": 1})

    def named():
        degraded = workers.events("health", status="degraded")
        return any("has not acknowledged its records" in each["reasons"] for each in degraded)

    workers.wait_until(named)
