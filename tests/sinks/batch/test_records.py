"""What becomes of records whose values a ``BatchSink`` stores, holds or rejects."""

import asyncio
import random
from itertools import product

import pytest

from faust_ext import DeadLetter, PartialWrite, RejectedValue, Retry, Throttled
from tests.engine.flow.rig import PARTITION, now, simulated
from tests.sinks.batch.rig import Pipeline, Store
from tests.support.checkpoints import commit_of


def keys(count, distinct=10):
    return [n % distinct for n in range(count)]


@simulated
async def test_few_keys_fill_batches_and_nothing_is_committed_before_write_returns():
    store = Store(latency=5)
    pipeline = Pipeline(store.write, {"max_records": 100})
    pipeline.produce(keys(300, distinct=2))
    await asyncio.sleep(4)
    assert (len(pipeline.attempts), pipeline.partition.low) == (300, 0)
    await pipeline.committed()
    assert [len(call) for call in store.calls] == [100, 100, 100]
    assert pipeline.sink.stats()["accepted_records"] == 300


@simulated
async def test_a_full_buffer_stops_the_bodies_without_timing_them_out():
    store = Store()
    store.down = ConnectionError()
    pipeline = Pipeline(store.write, {"max_buffered_records": 50}, timeout=1)
    pipeline.produce(keys(500))
    await asyncio.sleep(30)
    assert pipeline.sink.stats()["buffered_records"] == 50
    store.down = None
    await pipeline.committed()
    assert sorted(store.offsets) == list(range(500))
    assert not pipeline.failures


@simulated
async def test_keys_go_to_disk_behind_a_sink_that_is_down_but_not_one_that_is_busy(tmp_path):
    store = Store()
    sink = {"max_records": 10, "max_buffered_records": 20}
    pipeline = Pipeline(store.write, sink, spill_directory=tmp_path)
    pipeline.produce(keys(5000))

    async def in_memory_after(seconds):
        for _ in range(seconds * 10):
            await asyncio.sleep(0.1)
            pipeline.stage.make_room(now(), ())
        return pipeline.stage.lanes.size

    assert await in_memory_after(2) > 3000
    store.down = ConnectionError()
    assert await in_memory_after(2) < 1000
    store.down = None
    await pipeline.committed()


@pytest.mark.parametrize("error", [ConnectionError("secret"), RuntimeError("secret"), Throttled(2)])
@pytest.mark.parametrize("distinct", [1, 10])
@simulated
async def test_an_outage_blames_no_value_and_keeps_the_order(error, distinct):
    store = Store()
    pipeline = Pipeline(store.write, {"max_records": 50}, on_failure="skip")
    pipeline.produce(keys(200, distinct))
    await pipeline.until(lambda: store.rows)
    store.down = error
    await asyncio.sleep(300)
    assert type(error).__name__ in pipeline.sink.trouble()
    assert "secret" not in pipeline.sink.trouble()
    assert isinstance(error, RuntimeError) or "offset" not in pipeline.sink.trouble()
    assert len(store.calls) < 200
    store.down = None
    await pipeline.committed()
    assert sorted(store.offsets) == list(range(200))
    assert store.last_writes_are_in_order()
    assert not pipeline.failures
    assert pipeline.sink.trouble() is None


@pytest.mark.parametrize("bad", [[0], [57], [199], [3, 4, 5, 120]])
@pytest.mark.parametrize("distinct", [1, 10])
@simulated
async def test_a_bad_value_fails_only_its_own_record(bad, distinct):
    store = Store(bad=bad)
    pipeline = Pipeline(store.write, on_failure=DeadLetter("dead"))
    pipeline.produce(keys(200, distinct))
    await pipeline.committed(seconds=10)
    assert pipeline.given_up("dead_lettered") == bad
    # With one key, a probe overtakes the suspect and is written again behind it.
    probes = {(0,): [1], (3, 4, 5, 120): [6, 6]}.get(tuple(bad), []) if distinct == 1 else []
    assert sorted(store.offsets) == sorted([n for n in range(200) if n not in bad] + probes)
    assert store.last_writes_are_in_order()
    assert len(pipeline.attempts) == 200
    assert "a constraint is violated" in str(pipeline.failures[0].error)


WAITING = [{"take": 1}, {"keys": lambda value: ["one"]}]


