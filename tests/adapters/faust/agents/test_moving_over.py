"""What an existing agent does still works after its decorator is changed."""

from collections import Counter

import pytest

from tests.adapters.faust.tables.rig import HEAD, repartition, wait_through


def batches(workers, agent):
    return [event["values"] for event in workers.events("batch", agent=agent)]


def test_take_keeps_key_order_and_one_bad_record_does_not_sink_its_batch(kafka, workers):
    app = (
        HEAD
        + """
topic, out = app.topic(TOPIC), app.topic(TOPIC + "-out")
quick = dict(concurrency=5, retry=Retry(attempts=2, initial=0.01), on_failure="skip")
busy = set()

@ext.agent(topic, sink=[out], **quick)
async def poisoned(stream):
    async for values in stream.take(20, within=0.05):
        keys = {key for key, _ in values}
        if keys & busy:
            note("overlap")
        busy.update(keys)
        await asyncio.sleep(0.01)
        busy.difference_update(keys)
        if any(n == 100 for _, n in values):
            raise ValueError("poison")
        note("batch", agent="poisoned", values=values)
        yield values

@ext.agent(topic, timeout=3, **{**quick, "retry": Retry(attempts=1)})
async def hanging(stream):
    async for values in stream.take(20, within=0.05):
        if any(n == 100 for _, n in values):
            await asyncio.Event().wait()
        note("batch", agent="hanging", values=values)

@ext.agent(topic, **quick)
async def filtered(stream):
    odd = stream.filter(lambda value: 1 / (value[1] - 100) and value[1] % 2)
    async for events in odd.flat_map(lambda value: [value] * 3).take_events(20, within=0.05):
        note("batch", agent="filtered", values=[event.value for event in events])

@ext.agent(topic, **quick)
async def careless(stream):
    loop = stream.take(20, within=0.05)
    while True:
        try:
            async for values in loop:
                assert all(n != 100 for _, n in values)
                note("batch", agent="careless", values=values)
            return
        except AssertionError:
            pass
"""
    )
    topic = kafka.create_topic(partitions=2)
    kafka.create_topic(name=f"{topic}-out")
    values = [["hot" if n % 2 or n == 100 else f"key{n % 14}", n] for n in range(400)]
    kafka.produce(topic, [(value[0], value) for value in values] + [("broken", b"{")])
    workers.start(app, topic=topic)
    workers.wait_committed(topic, timeout=120)
    good = [value for value in values if value[1] != 100]
    wanted = dict.fromkeys(["poisoned", "hanging", "careless"], good)
    wanted["filtered"] = [value for value in good if value[1] % 2 for _ in range(3)]
    for agent, expected in wanted.items():
        seen = [value for batch in batches(workers, agent) for value in batch]
        assert sorted(seen, key=lambda v: v[0]) == sorted(expected, key=lambda v: v[0]), agent
        assert max(map(len, batches(workers, agent))) == 20
    assert not workers.events("overlap")
    sunk = [value for record in kafka.read(f"{topic}-out") for value in record.json]
    assert sorted(sunk) == sorted(good)


def test_a_part_filled_batch_runs_at_a_rebalance_and_is_committed_only_after(kafka, workers):
    app = (
        HEAD
        + """
def arrived(value):
    note("arrived")
    return value

@ext.agent(app.topic(TOPIC), key=arrived)
async def work(stream):
    async for values in stream.take(1000, within=3600):
        note("batch", agent="work", values=values)
        await until_flag("go")
"""
    )
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [(None, n, n % 2) for n in range(10)])
    options = {"topic": topic, "settings": {"broker_session_timeout": 30, "ext_drain_timeout": 40}}
    workers.start(app, **options)
    workers.wait_events("arrived", 10, timeout=120)
    workers.start(app, **options)
    workers.wait_events("batch", timeout=120)
    assert not any(workers.committed(topic).values())
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert [sorted(batch) for batch in batches(workers, "work")] == [list(range(10))]


