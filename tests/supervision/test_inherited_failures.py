"""Keys that were failing under an earlier owner are no sign of a broken host."""

import pytest

from faust_ext.core.offsets.checkpoint import make_commit, reader_id
from faust_ext.core.offsets.progress import Progress
from tests.e2e.apps import HEAD, REPORT, wait_reason
from tests.engine.rig import Cluster
from tests.support.wait import in_loop

STALL = 1.5
APP = (
    HEAD
    + REPORT
    + """
@ext.agent(topic, retry=Retry(attempts=1))
async def work(stream):
    async for value in stream:
        if value == "bad" or os.environ.get("BROKEN"):
            await asyncio.sleep(0.2)
            raise OSError("no route")
"""
)
BAD = [(f"bad{n}", "bad") for n in range(25)]
GOOD = [(f"good{n}", "good") for n in range(25)]


@pytest.mark.parametrize(
    ("records", "settings"),
    [(BAD + GOOD, {}), (GOOD + BAD, {}), (BAD + GOOD, {"ext_max_checkpoint_chars": 0})],
    ids=["others passed them", "at the end of the log", "checkpoints off"],
)
def test_successors_stay_up_with_parked_keys_until_new_ones_fail(kafka, workers, records, settings):
    topic = kafka.create_topic()
    kafka.produce(topic, records)
    for stall in (300, STALL, STALL):
        worker = workers.start(APP, topic=topic, settings=settings | {"ext_stall_timeout": stall})
        wait_reason(workers, "25 parked keys")
        if stall == STALL:
            # Reports come ten times a second.
            workers.wait_events("report", len(workers.events("report")) + 20 * STALL)
        if len(workers.started) < 3:
            assert worker.stop() == 0
    kafka.produce(topic, [(f"new{n}", "bad") for n in range(20)])
    assert worker.wait() == 70
    assert "20 keys have begun to fail" in worker.log()


def test_a_surrender_over_failures_is_not_repeated_until_a_record_has_succeeded(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, GOOD)
    launch = {"topic": topic, "settings": {"ext_stall_timeout": STALL}}

    def surrender():
        worker = workers.start(APP, **launch, env={"BROKEN": 1})
        assert worker.wait() == 70
        assert "25 keys have begun to fail" in worker.log()

    surrender()
    for _ in range(2):
        worker = workers.start(APP, **launch, env={"BROKEN": 1})
        wait_reason(workers, "Retry(outage=)")
        workers.wait_events("report", len(workers.events("report")) + 20 * STALL)
        assert worker.stop() == 0
    worker = workers.start(APP, **launch)
    workers.wait_committed(topic)
    assert worker.stop() == 0
    kafka.produce(topic, GOOD)
    surrender()


async def fresh_failures_of_a_successor(cluster):
    successor = await cluster.start(0)
    await successor.run(failing=range(len(cluster.logs[0])))
    cluster.close()
    return successor.stage.failures.fresh


def cluster_of(directory, keys):
    cluster = Cluster(directory)
    for n in range(keys):
        cluster.produce({}, key=b"%d" % n)
    return cluster


@in_loop
async def test_records_that_were_only_slow_count_when_they_fail_on_the_next_host(tmp_path):
    cluster = cluster_of(tmp_path, 30)
    worker = await cluster.start(0)
    worker.fetch(0)
    *_, last = iter(worker.draw, None)
    worker.stage.dispatcher.succeed(last, 0.0)
    worker.commit(0)
    assert await fresh_failures_of_a_successor(cluster) == 29


@in_loop
async def test_parked_keys_that_do_not_fit_in_the_checkpoint_are_known_too(tmp_path):
    cluster = cluster_of(tmp_path, 3000)
    worker = await cluster.start(0)
    await worker.run(failing={n * n % 2999 for n in range(3000)})
    assert len(worker.commit(0, limit=100).metadata) <= 100
    successor = await cluster.start(0)
    await successor.run(failing={job.record.offset for job in worker.stage.failures.parked})
    assert (len(successor.stage.failures.parked), successor.stage.failures.fresh) == (1500, 0)
    assert await fresh_failures_of_a_successor(cluster) < 20


@in_loop
async def test_what_a_checkpoint_with_no_mark_left_behind_does_not_count(tmp_path):
    cluster = cluster_of(tmp_path, 30)
    progress = {reader_id("agent"): Progress(0, 26, [0, 25])}
    cluster.commits[0] = make_commit(lambda by_key: progress, 4096)
    assert await fresh_failures_of_a_successor(cluster) == 4
