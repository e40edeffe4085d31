"""A coordinator that cannot give a group's commits must never pass for one that has none."""

import pytest

from faust_ext.core.offsets.checkpoint import make_commit, reader_id
from faust_ext.core.offsets.progress import Progress
from tests.cli.commands import Ext
from tests.e2e.apps import STICKY, numbered, offsets_run
from tests.support.proxy import (
    COORDINATOR_NOT_AVAILABLE,
    GROUP_AUTHORIZATION_FAILED,
    LEADER_NOT_AVAILABLE,
    LOAD_IN_PROGRESS,
    NOT_COORDINATOR,
    UNLISTED,
)

#: What Apache Kafka answers, in turn, as it starts.
A_RESTART = [NOT_COORDINATOR] * 3 + [LOAD_IN_PROGRESS] * 3


def half_done(workers):
    """A topic of ten records, of which 4 and 7 to 9 are still to run."""
    topic = workers.broker.create_topic()
    workers.broker.produce(topic, numbered(10, keys=10))
    commit = make_commit(lambda _: {reader_id("app_under_test.work"): Progress(4, 7, [4, 5])}, 4000)
    workers.broker.set_offsets(workers.group, topic, {0: (commit.offset, commit.metadata)})
    return topic


@pytest.mark.parametrize("reset", ["earliest", "latest"])
def test_a_worker_resumes_from_its_commit_once_the_coordinator_has_loaded(proxy, workers, reset):
    topic = half_done(workers)
    proxy.refusals += A_RESTART
    worker = workers.start(STICKY, topic=topic, settings={"consumer_auto_offset_reset": reset})
    workers.wait_committed(topic)
    assert sorted(offsets_run(workers, worker)) == [4, 7, 8, 9]
    assert not proxy.refusals


def test_a_worker_that_may_not_read_its_commits_surrenders(proxy, workers):
    topic = half_done(workers)
    proxy.refusals += [GROUP_AUTHORIZATION_FAILED] * 1000
    worker = workers.start(STICKY, topic=topic, settings={"consumer_auto_offset_reset": "latest"})
    assert worker.wait() == 70
    assert "GroupAuthorizationFailedError" in worker.log()
    assert not workers.events("start")
    assert workers.committed(topic) == {0: 4}


def test_a_redrive_keeps_its_place_while_kafka_is_in_trouble(proxy, workers):
    kafka = workers.broker
    topic, dead = kafka.create_topic(), kafka.create_topic()
    facts = {"version": "1", "topic": topic, "partition": "0"}
    headers = {f"faust-ext-{name}": fact.encode() for name, fact in facts.items()}
    kafka.produce(dead, [("key", n, 0, headers) for n in range(3)])
    kafka.set_offsets(f"{workers.group}-ext-redrive", dead, {0: 2})
    ext = Ext(workers, topic=topic)

    proxy.refusals += [GROUP_AUTHORIZATION_FAILED]
    assert "GroupAuthorizationFailedError" in ext.refusal("redrive", dead)
    proxy.topic_errors = {topic: LEADER_NOT_AVAILABLE}
    assert "Try again" in ext.refusal("redrive", dead, "--pass-over")

    proxy.topic_errors = {"__consumer_offsets": UNLISTED}
    proxy.search_refusals += [COORDINATOR_NOT_AVAILABLE]
    proxy.refusals += A_RESTART
    ext("redrive", dead)
    assert [record.json for record in kafka.read(topic)] == [2]
    assert proxy.refusals == proxy.search_refusals == []
