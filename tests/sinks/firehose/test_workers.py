"""The sink in real workers, from Apache Kafka to the double."""

import json
import os

import pytest

from tests.sinks.firehose.job import AGENTS, PLAIN, Job
from tests.support.promises import check_nothing_lost


@pytest.fixture
def job(kafka, workers, double):
    return Job(kafka, workers, double)


@pytest.mark.parametrize("form", AGENTS)
def test_the_offset_of_an_entry_that_keeps_failing_is_not_committed(job, double, form):
    double.fail_entries(containing=b"stuck")
    job.produce(20)
    worker = job.start(form, ext_drain_timeout=1)
    job.finish()
    job.produce(40, {30: {"stuck": True}})
    job.workers.wait_until(lambda: len(job.delivered()) == 59)
    job.report(lambda report: report["status"] == "degraded")
    assert worker.stop() == 0
    # A plain agent's acks are tied to its output only in groups.
    assert job.committed() in (range(20, 31) if form in PLAIN else [30])

    double.heal()
    job.start(form)
    job.finish()
    assert set(job.delivered()) == set(range(60))


def test_mixed_sizes_stay_within_the_call_limit(job, double):
    job.produce(40)
    job.start("""
        @ext.agent(topic, sink=[sink])
        async def work(stream):
            async for value in stream:
                yield {**value, "pad": "x" * [1_023_000, 10, 977_000, 500_000][value["n"] % 4]}
        """)
    job.finish()
    assert job.delivered() == list(range(40))
    assert max(call.bytes for call in double.calls()) <= 4_000_000


@pytest.mark.parametrize("form", ["ext sink=", "ext put"])
def test_a_rejected_value_parks_its_record_and_its_neighbours_arrive(job, double, form):
    job.produce(21, {10: {"oversize": True}})
    worker = job.start(form)
    job.workers.wait_committed(job.topic, {0: 10})
    job.report(lambda report: report["accepted_records"] == 20 and report["rejected_records"])
    job.let_commits_pass()
    assert job.delivered() == [n for n in range(21) if n != 10]
    assert job.committed() == 10
    assert worker.running
    assert all(call.records for call in double.calls())


def test_a_rejected_value_follows_the_agents_failure_policy(job):
    job.produce(21, {10: {"oversize": True}})
    job.start(AGENTS["ext sink="].replace("sink=[sink]", 'sink=[sink], on_failure="skip"'))
    job.finish()
    assert job.delivered() == [n for n in range(21) if n != 10]


@pytest.mark.parametrize("form", PLAIN)
def test_a_rejected_value_in_a_plain_agent_surrenders(job, form):
    job.produce(21, {10: {"oversize": True}})
    worker = job.start(form)
    assert worker.wait() == 70
    assert "on_reject=" in worker.log()
    assert job.committed() <= 10
    assert set(range(job.committed())) <= set(job.delivered())


def test_on_reject_lets_a_plain_agent_go_on(job):
    job.produce(21, {10: {"oversize": True}})
    job.start("plain sink=", 'on_reject="skip"')
    job.finish()
    assert job.delivered() == [n for n in range(21) if n != 10]


def test_a_malformed_200_is_never_taken_for_acceptance(job, double):
    for shape in ("cut", "empty", "object"):
        double.answer_malformed(shape, calls=1)
    job.produce(100)
    job.start()
    job.finish()
    assert job.delivered() == list(range(100))


def test_5000_keys_take_about_ten_calls(job, double):
    job.produce(5000)
    job.start(options="linger=2")
    job.finish()
    assert job.delivered() == list(range(5000))
    assert len(double.calls()) <= 12


