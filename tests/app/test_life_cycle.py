"""Services that start slowly, agents that start late, and apps that stop themselves."""

import subprocess
import sys

import pytest

from tests.support.client import unique

HEAD = """
import asyncio, os, sys
import faust
from mode import Service
from tests.support.app import TOPIC, faust_ext, flag, handling, make_app, note, until_flag
app = make_app()
ext = faust_ext.install(app)
"""

SLOW_SERVICE = """
pool = None
jobs = app.channel()

@app.service
class Pool(Service):
    async def on_start(self):
        global pool
        await jobs.put("job")
        note("opening")
        await until_flag("open")
        pool = "open"

@app.task
async def report():
    while True:
        health = ext.health()
        note("health", ready=health.ready, named="service Pool" in str(health.reasons))
        await asyncio.sleep(0.2)

async def body(stream):
    async for value in stream:
        note("ran", pool=pool)

ext.agent(app.topic(TOPIC), name="ours")(body)
ext.agent(jobs, name="channel")(body)
app.agent(app.topic(TOPIC), name="plain")(body)
"""

HOST = """
async def host():
    app.conf.web_enabled = False
    await app.start()
    await app.wait_until_stopped()
    await app.stop()
    note("host lives", status=ext.health().status)

app.loop.run_until_complete(host())
"""


def numbered(kafka, count, topic=None):
    topic = topic or kafka.create_topic()
    kafka.produce(topic, [("key", n) for n in range(count)])
    return topic


def test_records_wait_for_a_slow_service_and_health_names_it(kafka, workers):
    topic = numbered(kafka, 3)
    workers.start(HEAD + SLOW_SERVICE, topic=topic, settings={"ext_slow_record_timeout": 1})
    workers.wait_until(lambda: workers.events("ran") or workers.events("health", named=True))
    assert not workers.events("ran")
    assert not workers.events("health", ready=True)
    workers.set_flag("open")
    workers.wait_events("ran", 7, pool="open")
    workers.wait_committed(topic)
    workers.wait_events("health", ready=True, named=False)


WAITS_FOR_AN_AGENT = """
seen = asyncio.Event()

@ext.agent(app.topic(TOPIC))
async def double(stream):
    async for value in stream:
        seen.set()
        yield value * 2

@app.service
class Warm(Service):
    async def on_start(self):
        if os.environ["HOW"] == "ask":
            assert await double.ask(21) == 42
        await seen.wait()
        note("started")
"""


@pytest.mark.parametrize(("how", "limit"), [("ask", 300), ("unseen", 2)])
def test_a_service_that_waits_for_an_agent_still_starts(kafka, workers, how, limit):
    topic, replies = numbered(kafka, 1), unique("replies")
    settings = {"ext_stall_timeout": limit, "reply_to": replies}
    app = HEAD + WAITS_FOR_AN_AGENT
    worker = workers.start(app, topic=topic, settings=settings, env={"HOW": how})
    workers.wait_events("started", timeout=40)
    workers.wait_committed(topic)
    if how == "ask":
        workers.wait_committed(replies)
    else:
        assert "The service Warm has not started in 2 s" in worker.log()


GIVES_UP_ASKING = """
gave_up = asyncio.Event()

@ext.agent(app.topic(TOPIC))
async def double(stream):
    async for value in stream:
        await gave_up.wait()
        yield value * 2

@app.task
async def ask_twice():
    promise = await double.ask_nowait(1, key="k", reply_to=app.conf.reply_to, force=True)
    await app._reply_consumer.add(promise.correlation_id, promise)
    promise.cancel()
    gave_up.set()
    note("answered", value=await double.ask(21, key="k"))
"""


def test_a_reply_to_a_cancelled_ask_is_ignored(kafka, workers):
    settings = {"reply_to": unique("replies"), "reply_create_topic": True}
    workers.start(HEAD + GIVES_UP_ASKING, topic=kafka.create_topic(), settings=settings)
    workers.wait_events("answered", value=42)


