"""What is committed, and what runs again after a restart."""

import random

import pytest

from faust_ext.core.offsets.checkpoint import read_checkpoint
from tests.consumer.kafka_rig import delete_records, wait_checkpoint
from tests.e2e.apps import HEAD, STICKY, numbered, offsets_run, wait_reason, wait_report
from tests.support.client import KafkaClient
from tests.support.kafka import ApacheKafka
from tests.support.promises import check_lane_order, check_nothing_lost
from tests.support.wait import wait_until
from tests.support.workers import Workers

COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": 100,
    "min.cleanable.dirty.ratio": 0.001,
}


def compact(kafka, topic, until):
    """The cleaner leaves the newest segment alone, so keep starting new ones."""

    def compacted():
        kafka.produce(topic, [("filler", {})])
        return until([record.offset for record in kafka.read(topic)])

    wait_until(compacted, 120, "compaction", interval=0.3)


@pytest.mark.parametrize("stuck", [0, 500])
def test_the_commit_stays_on_a_running_record_and_only_its_key_runs_again(broker, workers, stuck):
    topic = broker.create_topic()
    records = broker.produce(topic, numbered(1000, keys=10, stuck=[stuck]))
    behind = list(range(stuck, 1000, 10))
    first = workers.start(STICKY, topic=topic)
    wait_checkpoint(workers, topic, unfinished=len(behind), end=1000)
    assert workers.committed(topic) == {0: stuck}
    first.kill()
    workers.set_flag("go")
    second = workers.start(STICKY, topic=topic)
    workers.wait_committed(topic)
    assert offsets_run(workers, second) == behind
    check_lane_order(records, workers.events())


def test_a_backlog_spills_and_leaves_the_buffer_to_healthy_keys(kafka, workers):
    topic = kafka.create_topic()
    records = kafka.produce(topic, numbered(12_000, keys=4, stuck=[1]))
    settings = {"ext_max_buffered_records": 200}
    first = workers.start(STICKY, topic=topic, settings=settings)
    wait_checkpoint(workers, topic, unfinished=3000, end=12_000)
    assert max(report["buffered"] for report in workers.events("report")) <= 200
    assert len(workers.commits(topic)[0].metadata) < 200
    first.kill()
    (left,) = first.datadir.glob("*/ext-spill-*.sqlite")
    second = workers.start(STICKY, topic=topic, settings=settings, datadir=first.datadir)
    workers.wait_events("report", pid=second.pid, received=11_999)
    assert not left.exists()
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert offsets_run(workers, second) == list(range(1, 12_000, 4))
    check_lane_order(records, workers.events())
    wait_report(workers, lambda report: report["held"] == 0, "nothing held")
    assert second.stop() == 0
    assert not list(first.datadir.glob("*/ext-spill-*"))


def test_at_the_disk_limit_fetching_pauses_and_health_says_why(kafka, workers):
    topic = kafka.create_topic()
    records = kafka.produce(topic, numbered(6000, keys=2, stuck=[0]))
    settings = {"ext_max_buffered_records": 100, "ext_max_spill_bytes": 50_000}
    workers.start(STICKY, topic=topic, settings=settings)
    wait_reason(workers, "ext_max_spill_bytes=50000")
    assert workers.events("report")[-1]["received"] < 3000
    workers.set_flag("go")
    workers.wait_committed(topic)
    check_lane_order(records, workers.events())
    wait_report(workers, lambda report: report["status"] == "ok", "good health")


def test_each_agent_repeats_only_its_own_work_and_a_new_one_misses_nothing(broker, workers):
    app = (
        HEAD
        + """
def define(decorator, name):
    async def work(stream):
        async for value in stream:
            with handling(name):
                if name == "by user" and value["stuck"]:
                    await until_flag("go")
    decorator(work)

define(ext.agent(topic, name="by key"), "by key")
define(ext.agent(topic, name="by user", key=lambda value: value["user"]), "by user")
define(app.agent(topic, name="plain"), "plain")
if flag("go"):
    define(ext.agent(topic, name="new"), "new")
"""
    )
    topic = broker.create_topic()
    records = broker.produce(topic, numbered(140, keys=5, stuck=[7]))
    first = workers.start(app, topic=topic, settings={"ext_drain_timeout": 0.2})
    workers.wait_events("done", 3 * 140 - 19)
    assert first.stop() == 0
    workers.set_flag("go")
    second = workers.start(app, topic=topic)
    workers.wait_committed(topic)
    again = workers.events("start", pid=second.pid)
    assert [e["offset"] for e in again if e["agent"] == "by user"] == list(range(7, 140, 7))
    assert sorted(e["offset"] for e in again if e["agent"] == "new") == list(range(7, 140))
    assert {event["agent"] for event in again} == {"by user", "new"}
    check_lane_order(records, workers.events(), agent="by user", key=lambda r: r.json["user"])


