"""State and forwarded records are read whole, whatever the reset policy or Kafka's metadata say."""

import pytest
from confluent_kafka.admin import NewPartitions

from tests.adapters.faust.tables.rig import HEAD, changelog, repartition, stored, wait_through
from tests.consumer.kafka_rig import delete_records
from tests.support.proxy import LEADER_NOT_AVAILABLE

LATEST = {"consumer_auto_offset_reset": "latest"}

COUNT = (
    HEAD
    + """
counts = app.Table("counts", default=int)

@ext.agent(app.topic(TOPIC, key_type=str))
async def count(stream):
    async for key, _ in stream.items():
        counts[key] += 1

@app.timer(0.1)
async def report():
    note("health", flowing=not app.rebalancing, reasons=" ".join(ext.health().reasons))
"""
)

#: Stands in for the refresh that comes every five minutes, and happens only once.
REFRESH_AT_THE_FLAG = """
@app.task
async def refresh():
    await until_flag("refresh")
    thread = app.consumer._thread
    thread.thread_loop.call_soon_threadsafe(thread._consumer._client.force_metadata_update)
"""

REGROUP = (
    HEAD
    + """
@ext.agent(app.topic(TOPIC), retry=Retry(attempts=1), on_failure="skip")
async def regroup(stream):
    async for value in stream.group_by(str, name="text", partitions=4):
        note("got", value=value)
"""
)


def counted_to_ten(workers, policy="compact"):
    """A topic with one more record for a key that the changelog has at 10."""
    kafka, topic = workers.broker, workers.broker.create_topic()
    config = {"cleanup.policy": policy}
    kafka.create_topic(name=changelog(workers, "counts"), config=config)
    kafka.produce(changelog(workers, "counts"), [(b'"a"', n) for n in range(1, 11)])
    kafka.set_offsets(workers.group, topic, {0: 0})
    kafka.produce(topic, [("a", 1)])
    return topic


def test_a_changelog_that_was_trimmed_is_recovered_under_latest(kafka, workers):
    topic = counted_to_ten(workers, "compact,delete")
    delete_records(kafka, changelog(workers, "counts"), 5)
    workers.start(COUNT, topic=topic, settings=LATEST)
    workers.wait_committed(topic)
    assert stored(workers, "counts") == {"a": 11}


def test_records_forwarded_before_the_first_commit_run_under_latest(kafka, workers):
    topic = kafka.create_topic()
    regrouped = kafka.create_topic(name=repartition(topic, "text", "regroup"), partitions=4)
    kafka.produce(topic, [("old", 0)])
    kafka.produce(regrouped, [("1", 1), ("2", 2)])
    workers.start(REGROUP, topic=topic, settings=LATEST)
    wait_through(workers, topic, regrouped)
    assert sorted(event["value"] for event in workers.events("got")) == [1, 2]


def test_no_record_runs_in_a_generation_that_lacks_a_changelog(proxy, workers):
    topic = counted_to_ten(workers)
    first = workers.start(COUNT, topic=topic)
    workers.wait_committed(topic)
    second = workers.start(COUNT + REFRESH_AT_THE_FLAG, topic=topic)
    workers.wait_until(lambda: len(proxy.client.members(workers.group)) == 2)
    second.wait_ready()

    proxy.topic_errors = {changelog(workers, "counts"): LEADER_NOT_AVAILABLE}
    workers.set_flag("refresh")
    workers.wait_until(lambda: proxy.errors_given)
    assert first.stop() == 0
    workers.wait_until(lambda: "no record runs" in workers.events("health")[-1]["reasons"])
    proxy.client.produce(topic, [("a", 1)])
    seen = len(workers.events("health", flowing=True))
    workers.wait_events("health", seen + 20, flowing=True)
    assert workers.committed(topic) == {0: 1}

    proxy.topic_errors = {}
    workers.wait_committed(topic)
    assert stored(workers, "counts") == {"a": 12}
    workers.wait_until(lambda: not workers.events("health")[-1]["reasons"])


@pytest.mark.parametrize("partitioner", ["default", "own"])
def test_a_repartition_topic_with_no_metadata_fails_no_record(proxy, workers, partitioner):
    kafka, topic = proxy.client, proxy.client.create_topic()
    regrouped = repartition(topic, "text", "regroup")
    own = "make_app(producer_partitioner=lambda key, every, live: every[int(key) % len(every)], "
    app = REGROUP.replace("make_app(", own) if partitioner == "own" else REGROUP
    kafka.produce(topic, [("key", 0)])
    worker = workers.start(app, topic=topic, settings={"producer_metadata_max_age_ms": 200})
    workers.wait_events("got")

    proxy.topic_errors = {regrouped: LEADER_NOT_AVAILABLE}
    worker.wait_log(f"{regrouped} is not available")
    kafka.produce(topic, [("key", n) for n in range(1, 9)])
    given = proxy.errors_given
    workers.wait_until(lambda: proxy.errors_given >= given + 15)
    proxy.topic_errors = {}
    kafka.produce(topic, [("key", n) for n in range(1, 9)])
    wait_through(workers, topic, regrouped)
    assert len(workers.events("got")) == 17
    assert len({(record.key, record.partition) for record in kafka.read(regrouped)}) == 9


def test_keys_seen_before_reach_the_new_partitions_of_a_repartition_topic(kafka, workers):
    topic, records = kafka.create_topic(), [("key", n) for n in range(40)]
    regrouped = repartition(topic, "text", "regroup")
    kafka.produce(topic, records)
    workers.start(REGROUP, topic=topic, settings={"producer_metadata_max_age_ms": 200})
    workers.wait_committed(topic)
    kafka.admin.create_partitions([NewPartitions(regrouped, 8)])[regrouped].result()

    def a_new_partition_is_written():
        kafka.produce(topic, records)
        workers.wait_committed(topic)
        return any(end for partition, end in kafka.end_offsets(regrouped).items() if partition >= 4)

    workers.wait_until(a_new_partition_is_written)
