"""Errors that mean that a dependency is down."""

import asyncio
import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext import RateLimit, Retry, RetryAfter, Throttled
from tests.engine.flow.rig import Agent, Dependency, now, simulated

#: Had an outage error used an attempt, its record would be dropped at once.
STRICT = {"retry": Retry(attempts=1, outage=ConnectionError), "on_failure": "skip"}


@pytest.mark.parametrize("ordering", ["key", "none"])
@simulated
async def test_2000_keys_cost_few_calls_in_20_s_and_are_soon_at_full_speed(ordering):
    agent = Agent(database := Dependency(down=True), ordering=ordering, **STRICT)
    agent.produce(n % 2000 for n in range(6000))
    began = now()
    await asyncio.sleep(20)
    assert len(agent.attempts) < 400
    probes = [records[0].key for time, records in agent.attempts if time > began + 1]
    assert len(set(probes)) > len(probes) / 2 > 3
    assert agent.stage.setbacks.outage_seconds(now()) == pytest.approx(20, abs=0.1)
    assert agent.commit().offset == 0
    database.down = False
    await agent.finish(3)
    assert agent.stage.setbacks.outage_seconds(now()) is None


@simulated
async def test_the_way_back_is_a_ramp():
    agent = Agent(database := Dependency(0.1, down=True), concurrency=500, **STRICT)
    agent.produce(range(5000))
    await asyncio.sleep(10)
    database.down, back = False, now()
    await agent.finish(6)
    first = agent.starts(back)[0]
    assert len(agent.starts(first, first + 0.35)) < 50


@simulated
async def test_a_probe_that_hangs_is_not_the_last():
    agent = Agent(database := Dependency(down=True), **STRICT)
    agent.produce(range(200))
    await asyncio.sleep(5)
    database.latency = 10**6
    await asyncio.sleep(5)
    database.latency, database.down = 0.005, False
    await asyncio.sleep(120)
    assert len(agent.done) == 199


@pytest.mark.parametrize("down", [1, 50])
@simulated
async def test_keys_whose_own_destination_is_down_wait_alone(down):
    agent = Agent(hooks := Dependency(), **STRICT)
    hooks.down_for = {b"%d" % n for n in range(down)}
    agent.produce(range(down))
    for second in range(60):
        agent.produce(f"up {n}" for n in range(300))
        await asyncio.sleep(1)
        if second >= 5:
            assert {len(offsets) for offsets in agent.done.values()} == {second + 1}
    assert len(agent.starts(now() - 30, key=b"0")) <= 4
    hooks.down_for = set()
    await agent.finish(31)


@simulated
async def test_a_blip_leaves_batches_whole():
    agent = Agent(database := Dependency(down=True), take=500, concurrency=4, **STRICT)
    agent.produce(range(2000))
    await asyncio.sleep(1)
    database.down = False
    await agent.finish(3)
    assert {len(records) for _, records in agent.attempts} == {500}


@simulated
async def test_one_key_that_is_down_does_not_hold_its_batch_for_ever():
    agent = Agent(hooks := Dependency(), take=50, **STRICT)
    hooks.down_for = {b"7"}
    agent.produce(range(50))
    await asyncio.sleep(60)
    assert len(agent.done) == 49


@simulated
async def test_a_predicate_tells_an_outage_from_a_bad_record():
    async def call(records):
        raise OSError(int(records[0].key), "status")

    retry = Retry(attempts=3, on=lambda e: e.errno == 500, outage=lambda e: e.errno == 503)
    agent = Agent(call, retry=retry, on_failure="skip")
    agent.produce([400, 500, 503])
    await asyncio.sleep(60)
    assert [len(agent.starts(key=key)) for key in (b"400", b"500")] == [1, 3]
    assert agent.commit().offset == 2


@simulated
async def test_a_successor_that_fails_as_its_last_owner_did_disposes_of_nothing():
    options = {"retry": Retry(attempts=1), "on_failure": "skip"}
    first = Agent(database := Dependency(down=True), **options)
    first.produce(range(1000))
    await asyncio.sleep(5)
    assert "in a row were skipped" in first.faults[0].cause
    commit = first.commit()
    for _ in range(2):
        successor = Agent(database, commit=commit, log=first.log, **options)
        await asyncio.sleep(100)
        assert (successor.faults, successor.stage.failures.counts["skipped"]) == ([], 0)
        commit = successor.commit()
    assert commit.offset == 100
    database.down = False
    await asyncio.sleep(31)
    assert (len(successor.done), successor.commit().metadata) == (900, "")


ENDINGS = {
    "succeeds": None,
    "down": ConnectionError,
    "bad": ValueError,
    "throttled": Throttled,
    "held": lambda: Throttled(retry_after=1),
    "not due": lambda: RetryAfter(0.5),
}


