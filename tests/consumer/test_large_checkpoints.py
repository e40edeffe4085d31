"""Checkpoints that do not fit into a commit, with real workers."""

import random

import pytest

from tests.cli.commands import Ext
from tests.e2e.apps import HEAD
from tests.support.promises import check_lane_order, check_nothing_lost

COUNT = 3000
SETTINGS = {"ext_max_checkpoint_chars": 300, "ext_max_buffered_records": 200}

APP = (
    HEAD
    + """
@ext.agent(topic, retry=Retry(attempts=1, initial=600, maximum=600), **OPTIONS)
async def work(stream):
    async for value in stream:
        with handling():
            assert value["healthy"] or flag("mended")
"""
)


def produce_some_stuck(kafka, topic):
    """Each on its own key, and scattered, so that no checkpoint can compress them away."""
    draw = random.Random(1).random
    values = [{"n": n, "healthy": draw() > 0.3} for n in range(COUNT)]
    records = kafka.produce(topic, [(f"key{each['n']}", each) for each in values], batch=50)
    return records, sum(each["healthy"] for each in values)


def run_past_the_stuck(workers, topic, healthy, **launch):
    worker = workers.start(APP, topic=topic, **launch)
    workers.wait_events("done", healthy)
    workers.wait_events("failed", COUNT - healthy)
    assert worker.stop() == 0
    return worker


@pytest.mark.parametrize(
    "options", ["{}", "dict(key=lambda v: v['n'])", "dict(keys=lambda v: [v['n']])"]
)
def test_nothing_runs_again_however_many_keys_are_stuck(kafka, workers, options):
    topic = kafka.create_topic()
    records, healthy = produce_some_stuck(kafka, topic)
    launch = {"settings": SETTINGS, "env": {"OPTIONS": options}}
    run_past_the_stuck(workers, topic, healthy, **launch)
    assert len(workers.commits(topic)[0].metadata) <= 300
    (row,) = Ext(workers, topic=topic).json("status")["partitions"]
    assert row["true_lag"] == COUNT - healthy

    workers.set_flag("mended")
    worker = workers.start(APP, topic=topic, **launch)
    workers.wait_committed(topic)
    assert worker.stop() == 0
    assert len(workers.events("done")) == COUNT
    check_lane_order(records, workers.events())
    stored = {each.key: each.value for each in kafka.read(f"{workers.group}-ext-checkpoints")}
    assert set(stored.values()) == {None}, "compaction would leave something behind"


@pytest.mark.parametrize("obstacle", ["may not be made", "is deleted"])
def test_without_the_topic_some_run_again_and_the_log_says_so_once(kafka, workers, obstacle):
    topic, name = kafka.create_topic(), f"{workers.group}-ext-checkpoints"
    records, healthy = produce_some_stuck(kafka, topic)
    settings = SETTINGS | {"topic_allow_declare": obstacle == "is deleted"}
    first = run_past_the_stuck(workers, topic, healthy, settings=settings)
    if obstacle == "is deleted":
        kafka.admin.delete_topics([name])[name].result()

    workers.set_flag("mended")
    second = workers.start(APP, topic=topic, settings=settings)
    workers.wait_committed(topic)
    warned = second if obstacle == "is deleted" else first
    assert warned.log().count(f"The checkpoint topic {name} cannot be used") == 1
    assert COUNT < len(workers.events("done")) < COUNT + healthy
    check_nothing_lost(records, workers.events())
