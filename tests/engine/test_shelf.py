"""Stuck keys go to disk, and come back in order."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext import Retry, RetryAfter
from tests.engine.flow.rig import Agent, now, simulated

BUFFER = 40
SETTINGS = {"ext_max_buffered_records": BUFFER}
RETRY = Retry(attempts=2, initial=0.2, maximum=2)


class Faulty:
    def __init__(self, stuck=(), error=ValueError):
        self.stuck, self.error = {str(key).encode() for key in stuck}, error

    async def __call__(self, records):
        if records[0].key in self.stuck:
            raise self.error


def start(handle, directory, **options):
    return Agent(handle, settings=SETTINGS, spill_directory=directory, retry=RETRY, **options)


async def fetch(agent, keys):
    """A few at a time, and only when the buffer has room, as the fetch loop does."""
    deadline = now() + 120
    for first in range(0, len(keys), 10):
        while agent.stage.lanes.size >= BUFFER:
            assert now() < deadline, "the buffer stays full"
            agent.stage.make_room(now(), ())
            await asyncio.sleep(0.01)
        agent.produce(keys[first : first + 10])
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("error", [ValueError, RetryAfter(3)], ids=["parked", "delayed"])
@pytest.mark.parametrize(
    "options",
    [{}, {"ordering": "none"}],
    ids=["by key", "no order"],
)
@simulated
async def test_healthy_keys_pass_far_more_stuck_ones_than_the_buffer_holds(
    tmp_path, error, options
):
    faulty = Faulty(range(0, 2000, 2), error)
    agent = start(faulty, tmp_path, **options)
    await fetch(agent, [*range(2000)] * 2)
    await asyncio.sleep(20)
    assert sum(map(len, agent.done.values())) == 2000
    stage = agent.stage
    if error is ValueError:
        assert stage.count_parked() + stage.count_retrying() == (2000 if options else 1000)
    assert stage.lanes.size < 2 * BUFFER

    faulty.stuck = set()
    await agent.finish(60)
    assert (agent.engine.spill.rows, stage.count_parked(), bool(stage.shelf)) == (0, 0, False)


@simulated
async def test_stuck_keys_with_backlogs_leave_the_buffer_with_keys_too(tmp_path):
    faulty = Faulty(range(0, 600, 2))
    agent = Agent(
        faulty,
        settings=SETTINGS,
        spill_directory=tmp_path,
        retry=Retry(attempts=1, maximum=600),
        keys=lambda value: [next(lanes)],
    )
    keys = [*range(600)] * 3
    lanes = iter(keys)
    await fetch(agent, keys)
    await asyncio.sleep(1)
    assert sum(map(len, agent.done.values())) == 900


@simulated
async def test_an_operator_can_skip_a_record_that_is_on_disk(tmp_path):
    agent = start(Faulty(range(200)), tmp_path)
    await fetch(agent, [*range(200)])
    (reader,) = agent.stage.readers.values()
    offset = next(n for n in range(200) if n not in reader.tracker.pending)
    agent.engine.controls.set_skipped((*reader.tp, offset), True)
    agent.stage.controls_changed()
    await asyncio.sleep(0.01)
    assert (reader.tracker.is_unfinished(offset), reader.tracker.unfinished) == (False, 199)


KEYS = st.lists(st.integers(0, 59), max_size=150)
STEP = st.one_of(
    st.tuples(st.just("fetch"), KEYS),
    st.tuples(st.just("fetch"), st.just([*range(60)] * 2)),
    st.tuples(st.just("stick"), st.integers(0, 60)),
    st.tuples(st.just("wait"), st.sampled_from([0.1, 3])),
)


@given(steps=st.lists(STEP, max_size=10))
@simulated
async def test_every_record_runs_once_and_in_order_however_its_lane_comes_and_goes(
    tmp_path_factory, steps
):
    agent = start(faulty := Faulty(range(50)), tmp_path_factory.getbasetemp())
    for step, argument in steps:
        if step == "fetch":
            await fetch(agent, argument)
        elif step == "stick":
            faulty.stuck = Faulty(range(argument)).stuck
        else:
            await asyncio.sleep(argument)
    faulty.stuck = set()
    await agent.finish(60)
    assert (agent.engine.spill.rows, agent.stage.lanes.size) == (0, 0)
    agent.engine.spill.close()