def test_a_deploy_that_changes_the_key_function_loses_nothing_and_keeps_order(broker, workers):
    topic = broker.create_topic()
    broker.produce(topic, numbered(70, keys=10, stuck=[53]))
    first = workers.start(STICKY, topic=topic)
    wait_checkpoint(workers, topic, unfinished=2, end=70)
    first.kill()
    workers.set_flag("go")
    options = "dict(key=lambda value: value['user'])"
    second = workers.start(STICKY, topic=topic, env={"OPTIONS": options})
    workers.wait_committed(topic)
    assert offsets_run(workers, second) == [53, 60, 63, 67]


@pytest.mark.parametrize("decorator", ["ext", "app"])
def test_commits_go_on_past_transaction_markers(kafka, workers, decorator):
    app = STICKY.replace("@ext.agent", f"@{decorator}.agent")
    topic = kafka.create_topic()
    records = kafka.produce(topic, numbered(3, keys=3), transaction="commit")
    workers.start(app, topic=topic)
    workers.wait_committed(topic, {0: 4})
    records += kafka.produce(topic, numbered(3, keys=3, stuck=[0]), transaction="commit")
    workers.wait_events("start", offset=4)
    wait_report(workers, lambda report: report["buffered"] in (1, 3), "the record after the gap")
    assert workers.committed(topic) == {0: 4}
    workers.set_flag("go")
    workers.wait_committed(topic, {0: 8})
    check_nothing_lost(records, workers.events())


def test_the_commit_moves_past_records_that_were_compacted_away(kafka, workers):
    topic = kafka.create_topic(config=COMPACTED)
    kafka.produce(topic, [("a", {}), ("b", {"stuck": "never"}), ("c", {})])
    first = workers.start(STICKY, topic=topic)
    wait_checkpoint(workers, topic, unfinished=1, end=3)
    first.kill()
    kafka.produce(topic, [("b", {}), ("b", {"stuck": "go"})])
    compact(kafka, topic, until=lambda offsets: offsets[:3] == [0, 2, 4])
    second = workers.start(STICKY, topic=topic)
    workers.wait_committed(topic, {0: 4})
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert offsets_run(workers, second)[0] == 4


def test_the_commit_moves_past_records_that_were_deleted(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(20, keys=5, stuck=[2]))
    first = workers.start(STICKY, topic=topic)
    wait_checkpoint(workers, topic, unfinished=4, end=20)
    first.kill()
    delete_records(kafka, topic, 10)
    second = workers.start(STICKY, topic=topic)
    workers.wait_committed(topic)
    assert offsets_run(workers, second) == [12, 17]


def test_after_an_operator_moves_the_offsets_everything_from_there_runs(kafka, workers):
    topic = kafka.create_topic(partitions=3)
    kafka.produce(topic, [(*record, n) for n in range(3) for record in numbered(20, 20, [10])])
    first = workers.start(STICKY, topic=topic, settings={"ext_drain_timeout": 0.1})
    workers.wait_events("done", 57)
    assert first.stop() == 0
    old = workers.commits(topic)[0].metadata
    assert old
    kafka.set_offsets(workers.group, topic, {0: (5, old), 1: (15, old), 2: (10, "not ours")})
    workers.set_flag("go")
    second = workers.start(STICKY, topic=topic)
    workers.wait_committed(topic)
    assert offsets_run(workers, second) == sorted([*range(5, 20), *range(15, 20), *range(10, 20)])
    assert second.log().count("Ignoring the checkpoint") == 3