def test_a_quota_below_the_input_rate_is_paced_to(job, double):
    double.throttle(records_per_second=2000)
    job.produce(12_000)
    job.start(options="max_buffered_records=3000")
    job.finish()
    assert job.delivered() == list(range(12_000))
    # Throttled in many calls, so the quota stayed used up; yet little was sent in vain.
    calls = double.calls()
    assert sum(call.accepted < call.records for call in calls) >= 3
    assert sum(call.records for call in calls) < 1.75 * 12_000


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux's CPU affinity")
def test_on_one_cpu_threads_and_calls_do_not_grow_with_the_records(job, double):
    job.produce(100)
    cpu = min(os.sched_getaffinity(0))
    job.start(options="linger=1", prefix=f"import os; os.sched_setaffinity(0, [{cpu}])")
    job.finish()
    before = job.report(bool)["threads"]
    job.produce(20_000)
    job.finish()
    assert job.report(bool)["threads"] <= before
    assert double.totals().calls <= 60
    assert double.totals().records == 20_100


def test_packed_objects_split_into_the_original_events(job, double):
    job.produce(3000, {n: {"text": "é\n\r\u2028" * (n % 50)} for n in range(3000)})
    job.start(options="pack=True")
    job.finish()
    lines = b"".join(double.records()).splitlines()
    events = sorted(map(json.loads, lines), key=lambda event: event["n"])
    assert events == [record.json for record in job.records]
    assert double.totals().records < 300


def test_agents_share_sinks_and_yield_any_number_of_values(job, double):
    job.produce(30)
    job.start("""
        other = faust_ext.FirehoseSink("other", executor=ThreadPoolExecutor(1))

        @ext.agent(topic, sink=[sink, other])
        async def several(stream):
            async for value in stream:
                for _ in range(value["n"] % 3):
                    yield value

        @app.agent(topic, sink=[sink])
        async def plain(stream):
            async for value in stream:
                yield value
        """)
    job.finish()
    several = [n for n in range(30) for _ in range(n % 3)]
    assert job.delivered() == sorted([*several, *range(30)])
    assert sorted(event["n"] for event in double.events("other")) == several


def test_outside_agents_flush_delivers_and_so_does_a_stop(job):
    worker = job.start(
        AGENTS["ext put"]
        + """
        @app.task
        async def announce():
            await sink.put({"n": 1})
            await sink.flush()
            await sink.put({"n": 2})
            note("announced")
        """,
        "linger=3600",
    )
    job.workers.wait_events("announced")
    assert job.delivered()[0] == 1
    assert worker.stop() == 0
    assert job.delivered() == [1, 2]


@pytest.mark.parametrize("form", ["ext sink=", "plain sink="])
def test_a_rebalance_and_a_stop_do_not_wait_for_linger(job, form):
    job.produce(10)
    first = job.start(form, "linger=3600", ext_rebalance="eager")
    job.report(lambda report: report["buffered_records"] == 10)
    assert (job.delivered(), job.committed()) == ([], 0)
    second = job.start(form, "linger=3600")
    job.finish()
    assert first.stop() == 0
    job.workers.wait_members(1)
    job.produce(5)
    job.report(lambda report: report["buffered_records"] == 5)
    assert second.stop() == 0
    assert (job.delivered(), job.committed()) == (list(range(15)), 15)


def test_a_partition_that_moves_does_not_wait_for_linger(job):
    job.topic = job.kafka.create_topic(partitions=2)
    job.produce(10)
    job.start(options="linger=3600", ext_drain_timeout=600)
    job.report(lambda report: report["buffered_records"] == 10)
    job.start(options="linger=3600")
    job.finish()
    assert job.delivered() == list(range(10))


@pytest.mark.parametrize("form", ["ext sink=", "plain sink="])
def test_an_outage_degrades_health_and_loses_nothing(job, double, form):
    double.fail_calls()
    job.produce(3000)
    worker = job.start(form, "max_buffered_records=200")
    report = job.report(lambda report: report["status"] == "degraded" and report["calls"] >= 3)
    assert "'events'" in report["reasons"]
    assert (report["buffered_records"], job.committed()) == (200, 0)
    double.heal()
    job.finish()
    job.report(lambda report: report["status"] == "ok")
    assert job.delivered() == list(range(3000))
    assert worker.stop() == 0


