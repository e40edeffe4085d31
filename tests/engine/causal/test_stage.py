"""Single promises of keys= and causal=, on a real stage that the test drives step by step."""

import asyncio
import gc
import time
import tracemalloc

import faust
import pytest

import faust_ext
from faust_ext import Causal
from faust_ext.core.scheduling import graph
from faust_ext.core.scheduling.chain_records import encode_chain_state
from faust_ext.core.scheduling.chains import ChainState
from faust_ext.errors import ConfigurationError
from faust_ext.options import AgentOptions
from tests.engine.rig import TOPIC, Cluster, causal
from tests.support.wait import in_loop


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path, causal=causal())
    yield made
    made.close()


def send(cluster, at, *after, partition=0, key=None, **more):
    return cluster.produce({"at": at, "after": after, **more}, partition, key)[1]


def parked(worker):
    return {job.record.offset: job.failure.error for job in worker.stage.failures.parked}


@pytest.mark.parametrize(
    ("after", "complaint"),
    [
        ("b1", "Return a list"),
        (7, "Return a list"),
        (["b", 1], "A position is"),
        ([["b", 1.0]], "A position is"),
        ([["b", True]], "A position is"),
        ([["b", 2**63]], "A position is"),
        ([[None, 1]], "A position is"),
        ([["b" * 1001, 1]], "A position is"),
        ([["b", 1]] * 1001, "more than 1000"),
        ([["a", 1]], "wait for itself"),
        ([["a", 2]], "wait for itself"),
    ],
    ids=lambda value: repr(value)[:20],
)
@in_loop
async def test_a_malformed_after_blocks_only_what_depends_on_it(cluster, after, complaint):
    bad = cluster.produce({"at": ["a", 1], "after": after})[1]
    send(cluster, ["a", 2])
    send(cluster, ["c", 1], ["a", 1])
    free = send(cluster, ["b", 1])
    worker = await cluster.start(0)
    assert await worker.run() == [free]
    assert complaint in parked(worker)[bad]
    assert worker.commit(0).offset == bad


@in_loop
async def test_a_cycle_and_a_missing_parent_block_only_what_depends_on_them(cluster):
    send(cluster, ["a", 1], ["b", 1])
    send(cluster, ["b", 1], ["a", 1])
    late = send(cluster, ["c", 1], ["never", 1])
    free = send(cluster, ["d", 1])
    worker = await cluster.start(0)
    assert await worker.run() == [free]
    waits = [job.after[-1] for job in worker.stage.causality.index.waiting]
    assert waits == [("b", 1), ("a", 1), ("never", 1)]
    parent = send(cluster, ["never", 5])
    assert await worker.run() == [parent, late]


@in_loop
async def test_a_record_whose_keys_are_malformed_still_holds_its_chain(cluster):
    cluster.options["keys"] = lambda value: value["keys"]
    bad = send(cluster, ["a", 1], keys="not a list")
    send(cluster, ["a", 2], keys=["x"])
    send(cluster, ["b", 1], ["a", 1], keys=["y"])
    worker = await cluster.start(0)
    assert await worker.run() == []
    assert list(parked(worker)) == [bad]


@in_loop
async def test_undecodable_records_and_tombstones_keep_their_kafka_key(cluster):
    cluster.options["keys"] = lambda value: value["keys"]
    cluster.produce(b"{not json", key=b"x")
    send(cluster, None, keys=["x", "y"])
    cluster.produce(None, key=b"y")
    free = cluster.produce(None, key=b"z")[1]
    assert await (await cluster.start(0)).run() == [free]


@in_loop
async def test_a_position_that_goes_backwards_is_refused_also_after_a_restart(cluster):
    first, repeat, backwards = (send(cluster, ["a", number]) for number in (5, 5, 3))
    free = send(cluster, ["b", 1], ["a", 5])
    for _ in range(2):
        worker = await cluster.start(0)
        assert sorted(await worker.run()) == [first, repeat, free]
        assert "goes backwards" in parked(worker)[backwards]


@in_loop
async def test_a_chain_that_spans_partitions_is_reported_once(cluster, caplog):
    for number in range(4):
        send(cluster, ["a", number], *[["a", number - 1]][:number], partition=1 - number % 2)
    worker = await cluster.start(0, 1)
    assert await worker.run() == [0, 0, 1, 1]
    assert caplog.text.count("only within a partition") == 1


