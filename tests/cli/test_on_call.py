"""An operator's commands against real workers on Apache Kafka."""

from tests.cli.commands import BARE_APP, Ext, fetch, states, wait_status
from tests.support.net import free_port
from tests.support.promises import check_lane_order, check_nothing_lost

APP = """
from tests.support.app import TOPIC, faust_ext, flag, handling, make_app, until_flag
app = make_app(ext_control=True, ext_status_token="open sesame")
ext = faust_ext.install(app)
retry = faust_ext.Retry(attempts=2, initial=0.05, maximum=0.2)
@ext.agent(app.topic(TOPIC), name="work", retry=retry, sink=[faust_ext.FirehoseSink("out")])
async def work(stream):
    async for value in stream:
        with handling():
            if value.get("bad") and not flag("mended"):
                raise ValueError("card \\x1b[2J declined")
            if value.get("hangs"):
                await until_flag("mended")
        yield value
"""


def test_a_stuck_key_is_found_paused_across_restart_and_rebalance_and_resumed(
    kafka, workers, firehose_double
):
    topic = kafka.create_topic()
    values = [{"n": n, "key": f"key{n % 10}", "bad": n == 13} for n in range(100)]
    records = kafka.produce(topic, [(value["key"], value) for value in values])
    launch = {"topic": topic, "env": firehose_double.env}
    ext = Ext(workers, APP, **launch)
    first = workers.start(APP, web=True, **launch)
    wait_status(workers, first, lambda status: states(status) == ["parked"])
    firehose_double.wait_for(91, timeout=90)

    (row,) = workers.wait_until(
        lambda: [row for row in ext.json("status")["partitions"] if row["true_lag"] == 9]
    )
    assert (row["committed"], row["end"], row["lag"]) == (13, 100, 87)
    live = ext("status", "--url", first.url)
    (line,) = [line for line in live.splitlines() if line.startswith("parked")]
    assert line.split()[:6] == ["parked", "key3", "work", topic, "0", "13"]
    assert line.endswith(r"ValueError: card \x1b[2J declined")

    ext("pause-key", "key3")
    wait_status(workers, first, lambda status: states(status) == ["paused"])
    assert first.stop() == 0
    assert "key3" in ext("status")

    workers.set_flag("mended")
    second = workers.start(APP, web=True, **launch)
    later = [{"n": 100, "key": "key3"}, {"n": 101, "key": "key4"}]
    records += kafka.produce(topic, [(value["key"], value) for value in later])
    workers.wait_events("done", offset=101)
    wait_status(workers, second, lambda status: states(status) == ["paused"])
    third = workers.start(APP, web=True, **launch).wait_ready()
    assert second.stop() == 0
    wait_status(workers, third, lambda status: states(status) == ["paused"])
    assert {event["pid"] for event in workers.events("start", key="key3")} == {first.pid}
    assert workers.committed(topic) == {0: 13}

    assert "not paused" in ext.refusal("resume-key", "key33")
    ext("resume-key", "key3")
    workers.wait_committed(topic)
    assert third.stop() == 0
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())
    by_key = sorted(firehose_double.events("out"), key=lambda value: value["key"])
    assert by_key == sorted(values + later, key=lambda value: value["key"])


def test_a_skip_passes_over_one_record_and_not_again_after_a_rewind(
    kafka, workers, firehose_double
):
    topic = kafka.create_topic()
    values = [{"n": 0}, {"n": 1, "bad": True}, {"n": 2, "hangs": True}, {"n": 3}]
    kafka.produce(topic, [("key", value) for value in values])
    launch = {"topic": topic, "env": firehose_double.env}
    ext = Ext(workers, APP, **launch)
    worker = workers.start(APP, **launch)
    workers.wait_committed(topic, {0: 1})

    assert "already done" in ext.refusal("skip", topic, 0, 0)
    assert "no offset 4 yet" in ext.refusal("skip", topic, 0, 4)
    assert "partitions 0 to 0" in ext.refusal("skip", topic, 1, 1)
    ext("skip", topic, 0, 3)
    assert ext.json("status")["skips"] == [{"topic": topic, "partition": 0, "offset": 3}]
    ext("skip", topic, 0, 3, "--cancel")
    ext("skip", topic, 0, 1)
    workers.wait_events("start", offset=2)
    ext("skip", topic, 0, 2)
    workers.wait_committed(topic)
    assert worker.stop() == 0
    assert [value["n"] for value in firehose_double.events()] == [0, 3]

    workers.set_flag("mended")
    kafka.set_offsets(workers.group, topic, {0: 0})
    workers.start(APP, **launch)
    workers.wait_committed(topic)
    assert [value["n"] for value in firehose_double.events()] == [0, 3, 0, 1, 2, 3]


KEYED_APP = """
from tests.support.app import TOPIC, faust_ext, handling, make_app
app = make_app(ext_control=True)
ext = faust_ext.install(app)
agents = {"user": {"key": lambda v: v["user"]}, "log": {"ordering": "partition"}}
for name, options in agents.items():
    @ext.agent(app.topic(TOPIC), name=name, **options)
    async def work(stream, name=name):
        async for value in stream:
            with handling(name):
                pass
"""


def test_a_pause_names_a_binary_key_or_what_the_key_function_returns(kafka, workers):
    topic = kafka.create_topic()
    ext = Ext(workers, KEYED_APP, topic=topic)
    assert "Start a worker" in ext.refusal("pause-key", "0")
    worker = workers.start(KEYED_APP, topic=topic, web=True)
    wait_status(workers, worker, lambda status: status["flowing"])
    kafka.produce(f"{workers.group}-ext-control", [(b"junk", b"from another program")])
    ext("pause-key", "0")
    ext("pause-key", "--hex", "ff00")
    wait_status(workers, worker, lambda status: status["controls"]["paused_count"] == 2)
    kafka.produce(topic, [("a", {"user": 0}), ("a", {"user": 1}), (b"\xff\0", {"user": 2})])
    wait_status(workers, worker, lambda status: states(status) == ["paused"] * 3)
    workers.wait_events("done", 3)
    done = {(event["agent"], event["offset"]) for event in workers.events("done")}
    assert done == {("user", 1), ("log", 0), ("log", 1)}


def test_commands_say_plainly_what_is_wrong(embedded, workers):
    ext = Ext(workers, topic=embedded.create_topic())
    assert "ext_control is off" in ext.refusal("pause-key", "a")
    assert "not hexadecimal" in ext.refusal("pause-key", "--hex", "xyz", code=2)
    assert "not HOST:PORT" in ext.refusal("--broker", "", "status", code=2)
    address = embedded.address
    embedded.embedded.stop()
    assert "Check the broker's address" in ext.refusal("status")
    assert "No worker answers" in ext.refusal("health", "--url", address)


def test_health_tells_alive_from_ready(embedded, workers):
    app = (
        BARE_APP
        + """
import asyncio, mode
class NeverStarts(mode.Service):
    async def on_start(self):
        await asyncio.Event().wait()
app.add_dependency(NeverStarts())
"""
    )
    topic, port = embedded.create_topic(), free_port()
    url, ext = f"http://127.0.0.1:{port}", Ext(workers, topic=topic)
    workers.start(app, topic=topic, settings={"ext_health_port": port})
    workers.wait_until(lambda: fetch(f"{url}/ext/live")[0])
    assert ext.json("health", "--url", url)["live"] is True
    not_ready = ext.run("health", "--ready", "--url", url)
    assert (not_ready.returncode, not_ready.stdout[:9]) == (1, "not ready")
    assert "serves only health" in ext.refusal("status", "--url", url)
