"""Partitions that leave, stay and come back, on Apache Kafka."""

import signal
import threading

from tests.e2e.apps import HEAD, REPORT, STICKY, numbered, wait_report
from tests.support.promises import check_lane_order, check_nothing_lost

#: While the flag "churn" is set, the worker rejoins its group whenever it is ready.
CHURN = """

@app.timer(0.03)
async def churn():
    if flag("churn") and not app.rebalancing:
        app.consumer.group.rejoin()
"""

BUSY = (
    HEAD
    + REPORT
    + CHURN
    + """
@ext.agent(topic, concurrency=20)
async def work(stream):
    async for value in stream:
        with handling():
            await asyncio.sleep(0.005)

@app.agent(topic)
async def plain(stream):
    async for value in stream:
        with handling("plain"):
            pass
"""
)


def rebalances(workers, worker):
    reports = workers.events("report", pid=worker.pid)
    return reports[-1]["rebalances"] if reports else 0


def test_a_partition_that_stays_is_not_read_again(kafka, workers):
    topic = kafka.create_topic()
    records = kafka.produce(topic, numbered(4000, keys=4, stuck=[0]))
    settings = {"ext_drain_timeout": 0.1, "ext_max_buffered_records": 200}
    worker = workers.start(STICKY + CHURN, topic=topic, settings=settings)
    workers.wait_events("done", 3000)
    workers.set_flag("churn")
    workers.wait_until(lambda: rebalances(workers, worker) >= 5)
    workers.clear_flag("churn")
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert wait_report(workers, lambda r: r["held"] == 0, "nothing held")["received"] == 4000
    assert len(workers.events("done")) == 4000
    check_lane_order(records, workers.events())


def test_records_fetched_but_not_started_go_to_the_next_owner(kafka, workers):
    app = (
        HEAD
        + REPORT
        + """
@ext.agent(topic, concurrency=2)
async def work(stream):
    async for value in stream:
        with handling():
            if not os.environ.get("SECOND"):
                await until_flag("go")
"""
    )
    topic = kafka.create_topic(partitions=2)
    records = kafka.produce(topic, numbered(200, keys=20))
    workers.start(app, topic=topic, settings={"ext_drain_timeout": 0.3})
    workers.wait_events("report", received=200)
    second = workers.start(app, topic=topic, env={"SECOND": 1})
    moved = workers.wait_events("done", pid=second.pid)[0]["partition"]
    workers.wait_committed(topic, {moved: kafka.end_offsets(topic)[moved], 1 - moved: 0})
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert len(workers.events("done")) == 200
    check_lane_order(records, workers.events())


def test_a_batch_fetched_before_a_rebalance_is_dropped_when_it_arrives_after(kafka, workers):
    delay_the_first_batch = """
from faust_ext.adapters.aiokafka.polling import Poller

fetch = Poller.fetch

async def fetch_late(group, membership, plan, *rest):
    batches, wants = await fetch(group, membership, plan, *rest), plan.requests
    if any(batch.records for batch in batches) and not flag("arrive"):
        # Either partition may be the one that moves.
        while missing := wants.keys() - {batch.tp for batch in batches if batch.records}:
            others = plan._replace(requests={tp: wants[tp] for tp in missing})
            batches += await fetch(group, membership, others, *rest)
        note("delayed")
        await until_flag("arrive")
    return batches

Poller.fetch = fetch_late
"""
    topic = kafka.create_topic(partitions=2)
    records = kafka.produce(topic, numbered(200, keys=20))
    first = workers.start(STICKY + delay_the_first_batch, topic=topic)
    workers.wait_events("delayed")
    second = workers.start(STICKY, topic=topic)
    moved = workers.wait_events("done")[0]["partition"]
    workers.wait_until(
        lambda: workers.committed(topic).get(moved) == kafka.end_offsets(topic)[moved]
    )
    before = rebalances(workers, first)
    assert second.stop() == 0
    wait_report(workers, lambda r: r["rebalances"] > before and r["ready"], "both partitions back")
    workers.set_flag("arrive")
    records += kafka.produce(topic, numbered(20, keys=20))
    workers.wait_committed(topic)
    assert len(workers.events("done")) == 220
    check_lane_order(records, workers.events())


def test_a_key_never_runs_twice_at_once_when_its_partition_comes_back(kafka, workers):
    app = (
        HEAD
        + REPORT
        + """
@ext.agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            if os.environ.get("SECOND"):
                await asyncio.Event().wait()
            while value["stuck"] and not flag("go"):
                try:
                    await until_flag("go")
                except asyncio.CancelledError:
                    pass
"""
    )
    topic = kafka.create_topic(partitions=2)
    records = kafka.produce(topic, [(*r, n) for n in (0, 1) for r in numbered(4, 1, stuck=[0])])
    settings = {"ext_drain_timeout": 0.1}
    first = workers.start(app, topic=topic, settings=settings)
    workers.wait_events("start", 2)
    second = workers.start(app, topic=topic, settings=settings, env={"SECOND": 1})
    workers.wait_events("start", pid=second.pid)
    assert second.stop() == 0
    records += kafka.produce(topic, [("other", {"stuck": None}, n) for n in (0, 1)])
    workers.wait_events("done", 2, key="other")
    assert len(workers.events("start", pid=first.pid, key="key0")) == 2
    workers.set_flag("go")
    workers.wait_committed(topic)
    check_lane_order(records, workers.events(pid=first.pid))