@in_loop
async def test_a_broken_chain_is_mended_only_by_all_of_its_failed_records(cluster):
    cluster.options["on_failure"] = "skip"
    one, two, _, _ = (send(cluster, ["a", number]) for number in (10, 20, 30, 40))
    dependent = send(cluster, ["b", 1], ["a", 30])
    worker = await cluster.start(0)
    assert await worker.run(failing=[two]) == [one]
    worker.commit(0)

    worker = await cluster.start(0)
    two, _without_the_third = (send(cluster, ["a", number]) for number in (20, 40))
    assert await worker.run() == [two]
    assert list(worker.stage.causality.broken) == ["a"]
    rest = [send(cluster, ["a", number]) for number in (30, 40, 50)]
    assert sorted(await worker.run()) == [dependent, *rest]
    assert not worker.stage.causality.broken


@in_loop
async def test_a_replay_over_a_repair_does_not_look_like_going_backwards(cluster):
    cluster.options["on_failure"] = "skip"
    for number in (1, 2, 1):
        send(cluster, ["a", number])
    assert await (await cluster.start(0)).run(failing=[0]) == [2]
    assert await (await cluster.start(0)).run() == [0, 1, 2]


@in_loop
async def test_setting_release_failed_frees_a_chain_that_is_already_broken(cluster):
    cluster.options["on_failure"] = "skip"
    failing = send(cluster, ["a", 1])
    dependent = send(cluster, ["b", 1], ["a", 1])
    worker = await cluster.start(0)
    assert await worker.run(failing=[failing]) == []
    worker.commit(0)
    cluster.options["causal"] = causal(release_failed=True)
    worker = await cluster.start(0)
    assert await worker.run() == [dependent]
    following = send(cluster, ["a", 2])
    assert await worker.run() == [following]


@in_loop
async def test_a_skip_that_is_taken_back_does_not_let_a_record_pass_its_parent(cluster):
    waiter = send(cluster, ["b", 1], ["a", 1])
    worker = await cluster.start(0)
    await worker.run()
    worker.engine.controls.skipped.add((TOPIC, 0, waiter))
    worker.stage.controls_changed()
    worker.engine.controls.skipped.clear()
    assert await worker.run() == []
    assert worker.commit(0).offset == waiter


@pytest.mark.parametrize(("policy", "committed"), [("skip", 1), ("park", 0)])
@in_loop
async def test_on_failure_applies_after_the_time_out(cluster, policy, committed):
    cluster.options |= {"on_failure": policy, "causal": causal(timeout=1000)}
    waiter = send(cluster, ["b", 1], ["a", 1])
    worker = await cluster.start(0)
    await worker.run()
    for waited, offset in ((900, 0), (1001, committed)):
        worker.stage.causality.expire(time.monotonic() + waited)
        assert await worker.run() == []
        assert worker.commit(0).offset == offset
    parent = send(cluster, ["a", 1])
    assert await worker.run() == ([parent, waiter] if policy == "park" else [parent])


@in_loop
async def test_no_commit_passes_a_position_that_other_workers_cannot_see(cluster):
    send(cluster, ["a", 1])
    worker = await cluster.start(0)
    worker.fetch(0)
    worker.stage.dispatcher.succeed(worker.draw(), 0.0)
    await asyncio.sleep(0)
    assert worker.commit(0).offset == 0
    await worker.share_progress()
    assert worker.commit(0).offset == 1


@in_loop
async def test_a_fast_chain_writes_far_fewer_records_than_it_runs(cluster):
    for number in range(500):
        send(cluster, ["a", number])
    assert len(await (await cluster.start(0)).run()) == 500
    assert len(cluster.progress) == 1


@in_loop
async def test_a_former_owners_late_write_is_repaired_before_compaction_keeps_it(cluster):
    cluster.progress += [
        encode_chain_state("agent", "a", ChainState(n, TOPIC, 0, n)) for n in (5, 3)
    ]
    await (await cluster.start()).share_progress()
    cluster.compact()
    assert (await cluster.start()).stage.causality.index.reached == {"a": 5}