def test_an_exception_caught_around_the_loop_still_fails_its_record(kafka, workers):
    app = (
        HEAD
        + """
def define(name, loop):
    failed = set()

    @ext.agent(app.topic(TOPIC), name=name, concurrency=2, retry=Retry(initial=0.01))
    async def work(stream):
        while True:
            try:
                async for value in loop(stream):
                    value = value[1] if isinstance(value, tuple) else value
                    if value % 5 == 0 and value not in failed:
                        failed.add(value)
                        raise ValueError
                    note("seen", agent=name, value=value)
                return
            except ValueError:
                pass

define("bare", lambda stream: stream)
define("items", lambda stream: stream.filter(lambda n: True).items())
define("grouped", lambda s: s.flat_map(lambda n: [n, n + 100]).group_by(bool, name="all"))
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", n) for n in range(1, 21)])
    workers.start(app, topic=topic)
    wait_through(workers, topic, f"grouped-{topic}-all-repartition")
    seen = {
        agent: [event["value"] for event in workers.events("seen", agent=agent)]
        for agent in ("bare", "items", "grouped")
    }
    assert seen["bare"] == seen["items"] == list(range(1, 21))
    assert seen["grouped"] == [value for n in range(1, 21) for value in (n, n + 100)]


def test_several_topics_enumerate_sinks_and_channels(kafka, workers):
    app = (
        HEAD
        + """
both = app.topic(TOPIC, TOPIC + "-b")
inner, relayed = app.channel(), app.channel()

@ext.agent(inner)
async def from_channel(stream):
    async for value in stream:
        note("got", by="channel", value=value)

@ext.agent(relayed, retry=Retry(initial=0.01))
async def from_plain(stream):
    async for key, value in stream.items():
        await asyncio.sleep(0.002 * (value % 3))
        note("got", by="plain", value=value, key=key)

@app.agent(app.topic(TOPIC))
async def plain(stream):
    async for value in stream:
        await relayed.send(key="one", value=value)

@ext.agent(app.topic(TOPIC + "-agent"))
async def downstream(stream):
    async for value in stream:
        note("got", by="agent", value=value)

async def function(value):
    note("got", by="function", value=value)

@ext.agent(both, sink=[app.topic(TOPIC + "-out"), downstream, inner, function])
async def work(stream):
    async for index, value in stream.echo(TOPIC + "-echo").enumerate(1):
        note("index", index=index)
        yield value
"""
    )
    topic = kafka.create_topic()
    for suffix in ("b", "agent", "out", "echo"):
        kafka.create_topic(name=f"{topic}-{suffix}")
    kafka.produce(topic, [(None, n) for n in range(20)])
    kafka.produce(f"{topic}-b", [(None, n) for n in range(20, 40)])
    worker = workers.start(app, topic=topic)
    wait_through(workers, topic, f"{topic}-b", f"{topic}-agent")
    assert worker.stop() == 0
    for by in ("channel", "agent", "function"):
        assert sorted(event["value"] for event in workers.events("got", by=by)) == list(range(40))
    for suffix in ("out", "echo"):
        assert sorted(record.json for record in kafka.read(f"{topic}-{suffix}")) == list(range(40))
    assert [event["value"] for event in workers.events("got", by="plain")] == list(range(20))
    assert sorted(event["index"] for event in workers.events("index")) == list(range(1, 41))


def test_ask_cast_send_map_and_join(kafka, workers):
    app = (
        HEAD
        + """
async def double(stream):
    async for n in stream:
        note("doubled", n=n)
        yield 2 * n

headers = ext.agent(app.topic(TOPIC), name="headers")(double)
wrapped = ext.agent(app.topic(TOPIC + "-w"), name="wrapped", use_reply_headers=False)(double)
local = ext.agent(app.channel(), name="local")(double)

@ext.agent(app.topic(TOPIC + "-g"))
async def grouped(stream):
    async for n in stream.group_by(str, name="n"):
        yield 2 * n

@ext.agent(app.topic(TOPIC + "-asks"))
async def asker(stream):
    async for n in stream:
        note("answer", by="asker", value=await headers.ask(n))

@app.task
async def ask():
    for agent in (headers, wrapped, local, grouped):
        note("answer", by=agent.name.split(".")[-1], value=await agent.ask(21))
    note("answer", by="map", value=sorted([reply async for reply in headers.map([1, 2, 3])]))
    note("answer", by="join", value=await wrapped.join([4, 5, 6]))
    await headers.cast(7)
    await headers.send(key="key", value=8)
    await asker.send(value=9)
"""
    )
    topic = kafka.create_topic()
    for suffix in ("w", "g", "asks"):
        kafka.create_topic(name=f"{topic}-{suffix}")
    workers.start(app, topic=topic, settings={"reply_create_topic": True})
    answers = {e["by"]: e["value"] for e in workers.wait_events("answer", 7, timeout=120)}
    asked = dict.fromkeys(["headers", "wrapped", "local", "grouped"], 42)
    assert answers == {**asked, "map": [2, 4, 6], "join": [8, 10, 12], "asker": 18}
    wait_through(workers, topic, repartition(f"{topic}-g", "n", "grouped"))
    doubled = Counter(event["n"] for event in workers.events("doubled"))
    assert doubled == {21: 3, **dict.fromkeys(range(1, 10), 1)}


@pytest.mark.parametrize("event", ["stop", "eager", "cooperative"])
def test_a_drain_runs_a_channels_part_filled_batch_at_once(kafka, workers, event):
    app = (
        HEAD
        + """
inner = app.channel()

@ext.agent(app.topic(TOPIC), sink=[inner])
async def work(stream):
    async for value in stream:
        yield value
        note("sent")

@ext.agent(inner)
async def batches(stream):
    async for values in stream.take(100, within=600):
        note("batch", values=values)
"""
    )
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [("key", n, n % 2) for n in range(4)])
    settings = {"ext_drain_timeout": 600} | ({} if event == "stop" else {"ext_rebalance": event})
    worker = workers.start(app, topic=topic, settings=settings)
    workers.wait_events("sent", 4)
    assert not any(workers.committed(topic).values())
    if event != "stop":
        workers.start(app, topic=topic)
        workers.wait_committed(topic, timeout=30)
    assert worker.stop() == 0
    assert workers.committed(topic) == {0: 2, 1: 2}
    assert [sorted(each["values"]) for each in workers.events("batch")] == [[0, 1, 2, 3]]
