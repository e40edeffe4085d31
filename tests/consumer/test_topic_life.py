"""Retention, truncation, added partitions and a topic's re-creation lose nothing in silence."""

import signal
import urllib.request

import pytest
from confluent_kafka.admin import NewPartitions

from tests.consumer.kafka_rig import (
    delete_records,
    reasons_given,
    reports_for,
    wait_checkpoint,
    wait_reasons,
    wait_well,
)
from tests.e2e.apps import PARKING, STICKY, numbered, offsets_run
from tests.support.client import TIMEOUT, KafkaClient
from tests.support.kafka import ApacheKafka
from tests.support.wait import wait_until
from tests.support.workers import Workers

LATEST = {"consumer_auto_offset_reset": "latest"}


def deleted_metric(worker, topic):
    with urllib.request.urlopen(f"{worker.url}/ext/metrics", timeout=TIMEOUT) as page:
        lines = page.read().decode().splitlines()
    wanted = [line for line in lines if line.startswith("faust_ext_deleted_records_total{")]
    return sum(float(line.split()[-1]) for line in wanted if topic in line)


@pytest.mark.parametrize("reset", ["latest", "none"])
def test_after_retention_passes_the_commit_reading_goes_on_at_the_start(kafka, workers, reset):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(20, keys=5, stuck=[2]))
    kafka.set_offsets(workers.group, topic, {0: 0})
    settings = {"consumer_auto_offset_reset": reset, "ext_slow_record_timeout": 0.5}
    first = workers.start(PARKING, topic=topic, settings=settings)
    wait_checkpoint(workers, topic, unfinished=4, end=20)
    assert first.stop() == 0
    delete_records(kafka, topic, 10)
    kafka.produce(topic, numbered(3, keys=3))
    second = workers.start(PARKING, topic=topic, settings=settings, web=True)
    wait_reasons(workers, f"Kafka deleted 2 records of {topic}[0] that never ran")
    workers.wait_committed(topic)
    assert offsets_run(workers, second) == [12, 17, 20, 21, 22]
    if reset == "latest":
        wait_well(workers)
        assert deleted_metric(second, topic) == 2


def test_deletion_is_reported_while_fetched_records_wait_for_room(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(100, keys=1, stuck=[0]))
    settings = {"ext_max_buffered_records": 10, "ext_max_spill_bytes": 0}
    workers.start(STICKY, topic=topic, settings=settings)
    workers.wait_events("start")
    delete_records(kafka, topic, 5)
    wait_reasons(workers, f"Kafka has deleted unfinished records of {topic}[0]")


def test_deletion_while_the_worker_runs_is_reported_and_skips_nothing_else(kafka, workers):
    topic = kafka.create_topic()
    kafka.set_offsets(workers.group, topic, {0: 0})
    settings = LATEST | {"ext_max_buffered_records": 10, "ext_max_spill_bytes": 0}
    worker = workers.start(STICKY, topic=topic, settings=settings, web=True)
    kafka.produce(topic, numbered(10, keys=1, stuck=[0]))
    workers.wait_events("start")
    delete_records(kafka, topic, 5)
    wait_reasons(workers, f"Kafka has deleted unfinished records of {topic}[0]")
    assert deleted_metric(worker, topic) == 0

    # More than the buffer and a fetch can hold, so that most of them are still only in Kafka.
    kafka.produce(topic, [("key0", {"padding": "x" * 600_000})] * 40)
    delete_records(kafka, topic, 48)
    workers.set_flag("go")
    workers.wait_committed(topic)
    run = offsets_run(workers, worker)
    assert run[:10] + run[-2:] == [*range(10), 48, 49]
    wait_reasons(workers, f"Kafka deleted {50 - len(run)} records of {topic}[0] that never ran")


