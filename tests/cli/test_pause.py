"""``ext pause`` and ``ext resume``."""

from tests.cli.commands import Ext, fetch, wait_status
from tests.e2e.apps import HEAD, REPORT, numbered, wait_reason
from tests.support.promises import check_lane_order, check_nothing_lost

STALL = 1.5
APP = (
    HEAD.replace("make_app()", f"make_app(ext_control=True, ext_stall_timeout={STALL})")
    + REPORT
    + """
@ext.agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            pass

@ext.agent(topic)
async def other(stream):
    async for value in stream:
        with handling("other"):
            pass

@app.agent(topic)
async def plain(stream):
    async for value in stream:
        pass
"""
)


def test_a_paused_agent_starts_nothing_on_any_worker_until_it_is_resumed(kafka, workers):
    topic = kafka.create_topic(partitions=2)
    ext = Ext(workers, APP, topic=topic)
    first = workers.start(APP, topic=topic, web=True).wait_ready()
    assert "app_under_test.work" in ext.refusal("pause", "wrok")
    assert "plain agent" in ext.refusal("pause", "plain")
    ext("pause", "work")
    wait_reason(workers, "work has been paused by an operator")
    assert ext.json("status")["paused_agents"] == ["app_under_test.work"]

    records = kafka.produce(topic, numbered(200, 20))
    workers.wait_events("done", 200, agent="other")
    second = workers.start(APP, topic=topic, web=True)
    workers.wait_members(2)
    assert first.stop() == 0
    workers.wait_events("report", len(workers.events("report")) + 20 * STALL)
    metrics = fetch(f"{second.url}/ext/metrics")[1].splitlines()
    assert sorted(line[-3:] for line in metrics if line.startswith("faust_ext_agent_paused")) == [
        "0.0",
        "1.0",
    ]
    assert workers.events("start", agent="agent") == []

    ext("resume", "work")
    workers.wait_committed(topic)
    wait_status(workers, second, lambda status: status["health"]["status"] == "ok")
    assert "no paused agent" in ext.refusal("resume", "work")
    check_nothing_lost(records, workers.events(), agents=("agent", "other"))
    check_lane_order(records, workers.events())