@pytest.mark.parametrize(
    ("options", "bad"), [({"take": 20}, 0), *product([{"take": 20}, *WAITING], [7, 19])]
)
@simulated
async def test_a_bad_value_is_found_where_its_attempt_waits_and_no_other_comes(options, bad):
    store = Store(bad=[bad])
    pipeline = Pipeline(store.write, on_failure="skip", **options)
    pipeline.produce(keys(20, distinct=1))
    await pipeline.committed(seconds=10)
    assert pipeline.given_up("skipped") == [bad]
    assert set(store.offsets) == set(range(20)) - {bad}


@pytest.mark.parametrize("options", WAITING)
@simulated
async def test_a_first_value_that_nothing_proves_bad_is_parked_until_another_is_stored(options):
    store = Store(bad=[0])
    pipeline = Pipeline(store.write, on_failure="skip", **options)
    pipeline.produce(keys(1))
    await asyncio.sleep(100)
    assert (pipeline.given_up("parked"), pipeline.given_up("skipped")) == ([0], [])
    await pipeline.sink.put(("other", -1))
    pipeline.produce(keys(19, distinct=1))
    await pipeline.committed(seconds=40)  # five attempts, at the longest back-off
    assert pipeline.given_up("skipped") == [0]
    assert set(store.offsets) == set(range(-1, 20)) - {0}


@pytest.mark.parametrize(("stored", "latency"), [(0, 0.02), (3, 0.02), (3, 15)])
@pytest.mark.parametrize("options", WAITING)
@simulated
async def test_an_unlisted_outage_blames_no_value_where_its_attempt_waits(options, stored, latency):
    store = Store()
    pipeline = Pipeline(store.write, on_failure="skip", **options)
    pipeline.produce(keys(stored, distinct=1))
    await pipeline.committed()
    store.down, store.latency = RuntimeError(), latency
    pipeline.produce(keys(20, distinct=1))
    await asyncio.sleep(300)
    store.down, store.latency = None, 0.02
    await pipeline.committed()
    assert not pipeline.given_up("skipped")
    assert set(store.offsets) == set(range(stored + 20))
    assert store.last_writes_are_in_order()


@pytest.mark.parametrize(("seconds", "error"), [(4, RuntimeError), (300, ValueError)])
@pytest.mark.parametrize("options", WAITING)
@simulated
async def test_a_bad_value_that_came_in_an_outage_is_found_after_it(options, seconds, error):
    store = Store(bad=[3])
    store.bad_error = error
    pipeline = Pipeline(store.write, on_failure="skip", **options)
    pipeline.produce(keys(3, distinct=1))
    await pipeline.committed()
    store.down = RuntimeError()
    pipeline.produce(keys(20, distinct=1))
    await asyncio.sleep(seconds)
    store.down = None
    await pipeline.committed(seconds=20)
    assert pipeline.given_up("skipped") == [3]
    assert set(store.offsets) == set(range(23)) - {3}
    assert store.last_writes_are_in_order()


@pytest.mark.parametrize("options", [{}, {"take": 20}, {"keys": lambda value: ["one"]}])
@simulated
async def test_a_parked_record_holds_back_its_key_until_it_is_stored(options):
    store = Store(bad=[12])
    store.bad_error = ValueError
    pipeline = Pipeline(store.write, **options)
    pipeline.produce(keys(100))
    await pipeline.until(lambda: pipeline.given_up("parked"))
    pipeline.produce(keys(100))
    await asyncio.sleep(20)
    assert pipeline.stage.count_parked() == 1
    assert pipeline.partition.low == 12
    assert [offset for key, offset in store.rows if key == b"2"][-1] == 2
    store.bad.clear()
    await pipeline.committed()
    assert set(store.offsets) == set(range(200))
    assert store.last_writes_are_in_order()


@pytest.mark.parametrize("bad", [range(10, 12), range(10, 70), range(98, 100)])
@pytest.mark.parametrize(
    "options", [{}, {"take": 5}, {"take": 5, "concurrency": 1}, {"keys": lambda value: ["one"]}]
)
@simulated
async def test_a_run_of_bad_values_is_got_past(options, bad):
    store = Store(bad=bad)
    pipeline = Pipeline(store.write, on_failure="skip", **options)
    pipeline.produce(keys(100))
    await pipeline.committed(seconds=20 + 2 * len(bad))
    assert pipeline.given_up("skipped") == list(bad)
    assert set(store.offsets) == set(range(100)) - set(bad)
    assert store.last_writes_are_in_order()


