"""A shelved lane that cannot grow on disk comes back to memory."""

import asyncio

from faust_ext import RetryAfter
from tests.engine.flow.rig import Agent, now, simulated


@simulated
async def test_a_delayed_record_that_comes_back_and_succeeds_is_no_longer_delayed(
    tmp_path, monkeypatch
):
    delayed = True

    async def handle(records):
        if delayed:
            raise RetryAfter(60)

    agent = Agent(handle, settings={"ext_max_buffered_records": 8}, spill_directory=tmp_path)
    agent.produce(range(5))
    await asyncio.sleep(1)
    agent.stage.make_room(now(), ())
    await asyncio.sleep(1)
    assert agent.stage.shelf.count("delayed") == 5

    delayed = False
    monkeypatch.setattr(agent.engine.spill, "change", lambda statement, entries: False)
    agent.produce(range(5))
    await agent.finish(5)
    assert not agent.stage.setbacks.jobs