@given(
    keys=st.lists(st.integers(0, 12), min_size=1, max_size=40),
    endings=st.lists(st.tuples(st.sampled_from(list(ENDINGS)), st.sampled_from([0, 0.01, 0.4]))),
    concurrency=st.sampled_from([1, 3, 20]),
    take=st.sampled_from([None, 4]),
    ordering=st.sampled_from(["key", "partition", "none"]),
    limit=st.sampled_from([None, RateLimit(20), RateLimit(5, burst=2, scope="key")]),
    pause=st.sampled_from([None, 0, 0.02, 0.5]),
)
@simulated
async def test_whatever_a_dependency_does_each_record_succeeds_once_and_in_order(
    keys, endings, concurrency, take, ordering, limit, pause
):
    script = itertools.chain(endings, itertools.repeat(("succeeds", 0.01)))

    async def call(records):
        ending, seconds = next(script)
        await asyncio.sleep(seconds)
        if ENDINGS[ending]:
            raise ENDINGS[ending]()

    retry = Retry(attempts=2, maximum=2, outage=ConnectionError)
    options = {"concurrency": concurrency, "ordering": ordering, "rate_limit": limit}
    agent = Agent(call, take=take, retry=retry, **options)
    agent.produce(keys)
    if pause is not None:
        await asyncio.sleep(pause)
        agent.set_paused(True)
        paused_at = now()
        await asyncio.sleep(3)
        assert agent.starts(paused_at + 0.001) == []
        agent.set_paused(False)
    await agent.finish(60 + 6 * len(endings))
    assert not agent.stage.setbacks.jobs


@pytest.mark.parametrize("down", [0.6, 0.9])
@simulated
async def test_a_stream_of_new_keys_that_are_mostly_down_does_not_starve_the_rest(down):
    agent, rng, up = Agent(hooks := Dependency(), **STRICT), random.Random(2), []
    for key in range(1800):
        (hooks.down_for.add if rng.random() < down else up.append)(b"%d" % key)
        agent.produce([key])
        await asyncio.sleep(0.05)
        if key > 400 and len(up) > 4:
            assert up[-4] in agent.done


@simulated
async def test_a_few_keys_that_work_are_found_in_a_backlog_of_keys_that_are_down():
    agent = Agent(hooks := Dependency(), **STRICT)
    hooks.down_for = {b"%d" % n for n in range(620) if n % 31 != 30}
    agent.produce(range(620))
    await asyncio.sleep(60)
    assert len(agent.done) == 20


@simulated
async def test_a_second_outage_right_after_the_first_is_met_with_probes_too():
    agent = Agent(database := Dependency(0.05, down=True), **STRICT)
    agent.produce(range(2000))
    await asyncio.sleep(10)
    database.down = False
    while not agent.done:
        await asyncio.sleep(0.01)
    database.down, again = True, now()
    await asyncio.sleep(20)
    assert len(agent.starts(again)) < 400
    database.down = False
    await agent.finish(5)


@simulated
async def test_an_outage_that_the_body_meets_before_its_loop_is_waited_out():
    database, connects = Dependency(down=True), []

    class Connecting(Agent):
        async def _body(self, actor):
            connects.append(now())
            await database([])
            await super()._body(actor)

    agent = Connecting(database, **STRICT)
    agent.produce(range(5000))
    await asyncio.sleep(60)
    assert len(connects) < 200
    assert agent.stage.setbacks.outage_seconds(now()) == pytest.approx(60, abs=0.1)
    database.down = False
    await agent.finish(6)


@simulated
async def test_bad_records_during_an_outage_cause_no_surrender():
    async def call(records):
        if records[0].key.startswith(b"bad"):
            raise ValueError
        await database(records)

    agent, database = Agent(call, **STRICT), Dependency(down=True)
    agent.produce(range(10))
    await asyncio.sleep(1)
    agent.produce(f"bad{n}" for n in range(150))
    await asyncio.sleep(200)
    assert agent.faults == []
    database.down = False
    await asyncio.sleep(35)
    assert (agent.faults, agent.commit().offset) == ([], 160)


@simulated
async def test_turning_the_limit_off_gets_a_successor_past_a_run_of_bad_records():
    options = {"retry": Retry(attempts=1), "on_failure": "skip"}
    first = Agent(Dependency(down=True), **options)
    first.produce(range(150))
    await asyncio.sleep(5)
    options |= {"commit": first.commit(), "log": first.log}
    successor = Agent(
        Dependency(down=True), settings={"ext_max_consecutive_disposals": 0}, **options
    )
    await asyncio.sleep(5)
    assert (len(first.faults), successor.commit().offset) == (1, 150)