@pytest.mark.parametrize("distinct", [1, 10, 1000])
@simulated
async def test_a_run_of_bad_values_is_got_past_by_a_sink_that_has_stored_nothing(distinct):
    store = Store(bad=range(60))
    pipeline = Pipeline(store.write, on_failure="skip")
    pipeline.produce(keys(200, distinct))
    await pipeline.committed(seconds=60)
    assert pipeline.given_up("skipped") == list(range(60))
    assert set(store.offsets) == set(range(60, 200))
    assert store.last_writes_are_in_order()


@simulated
async def test_a_buffer_full_of_bad_values_lets_good_ones_in():
    store = Store(bad=range(30))
    pipeline = Pipeline(store.write, {"max_buffered_records": 10}, on_failure="skip")
    pipeline.produce(range(100))
    await pipeline.committed(seconds=600)
    assert pipeline.given_up("skipped") == list(range(30))
    assert set(store.offsets) == set(range(30, 100))


@simulated
async def test_good_values_get_into_a_full_buffer_where_no_record_can_be_parked():
    store = Store(bad=range(8))
    sink = Pipeline(store.write, {"max_buffered_records": 4, "on_reject": "skip"}).sink

    async def put_all():
        for n in range(30):
            await sink.put((None, n))
        await sink.flush()

    await asyncio.wait_for(put_all(), 120)
    assert set(store.offsets) == set(range(8, 30))


@pytest.mark.parametrize("distinct", [1, 10, 100])
@simulated
async def test_an_unlisted_outage_that_fills_the_buffer_costs_no_value(distinct):
    store = Store()
    store.down = RuntimeError()
    pipeline = Pipeline(store.write, {"max_buffered_records": 10}, on_failure="skip")
    pipeline.produce(keys(100, distinct))
    await asyncio.sleep(600)
    store.down = None
    await pipeline.committed()
    assert set(store.offsets) == set(range(100))
    assert store.last_writes_are_in_order()


@simulated
async def test_a_value_that_is_half_written_and_then_rejected_does_not_stay_on_top():
    row = []

    async def write(values):
        for _, offset in values:
            row[:] = [offset]
            if offset == 0:
                raise RuntimeError("its second statement failed")

    pipeline = Pipeline(write, on_failure="skip")
    pipeline.produce(["a", "a"])
    await pipeline.committed()
    assert (row, pipeline.given_up("skipped")) == ([1], [0])


@pytest.mark.parametrize("error", [RuntimeError(), ValueError()])
@pytest.mark.parametrize("sink", [{}, {"on_reject": "skip"}])
@pytest.mark.parametrize("options", [{}, {"take": 5}, {"keys": lambda value: ["one"]}])
@simulated
async def test_an_unlisted_outage_costs_one_value_at_most(options, sink, error):
    store = Store()
    store.down = error
    pipeline = Pipeline(store.write, sink, on_failure="skip", **options)
    pipeline.produce(keys(40, distinct=1))
    await asyncio.sleep(600)
    assert pipeline.sink.trouble() or pipeline.stage.count_parked()
    store.down = None
    await pipeline.committed()
    assert len(set(store.offsets)) >= 39


@pytest.mark.parametrize("options", [{}, {"take": 5}])
@simulated
async def test_a_destination_that_fails_calls_at_random_costs_no_value(options):
    store, rng = Store(), random.Random(0)

    async def write(values):
        store.down = RuntimeError() if rng.random() < 0.4 else None
        await store.write(values)

    pipeline = Pipeline(write, {"max_records": 4}, on_failure="skip", **options)
    pipeline.produce(keys(1000))
    await pipeline.committed(seconds=600)
    assert sorted(store.offsets) == list(range(1000))


@simulated
async def test_one_bad_value_in_ten_does_not_end_an_agent_that_takes_batches():
    async def write(values):
        await asyncio.sleep(0.02)
        raise PartialWrite(rejected=[at for at, (_, n) in enumerate(values) if n % 10 == 0])

    pipeline = Pipeline(write, on_failure="skip", take=50, retry=Retry())
    pipeline.produce(range(2000))
    await pipeline.committed()
    assert pipeline.given_up("skipped") == list(range(0, 2000, 10))


