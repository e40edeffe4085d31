"""What may join a ``take()`` batch from behind its jobs, and what filling it costs."""

import asyncio
import itertools

import pytest

from faust_ext.core.scheduling.graph import Graph
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.core.scheduling.tombstones import TombstoneOrder
from tests.engine.flow.rig import Agent, simulated


async def succeed(records):
    pass


async def trickle(agent, keys):
    """All within the batch's time."""
    for key in keys:
        agent.produce([key])
        await asyncio.sleep(0.0001)


def batches(agent):
    return [[record.offset for record in records] for _, records in agent.attempts]


@simulated
async def test_an_item_whose_sender_has_moved_does_not_follow_its_key_into_a_batch():
    agent = Agent(succeed, take=10)
    agent.stage.dispatcher.check_claims(lambda job: "moved" if job.record.offset == 1 else "ours")
    agent.produce("aaa")
    await asyncio.sleep(1)
    assert (agent.faults, batches(agent), agent.partition.low) == ([], [[0], [2]], 3)


@simulated
async def test_an_item_in_doubt_waits_and_then_runs_once():
    agent, doubted = Agent(succeed, take=10), {1}
    agent.stage.dispatcher.check_claims(
        lambda job: "in doubt" if job.record.offset in doubted else "ours"
    )
    agent.produce("aaa")
    await asyncio.sleep(1)
    assert batches(agent) == [[0]]
    doubted.clear()
    await agent.finish(5)


@simulated
async def test_late_records_join_their_lanes_in_the_batch():
    agent = Agent(succeed, take=7)
    await trickle(agent, "abacbaa")
    await agent.finish(5)
    assert batches(agent) == [[*range(7)]]


@pytest.mark.parametrize(
    ("option", "owner", "method"),
    [(None, Lanes, "follower"), ("key", TombstoneOrder, "holds_up"), ("keys", Graph, "holds_up")],
)
@simulated
async def test_a_trickle_does_not_revisit_the_whole_batch(monkeypatch, option, owner, method):
    visits, original, names = itertools.count(), getattr(owner, method), itertools.count()

    def counted(self, job):
        next(visits)
        return original(self, job)

    monkeypatch.setattr(owner, method, counted)
    functions = {"key": lambda value: next(names), "keys": lambda value: [next(names)]}
    agent = Agent(succeed, take=200, **{option: functions[option]} if option else {})
    await trickle(agent, range(200))
    await agent.finish(5)
    assert len(agent.attempts) == 1
    assert next(visits) <= 3 * 200
