"""``BatchSink``, routed Firehose streams and ``Keyed`` on real workers."""

import json
from collections import defaultdict

import pytest

HEAD = """
import asyncio, time
from faust_ext import BatchSink, DeadLetter, FirehoseSink, Keyed
from tests.support.app import TOPIC, faust_ext, flag, make_app, note
app = make_app()
ext = faust_ext.install(app)
"""

HAND_OVER = f"""{HEAD}
def write(values):
    note("began")
    while flag("slow") and values[0]["first"]:
        time.sleep(0.05)
    note("wrote", values=[(each["key"], each["n"]) for each in values])

import os
sink = BatchSink(write, max_records=10, linger=60)

@app.timer(0.2)
async def flush():
    if not flag("slow"):
        await sink.flush()

@{{kind}}.agent(app.topic(TOPIC), sink=[sink])
async def work(stream):
    async for taken in stream.{{loop}}:
        for n in taken if isinstance(taken, list) else [taken]:
            yield dict(key=f"key{{{{n % 8}}}}", n=n, first="FIRST" in os.environ)
            note("yielded")
"""


@pytest.mark.parametrize(
    ("kind", "loop"), [("ext", "filter(lambda n: True)"), ("app", "take(7, within=0.1)")]
)
def test_no_write_of_the_old_owner_lands_after_the_new_owners(kafka, workers, kind, loop):
    topic = kafka.create_topic(partitions=2)
    records = [(f"key{n % 8}", n, n % 2) for n in range(200)]
    kafka.produce(topic, records[:10])  # so that the first call has values of both partitions
    app, settings = HAND_OVER.format(kind=kind, loop=loop), {"ext_drain_timeout": 0.5}
    workers.set_flag("slow")
    first = workers.start(app, topic=topic, settings=settings, env={"FIRST": 1})
    workers.wait_events("began")
    kafka.produce(topic, records[10:])
    workers.wait_events("yielded", 200)
    workers.start(app, topic=topic, settings=settings)
    first.wait_log("Keeping the partitions")
    assert not workers.events("wrote")
    workers.clear_flag("slow")
    workers.wait_members(2)
    workers.wait_committed(topic)

    written = defaultdict(list)
    for key, n in (value for call in workers.events("wrote") for value in call["values"]):
        written[key].append(n)
    for number in range(8):
        assert written[f"key{number}"][-25:] == list(range(number, 200, 8))
    assert sum(map(len, written.values())) <= 210


PLAIN = f"""{HEAD}
async def write(values):
    if 5 in values:
        raise ValueError("five")

@app.agent(app.topic(TOPIC), sink=[BatchSink(write)])
async def work(stream):
    async for n in stream:
        yield n
"""


def test_a_plain_agents_bad_value_ends_the_worker_with_its_record_uncommitted(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [(f"key{n}", n) for n in range(10)])
    worker = workers.start(PLAIN, topic=topic)
    assert worker.wait() == 70
    assert "pass on_reject= to the sink" in worker.log()
    assert workers.committed(topic).get(0, 0) <= 5


TWO_STREAMS = f"""{HEAD}
async def write(values):
    note("tried")
    if flag("down"):
        raise ConnectionError

other = app.topic(TOPIC + "-other")

@app.agent(app.topic(TOPIC), sink=[BatchSink(write)])
async def work(stream):
    batches = other.stream().take(1, within=1)
    async for n in stream:
        yield n, await anext(batches)
        note("yielded")
"""


def test_a_plain_agents_value_holds_back_every_topic_that_it_may_come_from(kafka, workers):
    topic = kafka.create_topic()
    other = kafka.create_topic(name=f"{topic}-other")
    for each in (topic, other):
        kafka.produce(each, [(f"key{n}", n) for n in range(20)])
    workers.set_flag("down")
    workers.start(TWO_STREAMS, topic=topic, settings={"broker_commit_interval": 0.1})
    workers.wait_events("yielded", 20)
    workers.wait_events("tried", len(workers.events("tried")) + 7)  # time for many commits
    assert [workers.committed(each).get(0, 0) for each in (topic, other)] == [0, 0]
    workers.clear_flag("down")
    workers.wait_committed(topic)