LATE_AGENTS = """
def reader(name):
    async def body(stream):
        async for value in stream:
            if value == "fatal" and name == "late plain":
                sys.exit(3)
            note("ran", agent=name, value=value)
    return body

ext.agent(app.topic(TOPIC), name="early")(reader("early"))

@app.task
async def add_agents():
    for name, define, topic in [
        ("old topic", ext.agent, TOPIC),
        ("new topic", ext.agent, os.environ["OTHER"]),
        ("late plain", app.agent, TOPIC),
    ]:
        await until_flag(name)
        await define(app.topic(topic), name=name)(reader(name)).start()
        await app.topic(TOPIC).send(key="key", value=f"after {name}")
"""


def test_agents_that_start_while_the_worker_runs_read_and_are_watched(kafka, workers):
    topic, other = numbered(kafka, 2), numbered(kafka, 3)
    worker = workers.start(HEAD + LATE_AGENTS, topic=topic, env={"OTHER": other})
    workers.wait_committed(topic)

    workers.set_flag("old topic")
    workers.wait_events("ran", agent="old topic", value="after old topic", timeout=30)
    workers.set_flag("new topic")
    workers.wait_committed(other, timeout=30)
    assert [each["value"] for each in workers.events("ran", agent="new topic")] == [0, 1, 2]
    workers.set_flag("late plain")
    workers.wait_events("ran", agent="late plain", value="after late plain")
    workers.wait_committed(topic)
    assert len(workers.events("ran", agent="early")) == 5

    kafka.produce(topic, [("key", "fatal")])
    assert worker.wait() == 70
    assert workers.committed(topic) == {0: 5}


STOPS = """
WHO = os.environ["WHO"]
reached = asyncio.Event()

@(app.agent if WHO == "plain" else ext.agent)(app.topic(TOPIC))
async def work(stream):
    async for value in stream:
        if value == 2:
            if WHO in ("task", "view"):
                reached.set()
                while not app.should_stop:
                    await asyncio.sleep(0.01)
            else:
                await app.stop()
            if WHO == "returns":
                return
        note("ran", value=value)

@app.task
async def stopper():
    await reached.wait()
    if WHO == "view":
        await app.http_client.get(f"http://127.0.0.1:{app.conf.web_port}/stop")
    else:
        await app.stop()

@app.page("/stop")
async def stop_page(web, request):
    await app.stop()
    return web.text("stopped")

@app.on_before_shutdown.connect
async def stops_again(app, **kwargs):
    await app.stop()
    note("shut down")
"""


@pytest.mark.parametrize("who", ["body", "returns", "plain", "task", "view"])
def test_stopping_the_app_from_inside_drains_the_worker_and_exits_cleanly(kafka, workers, who):
    topic = numbered(kafka, 6)
    settings = {"ext_drain_timeout": 60, "broker_commit_interval": 60}
    worker = workers.start(
        HEAD + STOPS, topic=topic, env={"WHO": who}, settings=settings, web=who == "view"
    )
    assert worker.wait(45) == 0
    done = 2 if who == "returns" else 3
    assert [each["value"] for each in workers.events("ran")] == list(range(done))
    assert workers.committed(topic) == {0: done}
    assert workers.events("shut down")
    assert kafka.members(workers.group) == {}


def test_an_embedded_app_that_stops_itself_drains_and_its_host_lives(kafka, workers, tmp_path):
    topic = numbered(kafka, 6)
    module, env = workers._prepare(HEAD + STOPS + HOST, tmp_path, topic, None, {"WHO": "body"})
    host = subprocess.run(
        [sys.executable, "-m", module], cwd=tmp_path, env=env, timeout=45, capture_output=True
    )
    assert host.returncode == 0, host.stderr
    assert workers.events("host lives", status="ok")
    assert workers.committed(topic) == {0: 3}
    assert kafka.members(workers.group) == {}
