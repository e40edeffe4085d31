"""Three brokers, of which one fails. Each test covers several faults, since a cluster is slow."""

from tests.adapters.aiokafka.apps import AWAITING_COPIER, COPIER, by_key, numbers
from tests.e2e.apps import wait_reason, wait_report
from tests.support.client import KafkaClient

SPREAD = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]


def without(cluster, node):
    """A client that does not begin with the broker that has failed."""
    return KafkaClient(",".join(b.address for n, b in cluster.brokers.items() if n != node))


def test_work_goes_on_soon_after_a_broker_freezes(cluster, cluster_workers):
    workers, kafka = cluster_workers, cluster_workers.broker
    topic, out = kafka.create_topic(on=SPREAD), kafka.create_topic(on=SPREAD)
    records = kafka.produce(topic, numbers(0, 60, keys=30))
    worker = workers.start(COPIER, topic=topic, env={"OUT": out})
    workers.wait_committed(topic)
    group = kafka.admin.describe_consumer_groups([workers.group])[workers.group].result()
    coordinator = group.coordinator.id

    for node in (coordinator % 3 + 1, coordinator):
        workers.wait_until(lambda: all_in_sync(kafka), describe="every replica to be in sync")
        with cluster.brokers[node].frozen(), without(cluster, node) as others:
            workers.wait_until(lambda: node not in listed_brokers(others))  # noqa: B023
            records += others.produce(topic, numbers(len(records), len(records) + 60, keys=30))
            ends = others.end_offsets(topic)
            workers.broker = others
            workers.wait_committed(topic, ends, timeout=45)
            workers.broker = kafka

    # A lapsed session may repeat records, but the last of each key must be its newest.
    written = by_key(kafka.read(out))
    for key, values in by_key(records).items():
        assert (set(written[key]), written[key][-1]) == (set(values), values[-1])
    assert worker.stop() == 0


def listed_brokers(kafka):
    return kafka.admin.list_topics(timeout=30).brokers


def all_in_sync(kafka):
    topics = kafka.admin.list_topics(timeout=30).topics.values()
    return all(len(p.isrs) == len(p.replicas) for t in topics for p in t.partitions.values())


def test_a_broker_that_is_down_is_waited_for_by_what_needs_it(cluster, cluster_workers):
    workers, kafka = cluster_workers, cluster_workers.broker
    topic = kafka.create_topic(on=[[1, 2, 3]])
    out = kafka.create_topic(on=[[1, 2, 3]], config={"min.insync.replicas": 3})
    settings = {"ext_control": True, "ext_slow_record_timeout": 3, "ext_stall_timeout": 4}
    # Faust gives a write up after this long, and recovery after the other.
    settings |= {"producer_request_timeout": 3, "broker_request_timeout": 8}
    records = kafka.produce(topic, numbers(0, 4))
    env = {"OUT": out, "OPTIONS": {"timeout": 2, "on_failure": "crash"}}
    worker = workers.start(AWAITING_COPIER, topic=topic, env=env, settings=settings)
    workers.wait_committed(topic)
    assert sorted(kafka.replicas(f"{workers.group}-ext-control")) == [1, 2, 3]
    lone, quiet = f"{workers.group}-lone", kafka.create_topic()
    compacted = {"cleanup.policy": "compact", "min.insync.replicas": 1}
    control = kafka.create_topic(name=f"{lone}-ext-control", on=[[3]], config=compacted)

    cluster.brokers[3].stop()
    with without(cluster, 3) as others:
        records += others.produce(topic, numbers(4, 8))
    wait_reason(workers, f"records to {out}[0] (NOT_ENOUGH_REPLICAS")
    env = {"OUT": out, "TEST_APP_ID": lone}
    waiting = workers.start(COPIER, topic=quiet, env=env, settings=settings)
    wait_reason(workers, f"for the records of {control}")
    assert workers.committed(topic) == {0: 4}

    cluster.brokers[3].start()
    with without(cluster, 3) as workers.broker:
        workers.wait_committed(topic)
        assert by_key(workers.broker.read(out)) == by_key(records)
    for each in (worker, waiting):
        well = {"pid": each.pid, "status": "ok", "ready": True}
        wait_report(workers, lambda report: well.items() <= report.items(), "good health")  # noqa: B023
