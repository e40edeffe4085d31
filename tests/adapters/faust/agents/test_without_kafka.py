"""`test_context()`, and what is refused when an agent is defined."""

import asyncio

import faust
import pytest

import faust_ext
from faust_ext.errors import ConfigurationError


def run(scenario, tmp_path):
    async def main():
        app = faust.App("unit", store="memory://", datadir=tmp_path)
        await asyncio.wait_for(scenario(app, faust_ext.install(app)), 60)

    asyncio.run(main())


def test_the_word_count_runs_in_a_test_context(tmp_path):
    async def scenario(app, ext):
        counts = app.Table("counts", default=int)

        @ext.agent(app.topic("lines"))
        async def count(stream):
            async for word in stream.flat_map(str.split).group_by(lambda w: w, name="word"):
                counts[word] += 1

        async with count.test_context() as agent:
            await agent.put("to be or not to be")
            event = await agent.put("be", partition=1)
            assert agent.results[event.message.offset] == "be"
        assert dict(counts) == {"to": 2, "be": 3, "or": 1, "not": 1}

    run(scenario, tmp_path)


def test_results_hold_what_was_yielded_and_put_raises_what_the_body_did(tmp_path):
    async def scenario(app, ext):
        sunk = []

        @ext.agent(app.topic("numbers"), sink=[sunk.append])
        async def invert(stream):
            async for key, n in stream.items():
                yield key, 1 / n

        for _ in range(2):
            async with invert.test_context() as agent:
                await agent.put(2, key="a")
                assert agent.results == {0: ("a", 0.5)}
                with pytest.raises(ZeroDivisionError):
                    await agent.put(0)
        assert sunk == [("a", 0.5)] * 2

    run(scenario, tmp_path)


def test_take_fills_batches_from_as_few_keys_as_it_can(tmp_path):
    async def scenario(app, ext):
        @ext.agent(app.topic("letters"))
        async def gather(stream):
            async for letters in stream.take(3, within=0.01):
                yield "".join(letters)

        async with gather.test_context() as agent:
            for letter in "abcabcab":
                await agent.put(letter, key=letter, wait=False)
            await agent.put("c", key="c")
            assert sorted(agent.results.values()) == ["aaa", "bbb", "ccc"]

    run(scenario, tmp_path)


def test_a_refusal_reaches_the_test(tmp_path):
    async def scenario(app, ext):
        @ext.agent(app.topic("numbers"))
        async def manual(stream):
            async for _ in stream.noack():
                pass

        with pytest.raises(ConfigurationError, match=r"keep this agent a plain @app\.agent"):
            await manual.test_context().start()

    run(scenario, tmp_path)


async def consume(stream):
    async for _ in stream:
        pass


@pytest.mark.parametrize(
    ("define", "remedy"),
    [
        (lambda app, ext: ext.agent(app.topic("t", acks=False))(consume), "use @app.agent"),
        (lambda app, ext: ext.agent(app.topic(pattern="t.*"))(consume), "List the topics"),
        (lambda app, ext: ext.agent("t", sink=[print])(consume), "Yield values"),
        (lambda app, ext: ext.agent("t")(lambda stream: None), "async def"),
        (lambda app, ext: ext.agent("t", isolated_partitions=True)(consume), "partition"),
    ],
)
def test_an_unsafe_definition_names_the_alternative(tmp_path, define, remedy):
    async def scenario(app, ext):
        with pytest.raises(ConfigurationError, match=remedy):
            define(app, ext)

    run(scenario, tmp_path)


def test_a_put_to_firehose_goes_nowhere_and_each_copy_has_an_index(tmp_path, firehose_double):
    async def scenario(app, ext):
        archive = faust_ext.FirehoseSink("archive")
        indices = []

        @ext.agent(app.topic("numbers"), concurrency=3)
        async def store(stream):
            indices.append(stream.concurrency_index)
            async for n in stream:
                await archive.put(n)
                yield n

        async with store.test_context() as agent:
            await agent.put(1)
            assert agent.results == {0: 1}
        assert sorted(indices) == [0, 1, 2]
        assert firehose_double.calls() == []

    run(scenario, tmp_path)