ROUTED = f"""{HEAD}
async def write(values):
    if any(value["n"] == 7 for value in values):
        raise RuntimeError("seven")
    note("wrote", values=[value["n"] for value in values])

sinks = [FirehoseSink(lambda value: value["to"]), BatchSink(write), app.topic(TOPIC + "-out")]

@ext.agent(app.topic(TOPIC), sink=sinks, on_failure=DeadLetter(TOPIC + "-dead"))
async def work(stream):
    async for value in stream:
        yield value
"""


@pytest.mark.parametrize("guarantee", ["at_least_once", "exactly_once"])
def test_late_rejections_fail_their_own_records(kafka, workers, double, guarantee):
    topic = kafka.create_topic()
    kafka.create_topic(name=f"{topic}-out")
    values = [
        {"n": n, "to": "missing" if n == 3 else ("events", "other")[n % 2]} for n in range(40)
    ]
    kafka.produce(topic, [(f"key{n % 4}", value) for n, value in enumerate(values)])
    settings = {"processing_guarantee": guarantee}
    worker = workers.start(ROUTED, topic=topic, env=double.env, settings=settings)
    workers.wait_committed(topic)
    assert worker.stop() == 0

    good = set(range(40)) - {3, 7}
    assert sorted(record.json["n"] for record in kafka.read(f"{topic}-dead")) == [3, 7]
    assert {n for call in workers.events("wrote") for n in call["values"]} >= good
    assert {event["n"] for event in double.events("events")} == set(range(0, 40, 2))
    assert {event["n"] for event in double.events("other")} >= good - set(range(0, 40, 2))
    if guarantee == "exactly_once":
        assert sorted(record.json["n"] for record in kafka.read(f"{topic}-out")) == sorted(good)


KEYED = f"""{HEAD}
source = app.topic(TOPIC)
keyed, plain_keyed, keyless, mixed = (app.topic(f"{{TOPIC}}-{{n}}") for n in range(4))

async def with_keys(stream):
    async for n in stream:
        yield Keyed(n % 3, n, headers={{"source": "test"}})

ext.agent(source, name="keeps", sink=[keyed, lambda value: note("got", value=value)])(with_keys)
app.agent(source, name="plain", sink=[plain_keyed])(with_keys)

@ext.agent(source, name="loses", sink=[keyless])
async def loses(stream):
    async for n in stream:
        yield n

@ext.agent(source, name="sometimes", sink=[mixed])
async def sometimes(stream):
    async for n in stream:
        yield Keyed("key", n) if n else n

@ext.agent(app.topic(*(f"{{TOPIC}}-{{n}}" for n in range(4))), name="reader")
async def reader(stream):
    async for n in stream:
        pass
"""


def test_keyed_keeps_a_key_and_a_plain_value_is_warned_of(kafka, workers):
    topic = kafka.create_topic()
    for number in range(4):
        kafka.create_topic(name=f"{topic}-{number}", partitions=2)
    worker = workers.start(KEYED, topic=topic)
    worker.wait_ready()
    assert worker.log().count("reads in key order") == 1
    assert f"loses yields into the topic {topic}-2, which reader reads" in worker.log()

    kafka.produce(topic, [("key", n) for n in range(30)])
    workers.wait_committed(topic)
    for name in (f"{topic}-0", f"{topic}-1"):
        by_key = defaultdict(list)
        for record in kafka.read(name):
            assert dict(record.headers) == {"source": b"test"}
            by_key[json.loads(record.key)].append(record.json)
        assert by_key == {key: list(range(key, 30, 3)) for key in range(3)}
    assert {record.key for record in kafka.read(f"{topic}-2")} == {None}
    assert [each["value"] for each in workers.events("got")] == list(range(30))
    assert worker.log().count("reads in key order") == 2
    assert f"sometimes yields into the topic {topic}-3" in worker.log()
