"""The release takes over what only the present code writes."""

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
