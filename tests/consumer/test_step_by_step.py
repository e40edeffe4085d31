"""Races between fetching, running, committing and rebalancing, driven one step at a time."""

import asyncio
import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from faust_ext.consumer.partition_state import PartitionState
from tests.consumer import simulated_time
from tests.consumer.in_memory import Cluster
from tests.consumer.simulated_time import simulated
from tests.consumer.steps import KAFKA, KINDS, Steps
from tests.consumer.strategies import OWNERS, PARTITIONS, PICK

SLOW = st.sets(st.sampled_from(sorted(KINDS)), max_size=2)
STEP = st.one_of(
    st.tuples(st.just("produce"), PICK, st.lists(st.sampled_from([b"a", b"b", b"c"]), max_size=8)),
    st.tuples(st.just("end_one"), PICK, st.booleans()),
    st.tuples(st.just("hold_back"), SLOW),
    st.tuples(st.just("hold_back"), st.sampled_from([{"body"}, {"output"}, {"fetch"}])),
    st.tuples(st.just("lose_commits"), st.booleans()),
    st.tuples(st.just("pass_time"), st.sampled_from([0.02, 0.12, 0.4])),
    st.tuples(st.just("drain_some"), PICK, PICK),
    st.tuples(st.just("rebalance"), OWNERS, SLOW),
    st.tuples(st.just("miss_a_generation"), st.integers(0, 1), OWNERS),
    st.tuples(st.just("recover_late"), PICK),
    st.tuples(st.just("kill"), PICK),
)


@contextlib.contextmanager
def group_of_two(directory, **settings):
    cluster = Cluster(directory, PARTITIONS, **settings)
    cluster.add_member(), cluster.add_member()
    try:
        yield cluster
    finally:
        for member in list(cluster.members):
            member.kill()
    assert not cluster.violations


@settings(max_examples=3 * settings().max_examples)
@given(
    steps=st.lists(STEP, min_size=2, max_size=25),
    slow_at_first=SLOW,
    buffer=st.sampled_from([2, 6, 1000]),
    checkpoint=st.sampled_from([0, 4096]),
)
def test_no_schedule_loses_reorders_or_strands_a_record(
    tmp_path_factory, steps, slow_at_first, buffer, checkpoint
):
    async def play():
        limits = {"ext_max_buffered_records": buffer, "ext_max_checkpoint_chars": checkpoint}
        with group_of_two(tmp_path_factory.getbasetemp(), **limits) as cluster:
            do = Steps(cluster)
            for number in range(PARTITIONS):
                await do.produce(number, [b"a", b"b", b"a", b"c", b"a", b"b"])
            await do.rebalance([0, 0, 1])
            await do.hold_back(slow_at_first)
            for name, *arguments in steps:
                await getattr(do, name)(*arguments)
                await asyncio.sleep(0.001)
                assert not cluster.violations
            assert await cluster.settle(lambda: cluster.has_committed(cluster.active), seconds=30)
            await do.rebalance([1, 0, 0])
            assert await cluster.settle(lambda: cluster.has_committed(cluster.tps), seconds=30)

    simulated_time.run(play())


async def start_on_the_first_member(cluster, keys):
    """Every partition gets these records, and as many as can are running."""
    for tp in cluster.tps:
        for key in keys:
            cluster.produce(tp, key)
    cluster.assign(dict.fromkeys(cluster.tps, cluster.members[0]))
    await cluster.settle(kinds=KAFKA, seconds=0.5)
    return cluster.members[0]


def states(member):
    return [each.state for _, each in sorted(member.assignments.partitions.items())]


@simulated
async def test_a_drain_of_one_partition_leaves_the_others_running(tmp_path):
    with group_of_two(tmp_path) as cluster:
        member = await start_on_the_first_member(cluster, [b"a"] * 3)
        moving, *staying = cluster.tps
        assert len(cluster.pending("body")) == 3

        drain = member.drain([moving])
        assert await cluster.settle(drain.done, KAFKA)

        assert cluster.cancelled == {(moving, 0): 1}
        assert member.worker.running
        assert states(member) == [PartitionState.DRAINED, *[PartitionState.RUNNING] * 2]
        cluster.produce(staying[0], b"a")
        await cluster.settle()
        assert [cluster.commits[tp].offset for tp in cluster.tps] == [0, 4, 3]
        assert [offset for tp, offset in cluster.started.elements() if tp == moving] == [0]


@simulated
async def test_a_drain_of_one_partition_does_not_wait_for_the_others(tmp_path):
    with group_of_two(tmp_path) as cluster:
        member = await start_on_the_first_member(cluster, [b"a"] * 3)
        moving = cluster.tps[0]

        drain = member.drain([moving])
        await asyncio.sleep(0.01)
        next(each for each in cluster.pending("body") if each.place == (moving, 0)).end()
        assert await cluster.settle(drain.done, [*KAFKA, "output"], seconds=0.2)

        assert (cluster.commits[moving].offset, cluster.cancelled) == (1, {})


@simulated
async def test_a_rebalance_whose_drain_ends_in_time_repeats_nothing(tmp_path):
    with group_of_two(tmp_path) as cluster:
        first = await start_on_the_first_member(cluster, [b"a", b"b", b"a", b"b"])

        await Steps(cluster).rebalance([0, 1, 1])
        assert states(first) == [PartitionState.KEPT]
        assert await cluster.settle(lambda: cluster.has_committed(cluster.tps))

        assert list(cluster.started.values()) == [1] * 12
