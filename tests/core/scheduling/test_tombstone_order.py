"""Tombstones among several lanes, through spills, restarts and late output."""

import itertools
import random

import pytest

from faust_ext.core.record import Record
from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.tombstones import TombstoneOrder
from tests.engine.rig import Cluster
from tests.support.wait import in_loop

KAFKA_KEYS = [b"\0\1", b"\0\2", b"a", None]
OPTIONS = {
    "key": {"key": lambda value: value["id"]},
    "key that allows None": {"key": lambda value: value and value["id"]},
    "key with a lane for tombstones": {"key": lambda value: value["id"] if value else "gone"},
    "keys": {"keys": lambda value: [value["id"]]},
}


def must_follow(later, earlier):
    (key, lane), (earlier_key, earlier_lane) = later, earlier
    if lane is None or earlier_lane is None:
        return key is not None and key == earlier_key
    return lane == earlier_lane


@pytest.mark.parametrize("options", OPTIONS)
@in_loop
async def test_no_record_passes_a_tombstone_of_its_kafka_key_nor_is_passed(tmp_path, options):
    for seed in range(60):
        rng, cluster = random.Random(seed), Cluster(tmp_path, **OPTIONS[options])
        log = [(rng.choice(KAFKA_KEYS), rng.choice([1, 2, 3, "a", None])) for _ in range(40)]
        for key, lane in log:
            cluster.produce({"id": lane} if lane else rng.choice([None, b"null"]), key=key)
        worker, running, sending, last_run = await cluster.start(0), [], [], {}
        clock = itertools.count()
        while worker.commit(0).offset < len(log):
            assert next(clock) < 10_000, f"seed {seed} is stuck"
            worker.fetch(0, rng.randint(0, 8))
            while job := worker.draw():
                mine = log[job.record.offset]
                assert not any(must_follow(mine, log[each.record.offset]) for each in running)
                running.append(job)
                last_run[job.record.offset] = next(clock)
            if rng.random() < 0.3:
                heads = [*running, *worker.stage.spill_policy.detained()]
                worker.stage.lanes.spill([job for job in heads if job.lane is not None])
            if running:
                job = running.pop(rng.randrange(len(running)))
                job.hold()
                sending.append(job)
                worker.stage.dispatcher.succeed(job, 0.0)
            if sending and rng.random() < 0.7:
                sending.pop(rng.randrange(len(sending))).release()
            if rng.random() < 0.03:
                worker.kill()
                worker, running, sending = await cluster.start(0), [], []
        cluster.close()
        for earlier, later in itertools.combinations(range(len(log)), 2):
            if must_follow(log[later], log[earlier]):
                assert last_run[earlier] < last_run[later], f"seed {seed}"


@in_loop
async def test_only_a_tombstone_ties_the_lanes_of_a_kafka_key_together(tmp_path):
    cluster = Cluster(tmp_path, **OPTIONS["key"])
    for value in ({"id": 1}, {"id": 2}, None, {"id": 3}):
        cluster.produce(value, key=b"\0\1")
    for value in ({"id": 4}, None):
        cluster.produce(value, key=b"\0\2")
    worker = await cluster.start(0)
    assert await worker.run(failing={0}) == [1, 4, 5]
    worker.retry_now()
    assert await worker.run() == [0, 2, 3]
    cluster.close()


def test_keys_beyond_the_limit_share_counts_and_keep_their_order():
    order = TombstoneOrder(10, lambda job: False)
    values = [(b"%d" % n, value) for value in (b"{}", None) for n in range(10_000)]
    jobs = [Job(None, Record(n, 0, 0, *each, ()), None, n, 0) for n, each in enumerate(values)]
    order.add(jobs)
    records, tombstones = jobs[:10_000], jobs[10_000:]
    assert all(map(order.detain, tombstones))
    assert not any(map(order.detain, records))
    finished, freed = set(), []
    for job in records:
        finished.add(job.key)
        freed += (now := order.finish(job))
        assert all(each.key in finished for each in now)
    assert set(freed) == set(tombstones)
