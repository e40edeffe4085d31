"""How much of a real stage's backlog waits behind stuck keys, wherever that backlog is kept."""

import time
from collections import Counter
from types import SimpleNamespace

import faust
import pytest

import faust_ext
from faust_ext.monitoring import dependents
from faust_ext.monitoring.blocked import blocked_records
from faust_ext.monitoring.sink_waits import held_up_agents, waiting_for_sink
from faust_ext.monitoring.snapshot import _blocked
from faust_ext.monitoring.stuck_keys import stuck_keys
from tests.engine.rig import Cluster, causal
from tests.support.wait import in_loop


def counts(worker):
    return {reader.partition: count for reader, count in blocked_records(worker.stage).items()}


@pytest.mark.parametrize(
    ("options", "place"),
    [
        ({}, "memory"),
        ({}, "disk"),
        ({}, "shelf"),
        ({"keys": lambda value: value["keys"]}, "memory"),
        ({"keys": lambda value: value["keys"]}, "disk"),
    ],
)
@in_loop
async def test_only_the_records_of_a_stuck_key_count(tmp_path, options, place):
    cluster = Cluster(tmp_path, **options)

    def produce(key, count, partition=0):
        for _ in range(count):
            cluster.produce({"keys": [key]}, partition, key.encode())

    produce("stuck", 200)
    produce("fine", 5)
    worker = await cluster.start(0, 1)
    worker.fetch(0)
    assert counts(worker) == {}
    assert len(await worker.run(failing={0})) == 5
    (head,) = worker.stage.failures.failing
    if place == "disk":
        worker.stage.lanes.spill([head])
    elif place == "shelf":
        assert worker.stage.shelf.put([(time.monotonic() + 600, head)])
    assert (worker.stage.lanes.size == 200) == (place == "memory")
    assert counts(worker) == {0: 200}

    # Records that only wait for their turn, also of the same key in another partition.
    produce("stuck", 10)
    produce("fine", 50)
    produce("stuck", 70, partition=1)
    worker.fetch(0)
    worker.fetch(1)
    assert counts(worker) == {0: 210}

    worker.stage.flow.set_paused(True)
    assert counts(worker) == {0: 260, 1: 70}
    cluster.close()


def add_runnable(cluster, worker, value, partition=0):
    """With it the stage is not idle, so what is blocked must be told from what is not."""
    cluster.produce(value, partition, b"fine")
    worker.fetch(partition)


@in_loop
async def test_records_that_wait_for_a_stuck_position_count(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path, causal=causal())
    cluster.produce({"at": ["E", 1]}, 0, b"E")
    cluster.produce({}, 1, b"first")  # offset 0 fails in both partitions
    for n in range(30):
        cluster.produce({"at": [f"F{n}", 1], "after": [["E", 1]]}, 1, b"F%d" % n)
    cluster.produce({"at": ["G", 1], "after": [["F0", 1]]}, 1, b"G")
    cluster.produce({"at": ["G", 2]}, 1, b"G")
    cluster.produce({"after": [["elsewhere", 1]]}, 1, b"H")
    worker = await cluster.start(0, 1)
    await worker.run(failing={0})
    monkeypatch.setattr(dependents, "_LONG_WAIT_SECONDS", 600)
    assert counts(worker) == {0: 1, 1: 34}

    add_runnable(cluster, worker, {"at": ["R", 1]})
    cluster.produce({"after": [["R", 1]]}, 1, b"S")
    worker.fetch(1)
    assert counts(worker) == {0: 1, 1: 33}
    # A long wait counts if it is for another worker, and not if it is for a record that can run.
    monkeypatch.setattr(dependents, "_LONG_WAIT_SECONDS", 0)
    assert counts(worker) == {0: 1, 1: 34}
    cluster.close()


@pytest.mark.parametrize("spilled", [False, True])
@in_loop
async def test_records_that_wait_by_way_of_other_keys_count(tmp_path, spilled):
    cluster = Cluster(tmp_path, keys=lambda value: value)
    for keys in ["a"], ["a", "b"], ["b", "c"], ["c"], ["c"]:
        cluster.produce(keys)
    worker = await cluster.start(0)
    await worker.run(failing={0})
    if spilled:
        worker.stage.lanes.spill([])
    add_runnable(cluster, worker, ["d"])
    assert counts(worker) == {0: 5}
    cluster.close()


