"""Topics that are missing, come late, or are not as we would have made them."""

import struct

import pytest
from confluent_kafka.admin import NewPartitions

from tests.adapters.aiokafka.apps import HEALTH, numbers
from tests.e2e.apps import HEAD, wait_reason, wait_report
from tests.support.client import unique
from tests.support.proxy import CREATE_TOPICS, POLICY_VIOLATION, TOPIC_AUTHORIZATION_FAILED

READER = (
    HEAD
    + HEALTH
    + """
@ext.agent(app.topic(*TOPIC.split()), **OPTIONS)
async def work(stream):
    async for value in stream:
        note("ran", value=value)
"""
)


def wait_ok(workers):
    wait_report(workers, lambda report: report["status"] == "ok" and report["ready"], "good health")


@pytest.mark.parametrize("proxy", [{"auto.create.topics.enable": "false"}], indirect=True)
def test_a_topic_that_nobody_reads_is_named_and_is_read_soon_after_it_appears(proxy, workers):
    kafka = workers.broker
    there, late, hidden = kafka.create_topic(), unique("late"), kafka.create_topic()
    proxy.topic_errors = {hidden: TOPIC_AUTHORIZATION_FAILED}
    kafka.produce(hidden, [("key", "hidden")])
    worker = workers.start(READER, topic=f"{there} {late} {hidden}")
    wait_reason(workers, f"{late} (no such topic)")
    wait_reason(workers, f"{hidden} (not authorized)")

    proxy.topic_errors = {}
    kafka.produce(kafka.create_topic(name=late), [("key", "late")])
    kafka.admin.create_partitions([NewPartitions(there, 2)])[there].result()
    workers.wait_until(lambda: kafka.partitions(there) == [0, 1])
    kafka.produce(there, [("key", "added", 1)])
    ran = workers.wait_events("ran", 3, timeout=30)
    assert {event["value"] for event in ran} == {"hidden", "late", "added"}
    wait_ok(workers)
    assert worker.stop() == 0


def test_our_topics_are_made_on_a_cluster_that_refuses_small_segments(proxy, workers):
    def answer(api, request):
        if api == CREATE_TOPICS and b"segment.bytes" in request:
            refused.append(request)
            # No throttling, and one topic with no name, the error and no message.
            return struct.pack(">iihhh", 0, 1, 0, POLICY_VIOLATION, -1)

    refused, proxy.answer = [], answer
    topic = workers.broker.create_topic()
    workers.broker.produce(topic, numbers(0, 4))
    app = READER.replace("**OPTIONS", "causal=faust_ext.Causal(position=lambda n: ('chain', n))")
    workers.start(app, topic=topic, settings={"ext_control": True})
    workers.wait_committed(topic)
    assert len(refused) == 2
    wait_ok(workers)


def test_a_topic_of_ours_with_the_wrong_policy_degrades_health_until_it_is_mended(kafka, workers):
    topic, control = kafka.create_topic(), f"{workers.group}-ext-control"
    changelog = kafka.create_topic(
        name=f"{workers.group}-counts-changelog", config={"cleanup.policy": "compact"}
    )
    app = READER + "counts = app.Table('counts', partitions=1)"
    settings = {"ext_control": True, "topic_allow_declare": False, "ext_slow_record_timeout": 5}
    workers.start(app, topic=topic, settings=settings)
    wait_reason(workers, f"--entity-name {control} --add-config cleanup.policy=compact")

    kafka.configure(control, {"cleanup.policy": "compact"})
    wait_ok(workers)
    kafka.configure(changelog, {"cleanup.policy": "compact,delete"})
    wait_reason(workers, f"the topic {changelog} has cleanup.policy=compact,delete")