def test_offset_and_metadata_agree_while_records_finish_during_commits(kafka, workers):
    app = (
        HEAD
        + """
import random

@ext.agent(topic, concurrency=300)
async def work(stream):
    async for value in stream:
        with handling():
            await asyncio.sleep(random.random() ** 8)
"""
    )
    topic = kafka.create_topic()
    records = kafka.produce(topic, numbered(8000, keys=4000))
    settings = {"broker_commit_interval": 0.01, "ext_max_checkpoint_chars": 120}
    workers.start(app, topic=topic, settings=settings)
    seen = set()

    def finished():
        if (commit := workers.commits(topic).get(0)) is None:
            return False
        done = {event["offset"] for event in workers.events("done")}
        assert len(commit.metadata) <= 120
        assert done >= set(range(commit.offset))
        for progress in read_checkpoint(*commit).values():
            assert done >= {r.offset for r in records if progress.is_done(r.offset, r.key)}
            seen.add(commit)
        return commit.offset == 8000

    workers.wait_until(finished, 120)
    assert seen


def test_stock_faust_resumes_at_the_commit_and_loses_nothing(broker, workers):
    stock = """
from tests.support.app import *
app = make_app()

@app.agent(app.topic(TOPIC))
async def work(stream):
    async for value in stream:
        with handling():
            pass
"""
    topic = broker.create_topic()
    records = broker.produce(topic, numbered(50, keys=5, stuck=[20]))
    first = workers.start(STICKY, topic=topic, settings={"ext_drain_timeout": 0.1})
    workers.wait_events("done", 44)
    assert first.stop() == 0
    second = workers.start(stock, topic=topic)
    workers.wait_committed(topic)
    assert offsets_run(workers, second) == list(range(20, 50))
    check_lane_order(records, workers.events())


def test_commits_that_are_too_large_or_fail_are_made_again(needs_kafka, tmp_path):
    with (
        ApacheKafka(settings={"offset.metadata.max.bytes": 100}) as server,
        KafkaClient(server.address) as kafka,
        Workers(kafka, tmp_path) as workers,
    ):
        topic = kafka.create_topic()
        stuck = set(random.Random(1).sample(range(1, 3000), 300))
        records = kafka.produce(topic, numbered(3000, keys=3000, stuck=stuck))
        options = {"OPTIONS": "dict(concurrency=500)"}
        worker = workers.start(STICKY, topic=topic, env=options)
        worker.wait_log("The broker refused")
        workers.wait_committed(topic, {0: min(stuck)})
        workers.wait_events("done", 3000 - len(stuck))
        server.stop()
        workers.set_flag("go")
        wait_reason(workers, "commits are failing")
        server.start()
        workers.wait_committed(topic, timeout=120)
        check_nothing_lost(records, workers.events())
        wait_report(workers, lambda report: report["status"] == "ok", "good health")


def test_under_park_a_finished_record_waits_to_be_decoded_and_follows_its_lane(kafka, workers):
    app = (
        HEAD
        + """
from faust.serializers import codecs

class Registry(codecs.Codec):
    def _loads(self, data):
        if flag(f"down for {int(data)}"):
            raise ConnectionError
        return int(data)

codecs.register("registry", Registry())
retry = Retry(attempts=2, initial=0.01, maximum=0.1)

@ext.agent(app.topic(TOPIC, value_serializer="registry"), key=lambda n: "one", retry=retry)
async def work(stream):
    async for n in stream:
        note("wrote", n=n)
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", n) for n in range(2)])
    workers.set_flag("down for 0")
    first = workers.start(app, topic=topic)
    workers.wait_events("wrote", n=1)
    assert first.stop() == 0
    workers.clear_flag("down for 0")
    workers.set_flag("down for 1")
    workers.start(app, topic=topic).wait_log("offset 1 is parked")
    workers.clear_flag("down for 1")
    workers.wait_committed(topic)
    assert [event["n"] for event in workers.events("wrote")] == [1, 0, 1]


def test_a_dead_letter_that_never_decodes_is_not_written_again_after_a_restart(kafka, workers):
    app = (
        HEAD
        + """
retry, dead = Retry(attempts=2, initial=0.01), DeadLetter(TOPIC + "-dead")

@ext.agent(topic, key=lambda value: value["n"], retry=retry, on_failure=dead)
async def work(stream):
    async for value in stream:
        await until_flag("go")
"""
    )
    topic = kafka.create_topic()
    dead = kafka.create_topic(name=f"{topic}-dead")
    kafka.produce(topic, [("a", {"n": 0}), ("b", b"{not json")])
    first = workers.start(app, topic=topic, settings={"ext_drain_timeout": 0})
    first.wait_log(f"went to {dead}")
    first.stop()
    workers.set_flag("go")
    workers.start(app, topic=topic)
    workers.wait_committed(topic)
    assert len(kafka.read(dead)) == 1
