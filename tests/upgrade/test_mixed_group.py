"""A cooperative worker stops everything while a released one is in its group, and only then."""

import pytest

from tests.support.promises import check_lane_order, check_nothing_lost
from tests.upgrade.versions import HEAD

APP = (
    HEAD
    + """
@ext.agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            await until_flag("go")
"""
)


@pytest.mark.parametrize("standbys", [1, 0], ids=["Faust's assignor", "round-robin"])
def test_a_released_member_makes_the_group_eager_while_it_stays(
    kafka, workers, released, present, standbys
):
    topic = kafka.create_topic(partitions=4)
    records = kafka.produce(topic, [(f"key{n}", n, n) for n in range(4)])
    settings = {"ext_drain_timeout": 0.5, "table_standby_replicas": standbys}
    new = present.start(workers, APP, topic=topic, settings=settings)
    workers.wait_events("start", 4)

    old = released.start(workers, APP, topic=topic, settings=settings)
    workers.wait_events("start", 2, pid=old.pid)
    workers.wait_events("start", 6, pid=new.pid)
    assert len(workers.events("failed", pid=new.pid)) == 4

    assert old.stop() == 0
    workers.wait_events("start", 8, pid=new.pid)
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert len(workers.events("failed", pid=new.pid)) == 4
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())
