"""What a test can read of an agent's sinks under ``test_context()``, with no broker."""

from operator import itemgetter

import faust
import pytest

import faust_ext
from faust_ext import BatchSink, FirehoseSink, Keyed, RejectedValue
from tests.support.wait import in_loop


@pytest.fixture
def ext():
    return faust_ext.install(faust.App("kept", broker="kafka://127.0.0.1:1"))


def never(values):
    raise AssertionError("write was called")


@in_loop
async def test_each_kind_of_sink_keeps_what_it_would_have_sent(ext):
    archive, routed = FirehoseSink("archive"), FirehoseSink(itemgetter("to"))
    rows, topic = BatchSink(never, serializer=itemgetter("n")), ext.app.topic("out")

    @ext.agent(ext.app.topic("in"), sink=[archive, rows, topic])
    async def work(stream):
        async for value in stream:
            await routed.put(value)
            await routed.flush()
            yield Keyed(value["to"], value, headers={"from": "work"})

    async with work.test_context(broker=False) as agent:
        await agent.put({"n": 1, "to": "a"})
        await agent.put({"n": 2, "to": "b"})
        assert agent.sent_to(archive) == [b'{"n":1,"to":"a"}\n', b'{"n":2,"to":"b"}\n']
        assert agent.sent_to(routed, stream="b") == [b'{"n":2,"to":"b"}\n']
        assert agent.sent_to(rows) == [1, 2]
        first, _ = agent.sent_to(topic)
        assert (first.key, first.headers, first.json()) == (
            b"a",
            {"from": b"work"},
            {"n": 1, "to": "a"},
        )
        assert agent.results[0].key == "a"
        with pytest.raises(TypeError, match="Nothing is kept"):
            agent.sent_to(print)
        with pytest.raises(RejectedValue, match="cannot be written as UTF-8 JSON"):
            await agent.put({"n": float("nan"), "to": "a"})


@in_loop
async def test_take_forms_real_batches(ext):
    @ext.agent(ext.app.topic("in"))
    async def work(stream):
        async for values in stream.take(4, within=3600):
            yield values

    async with work.test_context() as agent:
        await agent.put_many(("key", n) for n in range(10))
        assert list(agent.results.values()) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
