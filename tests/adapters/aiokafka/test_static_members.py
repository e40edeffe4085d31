"""Workers with a `consumer_group_instance_id`, which Kafka treats as one process over restarts."""

import re

from tests.adapters.aiokafka.apps import numbers
from tests.e2e.apps import HEAD
from tests.support.promises import check_lane_order

SLOW = (
    HEAD
    + """
@ext.agent(topic)
async def work(stream):
    async for n in stream:
        with handling():
            await asyncio.sleep(0 if flag("hurry") else 0.05)
"""
)
COUNTING = (
    HEAD
    + """
counts = app.Table("counts", default=int, partitions=2)

@ext.agent(topic)
async def work(stream):
    async for n in stream.group_by(lambda n: str(n % 2), name="parity", partitions=2):
        counts[str(n % 2)] += 1
        note("counted", n=n)
"""
)
STATIC = {"consumer_group_instance_id": "one", "broker_session_timeout": 60}


def test_of_two_workers_with_one_instance_id_the_replaced_one_surrenders(kafka, workers):
    topic = kafka.create_topic()
    records = kafka.produce(topic, numbers(0, 2000, keys=1))
    first = workers.start(SLOW, topic=topic, settings=STATIC)
    workers.wait_events("done")
    second = workers.start(SLOW, topic=topic, settings=STATIC)

    assert first.wait() == 70
    assert "consumer_group_instance_id='one'" in first.log()
    workers.set_flag("hurry")
    workers.wait_committed(topic)
    check_lane_order(records, workers.events())
    assert second.stop() == 0


def test_a_static_member_that_comes_back_changed_runs_and_one_that_is_unchanged_stops_nobody(
    kafka, workers
):
    topic = kafka.create_topic(partitions=2)

    def deploy(app, first, **more):
        worker = workers.start(app, topic=topic, settings=STATIC | more)
        kafka.produce(topic, numbers(first, first + 4))
        for n in range(first, first + 4):
            workers.wait_events(
                "done" if app is SLOW else "counted", **{} if app is SLOW else {"n": n}
            )
        workers.wait_committed(topic)
        assert worker.stop() == 0
        return re.findall(r"Joined group .* \(generation (\d+)\)", worker.log())

    deploy(SLOW, 0)
    changed = deploy(COUNTING, 4)
    assert changed
    assert deploy(COUNTING, 8) == changed[-1:]
    deploy(COUNTING, 12, canonical_url="http://127.0.0.1:1")
    deploy(SLOW, 16)