def test_a_log_that_is_emptied_or_shorter_than_the_commit(kafka, workers):
    topic = kafka.create_topic(partitions=3)
    kafka.produce(topic, [(*record, n) for n in range(3) for record in numbered(4, keys=2)])
    kafka.set_offsets(workers.group, topic, {0: 1, 1: 100, 2: 4})
    delete_records(kafka, topic, 4, partition=0)
    delete_records(kafka, topic, 4, partition=2)
    worker = workers.start(STICKY, topic=topic, settings=LATEST)
    workers.wait_events("done", 4, partition=1)
    workers.wait_committed(topic)
    assert offsets_run(workers, worker) == [0, 1, 2, 3]
    wait_reasons(workers, f"Kafka deleted 3 records of {topic}[0] that never ran")


def test_a_topic_made_after_the_start_is_read_from_its_start_under_latest(needs_kafka, tmp_path):
    with (
        ApacheKafka({"auto.create.topics.enable": "false"}) as server,
        KafkaClient(server.address) as kafka,
        Workers(kafka, tmp_path) as workers,
    ):
        settings = LATEST | {"broker_session_timeout": 30}
        worker = workers.start(STICKY, topic="late", settings=settings)
        reports_for(workers, 1)
        worker.process.send_signal(signal.SIGSTOP)
        kafka.produce(kafka.create_topic(name="late"), numbered(3, keys=3))
        worker.process.send_signal(signal.SIGCONT)
        workers.wait_committed("late")
        assert offsets_run(workers, worker) == [0, 1, 2]


def remake(kafka, topic):
    kafka.admin.delete_topics([topic])[topic].result(TIMEOUT)
    kafka.create_topic(name=topic)  # or a client's request for metadata has made it already


def test_a_topic_that_is_made_again_or_grows_is_read_from_its_start(kafka, workers):
    topic = kafka.create_topic()
    settings = LATEST | {"consumer_metadata_max_age_ms": 1000, "broker_session_timeout": 30}
    worker = workers.start(STICKY, topic=topic, settings=settings)
    workers.wait_until(lambda: workers.committed(topic))
    kafka.produce(topic, numbered(3, keys=3))
    workers.wait_committed(topic)

    # Unseen by the worker, the new log grows past its position.
    worker.process.send_signal(signal.SIGSTOP)
    remake(kafka, topic)
    kafka.produce(topic, [(f"new{n}", {}) for n in range(6)])
    worker.process.send_signal(signal.SIGCONT)
    for n in range(6):
        workers.wait_events("done", key=f"new{n}")
    workers.wait_committed(topic)

    worker.process.send_signal(signal.SIGSTOP)
    kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result(TIMEOUT)
    wait_until(lambda: len(kafka.end_offsets(topic)) == 2)
    kafka.produce(topic, [("added", {}, 1)])
    worker.process.send_signal(signal.SIGCONT)
    workers.wait_events("done", key="added")
    workers.wait_committed(topic)
    wait_well(workers)
    assert not any("deleted" in reason for reason in reasons_given(workers))


@pytest.mark.parametrize("count", [1, 2])
def test_a_topic_that_is_made_again_with_fewer_partitions_is_read(kafka, workers, count):
    topic = kafka.create_topic(partitions=4)
    settings = {"consumer_metadata_max_age_ms": 1000, "broker_session_timeout": 30}
    group = [workers.start(STICKY, topic=topic, settings=settings) for _ in range(count)]
    workers.wait_members(count)
    kafka.produce(topic, [(f"old{n}", {}, n) for n in range(4)])
    workers.wait_committed(topic)

    for worker in group:
        worker.process.send_signal(signal.SIGSTOP)
    remake(kafka, topic)
    kafka.produce(topic, [(f"new{n}", {}) for n in range(6)])
    for worker in group:
        worker.process.send_signal(signal.SIGCONT)
    for n in range(6):
        workers.wait_events("done", key=f"new{n}")
    workers.wait_committed(topic)
    assert all(worker.running for worker in group)
