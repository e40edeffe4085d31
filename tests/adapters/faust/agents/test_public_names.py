"""Every public name of Faust's Stream, Event and Message works or is refused."""

import asyncio
import inspect
import re
from pathlib import Path

import faust
import pytest
from faust.types.tuples import Message
from mode import Service

import faust_ext
from tests.adapters.faust.agents.probes import APP, PROBES
from tests.support.workers import Workers

REFUSED = {
    *("noack", "noack_take", "clone", "combine", "contribute_to_stream", "remove_from_stream"),
    *("join", "left_join", "inner_join", "outer_join", "add_dependency", "stop"),
}
#: They need topics of their own, and test_repartitioning.py uses them.
REPARTITIONING = {"group_by", "through"}


def agent_of(body, **options):
    app = faust.App("names")
    return faust_ext.install(app).agent(app.channel(), concurrency=1, **options)(body)


def test_faust_has_no_public_name_that_these_tests_leave_out():
    async def examples():
        app = faust.App("names")
        message = Message("topic", 0, 0, 0, 0, None, None, None, None)
        event = app.create_event(None, None, None, message)
        return {"s": app.channel().stream(), "e": event, "m": message}

    source = "\n".join(PROBES) + Path(__file__).read_text()
    for letter, example in asyncio.run(examples()).items():
        used = set(re.findall(rf"\b{letter}\.(\w+)", source))
        used |= REFUSED | REPARTITIONING if letter == "s" else set()
        assert {name for name in dir(example) if not name.startswith("_")} - used == set()


def test_a_stream_event_and_message_answer_as_in_stock_faust(kafka, workers, tmp_path):
    topic, out = kafka.create_topic(), kafka.create_topic()
    headers = [("twice", b"1"), ("twice", b"2"), ("null", None)]
    kafka.produce(topic, [("key", {"n": 1}, 0, headers), (None, 2), ("key", None)])
    with Workers(kafka, tmp_path / "stock") as stock:
        stock.start(APP, topic=topic, env={"OUT": out, "KIND": "stock"})
        workers.start(APP, topic=topic, env={"OUT": out, "KIND": "ext"})
        theirs = stock.wait_events("stock", 3 * len(PROBES))
    ours = workers.wait_events("ext", 3 * len(PROBES))

    def results(events):
        return [(each["source"], each["result"]) for each in events]

    assert results(each for each in theirs if not each["ok"]) == []
    assert [(a, b) for a, b in zip(results(ours), results(theirs), strict=True) if a != b] == []
    workers.wait_committed(topic)


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda s: s.items(), (b"key", {"n": 1})),
        (lambda s: s.enumerate(5), (5, {"n": 1})),
        (lambda s: (e.key async for e in s.events()), b"key"),
        (lambda s: s.filter(bool), {"n": 1}),
        (lambda s: s.add_processor(len) or s, 1),
        (lambda s: s.echo(s.app.channel()), {"n": 1}),
        (lambda s: s.take(1, within=1), [{"n": 1}]),
        (lambda s: (events[0].key async for events in s.take_events(1, within=1)), b"key"),
        (lambda s: s.take_with_timestamp(1, 1, "at"), [{"n": 1, "at": 7}]),
    ],
)
async def test_each_way_to_read_gives_its_shape_and_is_counted(read, expected):
    async def body(s):
        async for item in read(s):
            yield item, s.events_total

    async with agent_of(body).test_context() as agent:
        await agent.put({"n": 1}, key=b"key", timestamp=7)
        assert agent.results == {0: (expected, 1)}


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "use",
    [
        *(
            lambda s, name=name: getattr(s, name)(*[s][: name != "stop"])
            for name in sorted(REFUSED)
        ),
        lambda s: s & s,
    ],
    ids=[*sorted(REFUSED), "and"],
)
async def test_what_cannot_work_is_refused_at_start_up(use):
    async def body(s):
        if inspect.isawaitable(result := use(s)):
            await result
        async for _ in s:
            pass

    with pytest.raises(faust_ext.ConfigurationError, match="body"):
        await agent_of(body).test_context().start()


@pytest.mark.asyncio
async def test_what_is_tied_to_a_stream_ends_with_its_agent():
    child, seen = Service(), []

    async def tick(s):
        while not s.should_stop:
            await s.sleep(3600)

    async def body(s):
        await s.restart()
        await s.on_stop()
        s.service_reset()
        await s.start()
        await s.add_runtime_dependency(child)
        seen.append(s.add_future(tick(s)))
        try:
            async for _ in s:
                pass
        finally:
            await s.stop()

    async with agent_of(body).test_context() as agent:
        await agent.put(1)
        assert (child.state, seen[0].done()) == ("running", False)
    assert child.should_stop
    assert seen[0].done()


@pytest.mark.asyncio
@pytest.mark.parametrize("use", [lambda s, error: s.throw(error), lambda s, error: s.crash(error)])
async def test_an_error_given_to_the_stream_is_not_passed_over(use):
    async def body(s):
        async for value in s:
            await use(s, KeyError(value))
            await asyncio.sleep(0.05)

    async with agent_of(body).test_context() as agent:
        with pytest.raises(KeyError, match="bad"):
            await agent.put("bad")


@pytest.mark.asyncio
async def test_a_reply_header_that_names_no_topic_is_passed_over():
    async def body(s):
        async for value in s:
            yield value

    async with agent_of(body).test_context() as agent:
        for name in (b"\xff", b"a b", b"..", None):
            await agent.put(1, headers={"Faust-Ag-ReplyTo": name})
        assert len(agent.results) == 4


@pytest.mark.asyncio
async def test_a_sink_that_is_added_to_a_running_agent_gets_its_values():
    async def body(s):
        async for value in s:
            yield value

    sunk = []
    async with agent_of(body).test_context() as agent:
        await agent.put(1)
        agent.add_sink(sunk.append)
        await agent.put(2)
    assert sunk == [2]


@pytest.mark.asyncio
async def test_a_body_may_set_the_count_and_is_warned_that_acks_stay_on(caplog):
    async def body(s):
        s.events_total, s.enable_acks = 10, False
        async for _ in s:
            yield s.events_total

    async with agent_of(body).test_context() as agent:
        await agent.put(1)
        assert agent.results == {0: 11}
    assert "enable_acks=False has no effect" in caplog.text