@simulated
async def test_a_background_tasks_rejected_value_keeps_the_record_uncommitted():
    store, handed = Store(bad=[1]), asyncio.Queue()
    store.bad_error, helpers = RejectedValue, []

    async def helper():
        while True:
            await pipeline.sink.put(await handed.get())
            handed.task_done()

    async def before(record):
        helpers[:] = helpers or [asyncio.ensure_future(helper())]
        handed.put_nowait((record.key, record.offset))
        await handed.join()
        return False

    pipeline = Pipeline(store.write, before=before, concurrency=1)
    pipeline.produce(keys(3))
    await asyncio.sleep(10)
    assert "background task" in pipeline.fatal[0]
    assert pipeline.partition.low == 1


@simulated
async def test_an_operator_can_skip_a_value_that_nothing_proves_bad():
    store = Store(bad=[0])
    pipeline = Pipeline(store.write)
    pipeline.produce(["only"])
    await asyncio.sleep(60)
    assert not pipeline.failures
    assert "RuntimeError" in pipeline.sink.trouble()
    pipeline.skip(0)
    await pipeline.committed()
    await pipeline.until(lambda: pipeline.sink.trouble() is None)


@pytest.mark.parametrize("then", ["runs on", "is parked", "succeeds"])
@simulated
async def test_a_skip_drops_the_unwritten_values_of_its_record(then):
    store = Store()
    store.down = ConnectionError()

    async def before(record):
        await pipeline.sink.put((record.key, record.offset))
        if record.offset == 1 and then == "runs on":
            await asyncio.Event().wait()
        if record.offset == 1 and then == "is parked":
            raise RuntimeError
        return False

    pipeline = Pipeline(store.write, before=before, retry=Retry(attempts=1))
    pipeline.produce(["a", "a", "a"])
    await asyncio.sleep(5)
    pipeline.skip(1)
    await asyncio.sleep(5)
    store.down = None
    await pipeline.committed()
    assert store.offsets == [0, 2]
    assert pipeline.stage.failures.counts["skipped"] == 1


@simulated
async def test_health_names_the_record_whose_value_keeps_failing():
    stored = []

    async def write(values):
        stored.extend(offset for _, offset in values)
        raise PartialWrite(failed=[at for at, (_, offset) in enumerate(values) if offset == 3])

    pipeline = Pipeline(write, {"max_records": 5})
    pipeline.produce(range(20))
    await asyncio.sleep(60)
    assert "offset 3)" in pipeline.sink.trouble()
    pipeline.skip(3)
    await pipeline.committed()
    assert set(stored) == set(range(20))


@simulated
async def test_a_write_that_rejects_everything_does_not_empty_the_topic():
    store = Store(bad=range(500))
    store.bad_error = RejectedValue
    pipeline = Pipeline(
        store.write, on_failure="skip", settings={"ext_max_consecutive_disposals": 5}
    )
    pipeline.produce(keys(500))
    await asyncio.sleep(120)
    assert "5 records in a row" in pipeline.faults[0].cause
    assert len(pipeline.given_up("skipped")) == 5


@pytest.mark.parametrize("seconds", [5, 120], ids=["a stop", "a surrender"])
@simulated
async def test_the_next_owner_parks_what_a_write_still_rejects(seconds):
    rejecting = True

    async def write(values):
        if rejecting:
            raise PartialWrite(rejected=range(len(values)))

    options = {"on_failure": "skip", "retry": Retry()}
    options["settings"] = {"ext_max_consecutive_disposals": 5}
    first = Pipeline(write, **options)
    first.produce(keys(500))
    await asyncio.sleep(seconds)
    assert (len(first.given_up("skipped")), bool(first.faults)) == (5, seconds > 5)
    commit = commit_of(first.partition)
    await first.stage.stop()

    second = Pipeline(write, commit=commit, log=first.log, **options)
    await asyncio.sleep(120)
    assert (second.given_up("skipped"), second.faults) == ([], [])
    rejecting = False
    await second.committed()
    assert not commit_of(second.partition).metadata


@pytest.mark.parametrize("distinct", [2, 1000])
@simulated
async def test_many_rejections_at_once_among_good_values_park_nothing(distinct):
    async def write(values):
        raise PartialWrite(rejected=[at for at, (_, offset) in enumerate(values) if offset < 990])

    pipeline = Pipeline(write, on_failure=DeadLetter("dead"))
    pipeline.produce(keys(1000, distinct))
    await pipeline.committed(seconds=25)
    assert pipeline.given_up("dead_lettered") == list(range(990))
    assert not pipeline.given_up("parked")