@in_loop
async def test_an_old_late_write_does_not_undo_a_reset(cluster):
    cluster.progress += [
        encode_chain_state("agent", "a", ChainState(n, TOPIC, 0, n)) for n in (5, 3)
    ]
    cluster.progress += [encode_chain_state("another agent", "a", ChainState(9))] * 3
    cluster.progress.append((cluster.progress[0][0], None))
    send(cluster, ["b", 1], ["a", 1])
    assert await (await cluster.start(0)).run() == []


@in_loop
async def test_a_record_that_runs_again_takes_every_key_it_touched_with_it(cluster):
    cluster.options = {"keys": lambda value: value}
    for keys in (["a", "b"], ["b", "c"], ["c"], ["d"]):
        cluster.produce(keys)
    worker = await cluster.start(0)
    worker.fetch(0)
    first = worker.draw()
    first.hold()  # its output is still on its way at the kill
    worker.stage.dispatcher.succeed(first, 0.0)
    assert sorted(await worker.run()) == [1, 2, 3]
    worker.commit(0)
    assert await (await cluster.start(0)).run() == [0, 1, 2]


@in_loop
async def test_a_partition_that_leaves_takes_its_waiting_records_with_it(cluster):
    for number in range(3):
        send(cluster, ["b", number], ["a", number])
    worker = await cluster.start(0)
    await worker.run()
    worker.stage.lanes.spill([])
    worker.revoke(0)
    assert await worker.run() == []
    assert not worker.stage.causality.index.waiting
    assert (worker.stage.lanes.size, worker.engine.spill.rows) == (0, 0)
    parent = send(cluster, ["a", 2])
    await worker.assign(0)
    assert await worker.run() == [parent, 0, 1, 2]


@in_loop
async def test_an_agent_under_test_keeps_causal_order_without_kafka():
    app = faust.App("unit")

    @faust_ext.install(app).agent(app.topic(TOPIC), causal=causal())
    async def post(stream):
        async for leg in stream:
            yield leg["at"]

    async with post.test_context() as agent:
        await agent.put({"at": ["b", 1], "after": [["a", 1]]}, wait=False)
        await agent.put({"at": ["a", 1]})
        await agent.put({"at": ["b", 2]})
    assert list(agent.results.values()) == [["a", 1], ["b", 1], ["b", 2]]


async def pile_up(cluster, count):
    send(cluster, ["stuck", 0], ["far ahead", 1], key=b"stuck")
    for number in range(1, count):
        send(cluster, ["stuck", number], key=b"stuck", padding="x" * 2000)
    worker = await cluster.start(0)
    while worker.fetch(0, 200):
        worker.stage.lanes.spill([])
    return worker


@in_loop
async def test_a_commit_does_not_visit_the_records_behind_a_waiting_one(cluster):
    worker = await pile_up(cluster, 2000)
    (reader,) = worker.stage.readers.values()
    assert (len(reader.tracker.pending), reader.tracker.unfinished, reader.buffered) == (1, 2000, 0)
    free = send(cluster, ["other", 1], key=b"other")
    assert await worker.run() == [free]
    assert worker.commit(0).offset == 0

    parent = send(cluster, ["far ahead", 1])
    assert await (await cluster.start(0)).run() == [parent, *range(2000)]


@in_loop
async def test_a_spilled_record_keeps_only_its_links_in_memory(cluster):
    tracemalloc.start()
    try:
        worker = await pile_up(cluster, 3000)
        cluster.logs[0].clear()
        gc.collect()
        used = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert worker.stage.lanes.spilled == 3000
    assert used / 3000 < 800


@in_loop
async def test_spilling_stops_at_its_limit_so_that_fetching_does(cluster, monkeypatch):
    monkeypatch.setattr(graph, "MAX_SPILLED", 400)
    worker = await pile_up(cluster, 1000)
    (reader,) = worker.stage.readers.values()
    assert reader.buffered == 600


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Causal(position="account"), "position="),
        (lambda: Causal(position=len, after=[("a", 1)]), "after="),
        (lambda: Causal(position=len, timeout=0), "timeout="),
        (lambda: Causal(position=len, release_failed="no"), "release_failed="),
        (lambda: AgentOptions(causal=len), "Give a Causal"),
        (lambda: AgentOptions(key=len, keys=len), "contradict"),
        (lambda: AgentOptions(keys=len, ordering="none"), "no effect"),
        (lambda: AgentOptions(causal=causal(), ordering="partition"), "wait for ever"),
    ],
)
def test_options_that_cannot_work_are_refused(make, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        make()
