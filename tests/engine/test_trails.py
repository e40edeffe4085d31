"""Runs of rejected values are counted wherever their records waited, and parking is cheap."""

import asyncio
import itertools

import pytest

from faust_ext import PartialWrite, Retry, RetryAfter
from faust_ext.core.scheduling.job import Job
from tests.engine.flow.rig import simulated
from tests.sinks.batch.rig import Pipeline

LIMIT = 5


@pytest.mark.parametrize("place", ["memory", "spilled", "shelved", "graph"])
@simulated
async def test_a_backlog_that_is_all_rejected_is_not_all_skipped(tmp_path, place):
    rejecting, delayed = False, True

    async def write(values):
        if rejecting:
            raise PartialWrite(rejected=range(len(values)))

    async def before(record):
        if delayed and record.key != b"good":
            raise RetryAfter(5)

    keys = [*range(20)] * 10 + ["good"]
    lanes = iter(keys)
    settings = {"ext_max_consecutive_disposals": LIMIT}
    settings |= {"ext_max_buffered_records": 8} if place == "shelved" else {}
    pipeline = Pipeline(
        write,
        before=before,
        on_failure="skip",
        settings=settings,
        spill_directory=tmp_path,
        **{"keys": lambda value: [next(lanes)]} if place == "graph" else {},
    )
    pipeline.produce(keys)
    await asyncio.sleep(3)
    if place != "memory":
        pipeline.stage.make_room(asyncio.get_running_loop().time(), ())
        assert pipeline.engine.spill.rows
    assert bool(pipeline.stage.shelf) == (place == "shelved")
    rejecting, delayed = True, False
    await asyncio.sleep(120)
    assert len(pipeline.given_up("skipped")) == LIMIT


@simulated
async def test_parking_a_key_does_not_visit_the_other_parked_keys(monkeypatch):
    async def write(values):
        raise PartialWrite(rejected=range(len(values)))

    pipeline = Pipeline(
        write, retry=Retry(maximum=600), settings={"ext_max_consecutive_disposals": 0}
    )
    pipeline.produce(range(300))
    await asyncio.sleep(5)
    visited, slot = set(), Job.lane

    def lane(job):
        visited.add(job.record.offset)
        return slot.__get__(job)

    monkeypatch.setattr(Job, "lane", property(lane, slot.__set__))
    pipeline.produce(["new"] * 2)
    await asyncio.sleep(5)
    assert (pipeline.stage.count_parked(), visited) == (301, {300, 301})


@simulated
async def test_a_lane_is_rewound_while_its_head_backs_off():
    rejected, delays = {0}, itertools.count()

    async def write(values):
        if rejected:
            raise PartialWrite(rejected=[rejected.pop()])

    async def before(record):
        if record.offset == 1 and not next(delays):
            raise RetryAfter(50)

    pipeline = Pipeline(write, before=before)
    pipeline.produce("aa")
    await pipeline.committed(seconds=10)
    await asyncio.sleep(60)
    assert [records[0].offset for _, records in pipeline.attempts] == [0, 1, 0, 1]
    assert not pipeline.stage.failures