@simulated
async def test_write_can_name_the_values_that_failed_or_were_rejected():
    calls = []

    async def write(values):
        calls.append([offset for _, offset in values])
        if len(calls) == 1:
            raise PartialWrite(failed=[1], rejected={2: "no such account"})

    pipeline = Pipeline(write, on_failure="skip", concurrency=1)
    pipeline.produce(["a", "b", "c", "d", "b"])
    await pipeline.committed()
    # The second "b" was stored, but the retry of the first would overwrite it.
    assert calls == [[0, 1, 2, 3, 4], [1, 4]]
    assert pipeline.given_up("skipped") == [2]
    assert "no such account" in str(pipeline.failures[0].error)


@simulated
async def test_on_reject_takes_a_value_over_and_its_record_succeeds():
    store, taken = Store(bad=[3]), []
    pipeline = Pipeline(store.write, {"on_reject": lambda value, error: taken.append(value)})
    pipeline.produce(keys(10))
    await pipeline.committed()
    assert (taken, pipeline.failures) == ([(b"3", 3)], [])


@pytest.mark.parametrize(("error", "distinct"), [(RejectedValue, 4), (RuntimeError, 1)])
@simulated
async def test_a_flush_in_the_body_raises_for_its_own_value_only(error, distinct):
    store, went_on = Store(bad=[1]), []
    store.bad_error = error

    async def before(record):
        await pipeline.sink.put((record.key, record.offset))
        await pipeline.sink.flush()
        went_on.append(record.offset)
        return False

    pipeline = Pipeline(store.write, before=before, on_failure="skip")
    pipeline.produce(keys(4, distinct))
    await pipeline.committed()
    assert (sorted(went_on), pipeline.given_up("skipped")) == ([0, 2, 3], [1])


@simulated
async def test_a_silent_call_is_cancelled_and_made_again():
    store = Store(latency=10**6)
    pipeline = Pipeline(store.write, {"call_timeout": 20, "outage": ()}, on_failure="skip")
    pipeline.produce(keys(10))
    await asyncio.sleep(10)
    assert "no answer" in pipeline.sink.trouble()
    await asyncio.sleep(300)
    store.latency, began = 0.02, now()
    await pipeline.committed()
    assert now() - began < 30
    assert sorted(store.offsets) == list(range(10))


@pytest.mark.parametrize("options", [{}, {"take": 5}])
@simulated
async def test_values_wait_while_the_session_has_lapsed(options):
    store = Store()
    store.down = ConnectionError()
    pipeline = Pipeline(store.write, **options)
    pipeline.produce(keys(20))
    await pipeline.until(lambda: store.calls)
    await asyncio.sleep(1)
    pipeline.stage.dispatcher.lease.end()
    await asyncio.sleep(0.1)
    store.down = None
    await asyncio.sleep(30)
    assert not store.rows
    assert pipeline.sinks.holds_back_all()
    assert not pipeline.stage.is_busy([PARTITION])
    pipeline.stage.dispatcher.lease.renew(float("inf"))
    await pipeline.committed()
    assert sorted(store.offsets) == list(range(20))
    assert store.last_writes_are_in_order()


@simulated
async def test_values_of_a_partition_that_has_moved_are_never_written():
    store = Store(latency=10)
    pipeline = Pipeline(store.write, {"max_records": 5})
    pipeline.produce(keys(20))
    await pipeline.until(lambda: store.calls)
    pipeline.stage.dispatcher.ownership.note_cut_off([PARTITION])
    await pipeline.until(lambda: not pipeline.sink.end_stale_calls(), seconds=1)
    pipeline.partition.close()
    await asyncio.sleep(60)
    assert (store.rows, pipeline.sink.stats()["buffered_records"]) == ([], 0)


@simulated
async def test_a_value_costs_no_more_in_a_large_batch_from_take():
    async def looks_for_each_record(size):
        pipeline, looks = Pipeline(Store().write, {"max_records": 500}, take=size), []
        ownership = pipeline.stage.dispatcher.ownership
        ownership.claim = lambda job, claim=ownership.claim: looks.append(job) or claim(job)
        pipeline.produce(keys(500, distinct=1))
        await pipeline.committed()
        return len(looks) / 500

    assert 0 < await looks_for_each_record(500) <= 2 * await looks_for_each_record(5)
