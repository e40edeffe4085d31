"""Faust acks a record whose plain agent raised. A commit may follow only if that was no fault."""

import time

import pytest

from tests.supervision.apps import BAD, EXIT_CODE, FAULTY, HEAD, faulty, produce_with_one_bad
from tests.support.wait import wait_until

CYTHON = pytest.mark.parametrize("no_cython", ["", "1"], ids=["cython", "no cython"])

#: Seven ways to read a topic, each on its own one. The first agent to get past `finally` ends it.
STYLES = (
    HEAD
    + """
def handle(value):
    if value == "bad":
        raise eval(os.environ["ERROR"])

async def loop(stream):
    async for value in stream:
        handle(value)

async def take(stream):
    async for values in stream.take(3, within=0.5):
        for value in values:
            handle(value)

async def fausts_take(stream):
    async for values in faust.Stream.take(stream, 3, within=0.5):
        for value in values:
            handle(value)

async def noack(stream):
    async for event in stream.noack().events():
        try:
            handle(event.value)
        finally:
            await stream.ack(event)

async def with_event(stream):
    async for event in stream.noack().events():
        async with event:
            handle(event.value)

async def noack_take(stream):
    async for events in stream.noack_take(3, within=0.5):
        for event in events:
            handle(event.value)
        for event in events:
            await stream.ack(event)

async def shared(stream):
    await loop(stream)

@app.agent(app.topic(f"{TOPIC}-shared"))
async def slower_neighbour(stream):
    async for value in stream:
        await asyncio.sleep(0.1)

@app.agent(app.topic(f"{TOPIC}-witness"))
async def witness(stream):
    async for value in stream:
        note("witnessed")

def define(style):
    async def body(stream):
        try:
            await style(stream)
        finally:
            note("unwinding", style=style.__name__)
            await until_flag("unwound")
    app.agent(app.topic(f"{TOPIC}-{style.__name__}"), name=style.__name__)(body)

for name in os.environ["STYLES"].split():
    define(globals()[name])
"""
)
NAMES = ["loop", "take", "fausts_take", "noack", "with_event", "noack_take", "shared"]


def start_styles(kafka, workers, names, error, no_cython, drain):
    stem = kafka.create_topic()
    for name in [*NAMES, "witness"]:
        kafka.create_topic(name=f"{stem}-{name}", partitions=2)
    env = {"STYLES": " ".join(names), "ERROR": error, "NO_CYTHON": no_cython}
    worker = workers.start(STYLES, topic=stem, env=env, settings={"ext_drain_timeout": drain})
    for name in names:
        kafka.produce(f"{stem}-{name}", [("key", "good", 0)] * BAD)
    for name in names:
        workers.wait_committed(f"{stem}-{name}")
    return worker, stem


@CYTHON
@pytest.mark.parametrize(
    "names", ["loop noack with_event shared", "take noack_take", "fausts_take"]
)
def test_no_commit_passes_a_fatal_record_however_long_the_clean_up(
    kafka, workers, names, no_cython
):
    names = names.split()
    worker, stem = start_styles(kafka, workers, names, "ImportError()", no_cython, drain=0)
    for name in names:
        kafka.produce(f"{stem}-{name}", [("key", value, 0) for value in ("bad", "good", "good")])
    workers.wait_events("unwinding", len(names))
    # Faust's take(), once abandoned, goes on reading, and acks what no agent has seen.
    for name in names:
        kafka.produce(f"{stem}-{name}", [("key", "good", 1)] * 10)
    for count in range(1, 4):  # time for several commits
        kafka.produce(f"{stem}-witness", [("key", "good", 0)])
        workers.wait_events("witnessed", count)
        if names != ["fausts_take"]:  # which holds back every plain ack
            workers.wait_committed(f"{stem}-witness")
    began = workers.events("unwinding")[-1]["time"]
    wait_until(lambda: time.time() > began + 2)
    workers.set_flag("unwound")
    assert worker.wait() == EXIT_CODE
    for name in names:
        committed = workers.committed(f"{stem}-{name}")
        assert (name, committed[0], committed.get(1, 0)) == (name, BAD, 0)


@CYTHON
def test_an_ordinary_exception_commits_its_record_as_in_faust(kafka, workers, no_cython):
    names = [name for name in NAMES if name != "noack_take"]  # which never acks it
    workers.set_flag("unwound")
    worker, stem = start_styles(kafka, workers, names, "ValueError()", no_cython, drain=600)
    for values in (["bad"], ["good"]):
        for name in names:
            kafka.produce(f"{stem}-{name}", [("key", value, 0) for value in values])
        for name in names:
            workers.wait_committed(f"{stem}-{name}")
    assert len(workers.events("unwinding")) == len(names)
    assert worker.stop() == 0


def test_an_ack_in_an_except_clause_counts_when_the_agent_goes_on(kafka, workers):
    app = (
        HEAD
        + """
@app.agent(topic)
async def work(stream):
    async for event in stream.noack().events():
        try:
            async with event:
                raise ImportError
        except ImportError:
            pass
"""
    )
    topic = produce_with_one_bad(kafka)
    worker = workers.start(app, topic=topic, settings={"ext_drain_timeout": 600})
    workers.wait_committed(topic)
    assert worker.stop() == 0