def test_a_hundred_rebalances_under_load_lose_nothing_and_leave_nothing_behind(kafka, workers):
    """Fetches are always under way, so many of them straddle a rebalance."""
    topic = kafka.create_topic(partitions=4)
    settings = {"broker_heartbeat_interval": 0.05, "ext_max_buffered_records": 300}
    first = workers.start(BUSY, topic=topic, settings=settings).wait_ready()
    workers.set_flag("churn")
    records, visitor = [], None
    while (count := rebalances(workers, first)) < 100:
        assert first.running
        records += kafka.produce(topic, numbered(300, keys=60))
        if visitor is None and count > 5:
            visitor = workers.start(BUSY, topic=topic, settings=settings)
        workers.wait_until(lambda: rebalances(workers, first) > count + 2)
    records += kafka.produce(topic, numbered(300, keys=60))
    workers.wait_events("done", pid=visitor.pid)
    assert visitor.stop() == 0
    workers.clear_flag("churn")
    workers.wait_committed(topic)
    check_nothing_lost(records, workers.events(), agents=("agent", "plain"))
    check_lane_order(records, workers.events())
    wait_report(workers, lambda r: (r["held"], r["buffered"], r["status"]) == (0, 0, "ok"), "zeros")


def test_a_stop_during_input_and_rebalances_ends_cleanly(kafka, workers):
    topic = kafka.create_topic(partitions=4)
    records, enough = [], threading.Event()

    def produce():
        while not enough.wait(0.05):
            records.extend(kafka.produce(topic, numbered(50, keys=50)))

    settings = {"broker_heartbeat_interval": 0.05}
    both = [workers.start(BUSY, topic=topic, settings=settings) for _ in range(2)]
    producer = threading.Thread(target=produce)
    producer.start()
    try:
        workers.set_flag("churn")
        for worker in both:
            workers.wait_events("done", 100, pid=worker.pid)
        assert [worker.stop(timeout=30) for worker in both] == [0, 0]
    finally:
        enough.set()
        producer.join()
    committed = workers.committed(topic)
    assert sum(committed.values()) > 0
    check_nothing_lost(records, workers.events(), agents=("agent", "plain"), committed=committed)
    check_lane_order(records, workers.events(), complete=False)


def test_a_worker_frozen_past_its_session_starts_nothing_until_it_has_rejoined(kafka, workers):
    app = (
        HEAD
        + """
import signal

@app.on_partitions_assigned.connect
async def assigned(*args, **kwargs):
    note("assigned")

@ext.agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            if value["stuck"] and not flag("go"):
                os.kill(os.getpid(), signal.SIGSTOP)
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(500, keys=50, stuck=[100]))
    frozen = workers.start(app, topic=topic)
    workers.wait_events("start", offset=100)
    workers.wait_members(0)
    workers.set_flag("go")
    workers.start(app, topic=topic)
    workers.wait_committed(topic)
    before = len(workers.events("start", pid=frozen.pid))
    frozen.signal(signal.SIGCONT)
    workers.wait_events("assigned", 2, pid=frozen.pid)
    assert len(workers.events("start", pid=frozen.pid)) == before


def test_a_worker_with_no_partition_is_ready(kafka, workers):
    topic = kafka.create_topic()
    workers.start(STICKY, topic=topic).wait_ready()
    spare = workers.start(STICKY, topic=topic)
    workers.wait_events("report", pid=spare.pid, ready=True)
    assert sorted(map(len, kafka.members(workers.group).values())) == [0, 1]


def test_a_part_filled_batch_does_not_start_after_its_session_has_lapsed(kafka, workers):
    app = (
        HEAD
        + """
import signal

@app.on_partitions_assigned.connect
async def assigned(*args, **kwargs):
    note("assigned")

@app.timer(0.02)
async def freeze():
    if not flag("go") and any(actor.filling for actor in work.stages[0].actors):
        note("freezing")
        os.kill(os.getpid(), signal.SIGSTOP)

@ext.agent(topic, concurrency=1)
async def work(stream):
    async for batch in stream.take(100, within=4):
        note("batch")
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(1, keys=1))
    frozen = workers.start(app, topic=topic)
    workers.wait_events("freezing")
    workers.wait_members(0)
    workers.set_flag("go")
    workers.start(app, topic=topic)
    workers.wait_committed(topic)
    frozen.signal(signal.SIGCONT)
    workers.wait_events("assigned", 2, pid=frozen.pid)
    assert workers.events("batch", pid=frozen.pid) == []