@pytest.mark.parametrize("options", [{"key": str}, {"keys": lambda value: [value]}])
@in_loop
async def test_records_that_wait_behind_a_tombstone_count(tmp_path, options):
    cluster = Cluster(tmp_path, **options)
    for value, key in ("a", b"k"), (None, b"k"), ("b", b"k"), ("b", b"other"):
        cluster.produce(value, 0, key)
    worker = await cluster.start(0)
    assert await worker.run(failing={0}) == []
    add_runnable(cluster, worker, "c")
    assert counts(worker) == {0: 4}
    cluster.close()


@in_loop
async def test_records_that_wait_for_a_sink_count(tmp_path):
    cluster = Cluster(tmp_path)
    for n in range(5):
        cluster.produce(n, 0, b"%d" % n)
    worker = await cluster.start(0)
    worker.fetch(0)
    for job in worker.draw(), worker.draw():
        job.hold()  # as a sink does
        worker.stage.dispatcher.succeed(job, 0.0)
    actor = SimpleNamespace(completion=worker.draw(), output_waits=0)
    worker.stage.actors = [actor]
    assert list(waiting_for_sink(worker.stage).values()) == [2]
    actor.output_waits = 1
    assert list(waiting_for_sink(worker.stage).values()) == [5]
    cluster.close()


def test_a_sink_holds_up_only_the_agents_that_feed_it(monkeypatch):
    app = faust.App("sinks")
    ext = faust_ext.install(app)
    down, well, unseen = sinks = [faust_ext.BatchSink(print) for _ in range(3)]

    async def passes_on(stream):
        async for value in stream:
            yield value

    async def puts(stream):
        async for value in stream:
            await down.put(value)

    ext.agent("a", name="lists", sink=[down])(passes_on)
    ext.agent("b", name="other", sink=[well])(passes_on)
    app.agent("c", name="puts")(puts)
    assert held_up_agents(app.agents, sinks) == set()
    monkeypatch.setattr(down, "trouble", lambda: "down")
    assert held_up_agents(app.agents, sinks) == {"lists", "puts"}
    monkeypatch.setattr(unseen, "trouble", lambda: "down")
    assert held_up_agents(app.agents, sinks) == {"lists", "puts", "other"}


@in_loop
async def test_many_keys_in_one_state_hide_none_in_another(tmp_path):
    retry = faust_ext.Retry(attempts=9, initial=600, maximum=600, outage=(OSError,))
    cluster = Cluster(tmp_path, retry=retry)
    for n in range(270):
        cluster.produce(n, 0, b"%d" % n)
    worker = await cluster.start(0)
    worker.fetch(0)
    stage, jobs = worker.stage, list(iter(worker.draw, None))
    for job in jobs[:252]:
        stage.failures.failed(job, ValueError(), hopeless=job is not jobs[251])
    errors = [*[faust_ext.RetryAfter(600)] * 17, OSError()]
    for job, error in zip(jobs[252:], errors, strict=True):
        assert stage.setbacks.wait_out([job], [job], error, time.monotonic())
    listed = Counter(row["state"] for row in stuck_keys(stage))
    assert listed == {"parked": 10, "retrying": 1, "delayed": 10, "outage": 1}
    cluster.close()


@pytest.mark.parametrize(
    ("waiting", "stuck", "fetching", "blocked"),
    [
        ([100], [100], True, 100),
        ([100], [100], False, 1100),  # its buffer is full of them, so nothing more is fetched
        ([100], [40], False, 40),
        ([100, 30], [100, 0], True, 70),  # another agent has yet to run 30 of them
        ([0], [0], False, 0),
    ],
)
def test_what_a_partition_has_yet_to_fetch_is_blocked_only_by_a_full_buffer(
    waiting, stuck, fetching, blocked
):
    readers = [{"running": 0, "delivering": 0, "waiting": count} for count in waiting]
    partition = {"readers": readers, "unfetched": 1000}
    assert _blocked(partition, stuck, fetches=fetching) == blocked
