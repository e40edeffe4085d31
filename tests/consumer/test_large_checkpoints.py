"""Checkpoints that do not fit into a commit, with real workers."""

import pytest

from tests.cli.commands import Ext
from tests.consumer.apps import APP, COUNT, SETTINGS, produce_some_stuck
from tests.support.promises import check_lane_order, check_nothing_lost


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
