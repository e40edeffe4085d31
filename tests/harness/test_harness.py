"""The harness against stock Faust, so that a fault in it is not taken for the product's."""

import pytest

from tests.support.client import Commit, KafkaClient, unique
from tests.support.kafka import ApacheKafka
from tests.support.promises import check_lane_order, check_nothing_lost

STOCK_APP = """
    from tests.support.app import TOPIC, handling, make_app

    app = make_app()

    @app.agent(app.topic(TOPIC))
    async def work(stream):
        async for value in stream:
            with handling():
                pass
"""


def run_stock_faust(workers):
    topic = workers.broker.create_topic(partitions=3)
    records = workers.broker.produce(topic, [(f"key{n % 7}", {"n": n}) for n in range(60)])
    worker = workers.start(STOCK_APP, topic=topic).wait_ready()
    workers.wait_committed(topic)
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())
    assert set(workers.broker.read(topic)) == set(records)
    return worker


def test_stock_faust_runs_on_apache_kafka(kafka, workers):
    worker = run_stock_faust(workers)
    workers.wait_members(1)
    assert worker.stop() == 0
    assert kafka.members(workers.group) == {}


def test_stock_faust_runs_on_the_embedded_broker(embedded, workers):
    assert run_stock_faust(workers).stop() == 0


@pytest.mark.parametrize("kind", ["kafka", "embedded"])
def test_commits_keep_their_metadata(kind, request):
    broker, group = request.getfixturevalue(kind), unique("group")
    topic = broker.create_topic(partitions=3)
    broker.set_offsets(group, topic, {0: 5, 2: (7, "note")})
    assert broker.commits(group, topic) == {0: Commit(5, ""), 2: Commit(7, "note")}


def test_waiting_for_commits_follows_a_topic_that_grows_meanwhile(kafka, workers, monkeypatch):
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", 1)])
    monkeypatch.setattr(workers, "committed", lambda topic: {0: 2})
    with pytest.raises(AssertionError, match="in vain"):  # past the end is still wrong
        workers.wait_committed(topic, timeout=0)

    def committed_after_a_late_marker(topic):
        return {0: kafka.produce(topic, [("key", 2)])[0].offset + 1}

    monkeypatch.setattr(workers, "committed", committed_after_a_late_marker)
    workers.wait_committed(topic, timeout=5)


def test_a_topic_may_be_asked_for_twice_but_not_with_other_settings(kafka):
    topic = kafka.create_topic(config={"cleanup.policy": "compact"})
    assert kafka.create_topic(name=topic, config={"cleanup.policy": "compact"}) == topic
    with pytest.raises(AssertionError, match="TOPIC_ALREADY_EXISTS"):
        kafka.create_topic(name=topic, config={"cleanup.policy": "delete"})


def test_reading_leaves_out_aborted_transactions(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, [("a", 1)], transaction="abort")
    kafka.produce(topic, [("a", 2, 0, {"h": b"v"})], transaction="commit")
    assert [(r.offset, r.json, r.headers) for r in kafka.read(topic)] == [(2, 2, {"h": b"v"})]


@pytest.mark.usefixtures("needs_kafka")
def test_a_broker_keeps_its_settings_and_records_through_a_restart():
    with ApacheKafka({"num.partitions": 3}) as server, KafkaClient(server.address) as client:
        records = client.produce("made-on-first-use", [("a", 1)])
        server.restart()
        with KafkaClient(server.address) as later:
            assert later.partitions("made-on-first-use") == [0, 1, 2]
            assert later.read("made-on-first-use") == records
