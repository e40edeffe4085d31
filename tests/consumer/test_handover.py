"""The real consumer and engine through joins, leaves, deaths and mixed versions."""

import asyncio
import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.consumer import simulated_time
from tests.consumer.coordinator import Group
from tests.consumer.simulated_time import simulated
from tests.consumer.steps import KINDS, WAITS, GroupSteps
from tests.consumer.strategies import PICK

PARTITIONS = 4
VERSION = st.sampled_from(["cooperative", "cooperative", "eager", "released"])
WORK = st.one_of(
    st.tuples(st.just("produce"), PICK, st.lists(st.sampled_from([b"a", b"b"]), max_size=6)),
    st.tuples(st.just("end_one"), PICK, st.just(True)),
    st.tuples(st.just("hold_back"), st.sets(st.sampled_from(sorted(WAITS)), max_size=2)),
    st.tuples(st.just("hold_back"), st.just({"body"})),
    st.tuples(st.just("pass_time"), st.sampled_from([0.02, 0.12, 0.4])),
    st.tuples(st.just("recover_late"), PICK),
)
MISHAP = st.one_of(
    st.tuples(st.just("join"), VERSION),
    st.tuples(st.just("die"), PICK),
    st.tuples(st.just("stop"), PICK),
    st.tuples(st.just("end_one"), PICK, st.just(False)),
    st.tuples(st.just("lose_commits"), st.booleans()),
)


@contextlib.asynccontextmanager
async def running_group(directory, versions, empty=0, **settings):
    """As many records as can are running. The ``empty`` partitions have none, and no commit."""
    group = Group(directory, PARTITIONS, concurrency=20, **settings)
    try:
        for version in versions:
            group.join(version)
        for tp in group.tps[empty:]:
            for key in (b"a", b"b", b"a", b"b"):
                group.produce(tp, key)
        await group.settle(kinds=WAITS - {"body"}, seconds=1)
        assert len(group.pending("body")) == 2 * (PARTITIONS - empty)
        yield group
        assert await group.settle(
            lambda: group.stable and group.has_committed(group.tps), seconds=60
        )
        shares = [len(each.assignments.assigned) for each in group.members]
        assert max(shares) - min(shares) <= 1
    finally:
        for member in list(group.members):
            member.kill()
    assert not group.violations


async def play(group, steps):
    for name, *arguments in steps:
        await getattr(GroupSteps(group), name)(*arguments)
        await asyncio.sleep(0.001)
        assert not group.violations


@settings(max_examples=3 * settings().max_examples)
@given(
    versions=st.lists(VERSION, min_size=1, max_size=3),
    steps=st.lists(WORK | MISHAP, min_size=2, max_size=25),
    buffer=st.sampled_from([16, 1000]),
    empty=st.integers(0, PARTITIONS),
)
def test_no_history_of_a_group_loses_overlaps_or_strands_a_record(
    tmp_path_factory, versions, steps, buffer, empty
):
    async def main():
        directory, limit = tmp_path_factory.getbasetemp(), {"ext_max_buffered_records": buffer}
        async with running_group(directory, versions, empty, **limit) as group:
            await play(group, steps)

    simulated_time.run(main())


@given(steps=st.lists(WORK | st.just(("join", "cooperative")), min_size=2, max_size=25))
def test_joins_cancel_and_repeat_nothing_of_a_partition_that_stays(tmp_path_factory, steps):
    async def main():
        async with running_group(tmp_path_factory.getbasetemp(), ["cooperative"]) as group:
            await play(group, [("join", "cooperative"), *steps])
        assert len(group.told_to_leave) >= 2
        repeated = {place for place, count in group.started.items() if count > 1}
        assert {tp for tp, _ in (*repeated, *group.cancelled)} <= group.told_to_leave

    simulated_time.run(main())


@simulated
async def test_a_member_works_on_while_the_group_waits_for_another(tmp_path):
    async with running_group(tmp_path, ["cooperative"] * 2) as group:
        quick, _ = group.members
        group.join()
        await asyncio.sleep(0.01)
        next(each for each in group.pending("heartbeat") if each.member is quick).end()
        await asyncio.sleep(0.01)
        for tp in (tps := quick.assignments.assigned):
            group.produce(tp, b"c")
        generation = group.generation
        assert await group.settle(lambda: group.has_committed(tps), KINDS)
        assert (group.generation, quick.worker.running) == (generation, False)


@pytest.mark.parametrize("version", ["cooperative", "eager"])
@simulated
async def test_a_new_partitions_first_records_outlive_a_fetch_that_a_join_drops(tmp_path, version):
    async with running_group(tmp_path, [version], empty=PARTITIONS - 1) as group:
        for tp in group.tps:
            group.produce(tp, b"c")
        assert await group.settle(lambda: group.pending("fetch"), {"heartbeat"})
        group.join()
        await asyncio.sleep(0.01)
        next(each for each in group.pending("heartbeat") if each.member is group.members[0]).end()
        await asyncio.sleep(0.01)
        for tp in group.tps:
            group.produce(tp, b"d")
        await group.settle(kinds=KINDS, seconds=1)


@simulated
async def test_a_released_member_has_every_partition_stopped(tmp_path):
    async with running_group(tmp_path, ["cooperative"]) as group:
        group.join("released")
        assert await group.settle(lambda: group.stable, WAITS - {"body"})
        assert {tp for tp, _ in group.cancelled} == set(group.tps)