@pytest.mark.parametrize("form", ["ext sink=", "plain sink="])
def test_a_full_buffer_pauses_fetching(job, double, form):
    double.fail_calls()
    job.produce(5000)
    job.start(form, "max_buffered_records=100", ext_max_buffered_records=500)
    job.report(lambda report: report["pauses"] and report["buffered_records"] == 100)
    job.let_commits_pass()
    assert 100 <= job.report(bool)["received"] <= 1000
    double.heal()
    job.finish()
    assert job.delivered() == list(range(5000))


@pytest.mark.parametrize("wait", ["sink.put(value)", "sink.put(value); await sink.flush()"])
def test_waiting_for_firehose_is_neither_a_time_out_nor_a_stall(job, double, wait):
    double.fail_calls()
    job.produce(20)
    worker = job.start(
        f"""
        @ext.agent(topic, timeout=0.3, on_failure="crash")
        async def work(stream):
            async for value in stream:
                await {wait}
        """,
        "max_buffered_records=5",
        ext_stall_timeout=1,
    )
    job.report(lambda report: report["calls"] >= 8)
    double.heal()
    job.finish()
    assert job.delivered() == list(range(20))
    assert worker.stop() == 0


@pytest.mark.parametrize("form", AGENTS)
def test_a_stop_while_agents_wait_for_room_loses_nothing(job, double, form):
    double.hang(calls=1)
    job.produce(40)
    worker = job.start(form, "max_buffered_records=5, call_timeout=600", ext_drain_timeout=1)
    job.workers.wait_until(double.calls)
    assert worker.stop(20) == 0
    job.start(form)
    job.finish()
    assert set(job.delivered()) == set(range(40))


@pytest.mark.parametrize("form", AGENTS)
def test_a_rebalance_during_an_outage_ends_no_worker_and_loses_nothing(job, double, form):
    double.fail_calls()
    job.produce(40)
    workers = [job.start(form, "max_buffered_records=5", ext_drain_timeout=1)]
    job.workers.wait_until(double.calls)
    workers.append(job.start(form, "max_buffered_records=5", ext_drain_timeout=1))
    workers[1].wait_ready()
    double.heal()
    job.finish()
    assert set(job.delivered()) == set(range(40))
    assert [worker.stop(20) for worker in workers] == [0, 0]


@pytest.mark.parametrize("form", ["ext sink=", "ext put", "plain sink="])
def test_a_fatal_error_exits_70_with_the_record_uncommitted(job, double, form):
    job.produce(10)
    agent = AGENTS[form].replace("ext.agent(topic", 'ext.agent(topic, on_failure="skip"')
    # Waiting for output that can never arrive would outlast the test.
    patient = {"ext_drain_timeout": 600, "ext_surrender_timeout": 1800}
    worker = job.start(agent, "max_buffered_records=5", **patient)
    job.finish()
    double.fail_calls("AccessDeniedException")
    job.produce(100)
    assert worker.wait() == 70
    assert job.committed() == 10
    assert "'events': AccessDeniedException. Allow firehose:PutRecordBatch" in worker.log()


@pytest.mark.parametrize("form", ["ext sink=", "plain sink="])
def test_kill_9_with_batches_in_flight_loses_nothing(job, double, form):
    job.produce(500)
    worker = job.start(form)
    job.finish()
    double.hang(calls=2)
    double.fail_entries(every=7, calls=5)
    job.produce(4000)
    job.workers.wait_until(lambda: double.totals().records >= 3000)
    job.let_commits_pass()
    worker.kill()
    assert len(job.delivered()) < 4500
    check_nothing_lost(
        job.records, [], agents=(), committed={0: job.committed()}, delivered=double.events()
    )
    double.heal()
    job.start(form)
    job.finish()
    assert set(job.delivered()) == set(range(4500))
