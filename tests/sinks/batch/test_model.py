"""Whatever fails, and when: no commit without its value, and no blame for a good one."""

import asyncio
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from faust_ext import DeadLetter, RejectedValue, Retry
from tests.engine.flow.rig import simulated
from tests.sinks.batch.rig import Pipeline, Store

RECORDS = 40
OFFSETS = st.sets(st.integers(0, RECORDS - 1), max_size=4)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    keys=st.lists(st.integers(0, 3), min_size=RECORDS, max_size=RECORDS),
    bad=OFFSETS,
    bad_error=st.sampled_from([RuntimeError, ValueError, RejectedValue]),
    silent=OFFSETS,
    stumbling=OFFSETS,
    policy=st.sampled_from(["park", "skip", "dead letter", "refused dead letter"]),
    outage=st.tuples(st.floats(0, 1), st.floats(0, 3)),
    max_records=st.sampled_from([1, 4, 50]),
    shape=st.sampled_from([{}, {}, {"take": 5}, {"ordering": "partition"}]),
    seed=st.integers(0, 100),
)
@simulated
async def test_against_what_was_stored(
    keys, bad, bad_error, silent, stumbling, policy, outage, max_records, shape, seed
):
    rng, bad, stumbling = random.Random(seed), bad - silent, set(stumbling)
    store = Store(bad=bad)
    store.bad_error = bad_error

    async def before(record):
        await asyncio.sleep(rng.choice([0, 0, 0.01, 0.3]))
        if record.offset in stumbling:
            stumbling.remove(record.offset)
            raise RuntimeError("only once")
        return record.offset not in silent

    pipeline = Pipeline(
        store.write,
        {"max_records": max_records, "max_buffered_records": 20},
        before,
        on_failure=DeadLetter("dead") if "dead" in policy else policy,
        retry=Retry(attempts=3, initial=0.01, maximum=1),
        **shape,
    )
    pipeline.refuses_dead_letters = "refused" in policy
    loop = asyncio.get_running_loop()
    loop.call_later(outage[0], setattr, store, "down", ConnectionError())
    loop.call_later(sum(outage) + 0.001, setattr, store, "down", None)
    loop.call_later(15, store.bad.clear)

    def disposed():
        return {*pipeline.given_up("skipped"), *pipeline.given_up("dead_lettered")}

    def only_what_is_safe_is_done():
        (reader,) = pipeline.stage.readers.values()
        done = {n for n in range(len(pipeline.log)) if not reader.tracker.is_unfinished(n)}
        assert done - bad <= {*store.offsets, *silent}
        return pipeline.partition.low == RECORDS

    for start in range(0, RECORDS, 10):
        pipeline.produce(keys[start : start + 10])
        await asyncio.sleep(rng.choice([0, 0.05, 0.5]))
    await pipeline.until(only_what_is_safe_is_done)
    await pipeline.committed()

    assert {*disposed(), *pipeline.given_up("parked")} <= bad
    assert {*store.offsets, *silent, *disposed()} == set(range(RECORDS))
    assert store.last_writes_are_in_order()
    if not bad and not shape:
        assert len(store.rows) == RECORDS - len(silent)
    stage = pipeline.stage
    assert not (stage.dispatcher.trails.by_lane or stage.lanes.size or stage.failures.failing)
    assert not stage.is_unsettled(stage.readers)
