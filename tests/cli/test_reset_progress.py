from tests.cli.commands import Ext

APP = """
from tests.support.app import TOPIC, faust_ext, handling, make_app
app = make_app()
ext = faust_ext.install(app)
causal = faust_ext.Causal(position=lambda v: v["at"], after=lambda v: v.get("after"))
for name in ("ledger", "audit"):
    @ext.agent(app.topic(TOPIC), name=name, causal=causal)
    async def work(stream, name=name):
        async for value in stream:
            with handling(name):
                pass
"""


def test_after_a_rewind_and_a_reset_records_wait_for_their_causes_again(kafka, workers):
    topic = kafka.create_topic()
    values = [{"at": ["old", 1]}, {"at": ["b", 1], "after": [["a", 1], ["old", 1]]}]
    kafka.produce(topic, [(v["at"][0], v) for v in [*values, {"at": ["a", 1]}]])
    ext = Ext(workers, APP, topic=topic)
    first = workers.start(APP, topic=topic)
    workers.wait_committed(topic)
    assert "Stop them all" in ext.refusal("reset-progress")
    assert first.stop() == 0
    kafka.set_offsets(workers.group, topic, {0: 1})

    assert "Choose from: audit, ledger" in ext.refusal("reset-progress", "--agent", "leger")
    everything = ext.json("reset-progress", "--all", "--dry-run")
    assert everything["forgotten"] == {"audit": 3, "ledger": 3}
    one = ext.json("reset-progress", "--agent", "ledger")
    assert (one["forgotten"], one["kept"]) == ({"ledger": 2}, 1)
    assert ext.json("reset-progress")["forgotten"] == {"audit": 2}

    second = workers.start(APP, topic=topic)
    workers.wait_committed(topic)
    for agent in ("ledger", "audit"):
        assert [e["key"] for e in workers.events("start", pid=second.pid, agent=agent)] == [
            "a",
            "b",
        ]