def test_a_crash_loop_is_fatal_and_scattered_crashes_are_not(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", value) for value in ["bad", "good"] * 15])
    worker = workers.start(faulty("raise ValueError"), topic=topic, env={"KIND": "plain"})
    workers.wait_committed(topic, timeout=120)
    kafka.produce(topic, [("key", "bad")] * 20)
    assert worker.wait(120) == EXIT_CODE
    (surrender,) = workers.events("surrender")
    assert (surrender["cause"], surrender["offset"]) == ("an agent crashed 10 times in a row", 39)
    assert 30 <= workers.committed(topic)[0] <= 39


def test_an_agent_that_crashes_before_its_loop_is_fatal(kafka, workers):
    app = FAULTY.replace("    async for value", "    1 / 0\n    async for value")
    worker = workers.start(app, topic=kafka.create_topic(), env={"KIND": "plain"})
    assert worker.wait(120) == EXIT_CODE
    assert "ZeroDivisionError" in worker.log().partition("crashed 10 times in a row")[2]


def test_agents_cancelled_at_a_rebalance_start_again_and_ack_nothing_early(kafka, workers):
    app = (
        HEAD
        + """
@app.agent(topic, concurrency=4)
async def several(stream):
    async for value in stream:
        note("single")
        await until_flag("go")

@app.agent(app.topic(TOPIC + "-batches"), sink=[lambda value: until_flag("go")])
async def batches(stream):
    async for values in stream.take(2, within=999):
        note("batch")
        yield values
"""
    )
    topic = kafka.create_topic()
    batches = kafka.create_topic(name=f"{topic}-batches")
    kafka.produce(topic, [("key", "good")] * 4)
    kafka.produce(batches, [("key", "good")] * 2)
    worker = workers.start(app, topic=topic, settings={"ext_drain_timeout": 0.2})
    workers.wait_events("single", 4), workers.wait_events("batch")
    visitor = workers.start(app, topic=topic, settings={"ext_drain_timeout": 0.2})
    visitor.wait_ready()
    assert visitor.stop() == 0
    worker.wait_log("Restarting on rebalance")
    workers.wait_events("single", 8, pid=worker.pid)
    workers.wait_events("batch", 2, pid=worker.pid)
    time.sleep(1)  # several commits
    assert [workers.committed(each).get(0, 0) for each in (topic, batches)] == [0, 0]
    workers.set_flag("go")
    workers.wait_committed(topic), workers.wait_committed(batches)
    assert worker.stop() == 0


@CYTHON
@pytest.mark.parametrize("owner", ["type(stream)", "faust.Stream"], ids=["ours", "Faust's"])
def test_no_record_is_dropped_unseen_while_a_take_agent_restarts(kafka, workers, no_cython, owner):
    app = (
        HEAD
        + f"""
@app.agent(topic)
async def work(stream):
    async for values in {owner}.take(stream, 2, within=999):
        note("batch", values=values)
        if values[0] in (2, 4):  # Faust is seconds late with the second restart
            raise ValueError
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", n) for n in range(20)])
    workers.start(app, topic=topic, env={"NO_CYTHON": no_cython})
    workers.wait_committed(topic)
    assert {n for batch in workers.events("batch") for n in batch["values"]} == set(range(20))


@CYTHON
@pytest.mark.parametrize("step", ["group_by(str, name='n')", "through(TOPIC + '-next')"])
def test_an_agent_that_starts_again_reads_on_behind_its_repartition(
    kafka, workers, no_cython, step
):
    app = f"""
@app.agent(topic)
async def work(stream):
    async for event in stream.{step}.events():
        note("ran", value=event.value, topic=event.message.topic)
        if event.value == 2:
            raise ValueError
"""
    topic = kafka.create_topic()
    kafka.create_topic(name=f"{topic}-next")
    kafka.produce(topic, [("key", n) for n in range(5)])
    settings, env = {"topic_partitions": 1}, {"NO_CYTHON": no_cython}
    workers.start(HEAD + app, topic=topic, settings=settings, env=env)
    workers.wait_events("ran", 5)
    kafka.produce(topic, [("key", n) for n in range(5, 10)])
    ran = workers.wait_events("ran", 10)
    assert [each["value"] for each in ran] == list(range(10))
    assert topic not in {each["topic"] for each in ran}
    workers.wait_committed(topic), workers.wait_committed(ran[0]["topic"])


@CYTHON
def test_agents_go_on_past_records_that_cannot_be_decoded_or_filtered(kafka, workers, no_cython):
    app = """
def define(name, read):
    @app.agent(app.topic(f"{TOPIC}-{name}"), name=name)
    async def work(stream):
        async for found in read(stream.filter(lambda value: value > 0)):
            for value in found if isinstance(found, list) else [found]:
                note("ran", agent=name, value=value)

define("loop", lambda stream: stream)
define("take", lambda stream: stream.take(2, within=0.1))
define("group", lambda stream: stream.group_by(str, name="n"))
define("both", lambda stream: stream.group_by(str, name="n").take(2, within=0.1))
"""
    stem, names = kafka.create_topic(), ["loop", "take", "group", "both"]
    topics = [kafka.create_topic(name=f"{stem}-{name}") for name in names]
    settings, env = {"topic_partitions": 1, "ext_drain_timeout": 1}, {"NO_CYTHON": no_cython}
    workers.start(HEAD + app, topic=stem, settings=settings, env=env)
    for number, bad in enumerate(["no number", b"{", "no number", 0]):
        for topic in topics:
            kafka.produce(topic, [("key", bad), ("key", number + 1)])
        workers.wait_events("ran", len(names), value=number + 1)
    for name, topic in zip(names, topics, strict=True):
        workers.wait_committed(topic)
        if name in ("group", "both"):
            workers.wait_committed(f"{name}-{topic}-n-repartition")
        assert [each["value"] for each in workers.events("ran", agent=name)] == [1, 2, 3, 4]
