"""The release takes over what only the present code writes."""

from tests.consumer import apps as large
from tests.support.promises import check_nothing_lost
from tests.upgrade.versions import HEAD

APP = (
    HEAD.replace("make_app(", "make_app(ext_control=True, ext_max_consecutive_disposals=3, ")
    + """
@ext.agent(topic, name="work", concurrency=1, retry=Retry(attempts=1), on_failure="skip")
async def work(stream):
    async for value in stream:
        with handling():
            assert value == "good" or flag("mended")
"""
)


def test_the_release_reads_past_a_surrender_mark_and_a_paused_agent(
    kafka, workers, released, present
):
    topic = kafka.create_topic()
    kafka.produce(topic, [(f"key{n}", "bad") for n in range(10)])
    assert present.start(workers, APP, topic=topic).wait() == 70
    assert workers.committed(topic) == {0: 3}
    present.ext(workers, APP, "pause", "work", topic=topic)
    workers.set_flag("mended")
    old = released.start(workers, APP, topic=topic)
    workers.wait_committed(topic)
    assert [event["offset"] for event in workers.events("done", pid=old.pid)] == [*range(3, 10)]
    assert "Ignoring the checkpoint" not in old.log()


def test_the_release_reads_the_summary_of_a_large_checkpoint(kafka, workers, released, present):
    topic = kafka.create_topic()
    records, healthy = large.produce_some_stuck(kafka, topic)
    app = large.APP.replace(large.HEAD, HEAD + "OPTIONS = {}\n")
    new = present.start(workers, app, topic=topic, settings=large.SETTINGS)
    workers.wait_events("done", healthy)
    assert new.stop() == 0
    assert kafka.read(f"{workers.group}-ext-checkpoints")

    workers.set_flag("mended")
    old = released.start(workers, app, topic=topic, settings=large.SETTINGS)
    workers.wait_committed(topic)
    assert "Ignoring the checkpoint" not in old.log()
    assert len(workers.events("done")) < large.COUNT + healthy - 10
    check_nothing_lost(records, workers.events())
