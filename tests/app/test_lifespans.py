"""``@ext.lifespan``, however the app is run."""

import subprocess
import sys

import faust
import pytest

import faust_ext
from tests.e2e.apps import HEAD, numbered
from tests.support.promises import check_nothing_lost

APP = (
    HEAD
    + """
WHAT = os.environ.get("WHAT", "")

def add(name):
    @ext.lifespan
    async def lifespan():
        note("entering", name=name)
        if WHAT == f"{name} fails":
            raise ConnectionRefusedError("no database")
        await asyncio.sleep(600 if WHAT == f"{name} hangs" else 0.2)
        note("entered", name=name)
        yield
        await asyncio.sleep(600 if WHAT == f"{name} hangs on the way out" else 0)
        note("left", name=name)

add("outer")
add("inner")

@ext.agent(topic, retry=Retry(attempts=1), on_failure="crash")
async def work(stream):
    async for value in stream:
        with handling():
            assert WHAT != "surrender"
            if value["stuck"]:
                await until_flag(value["stuck"])
                await asyncio.sleep(0.3)
"""
)
HOST = """
async def main():
    try:
        await app.start()
    except ConnectionRefusedError:
        note("refused")
    else:
        await until_flag("stop")
        await app.stop()
app.loop.run_until_complete(main())
"""
ENTERED = ["entering outer", "entered outer", "entering inner", "entered inner"]


def story(workers):
    return [f"{event['event']} {event.get('name', '')}".strip() for event in workers.events()]


@pytest.fixture
def topic(broker):
    broker.produce(topic := broker.create_topic(), numbered(1, 1, stuck=[0]))
    return topic


def test_they_nest_around_the_first_record_and_the_last_drain(workers, topic):
    worker = workers.start(APP, topic=topic)
    workers.wait_events("start")
    worker.signal(15)
    worker.wait_log("Stopping")
    workers.set_flag("go")
    assert worker.wait() == 0
    assert story(workers) == [*ENTERED, "start", "done", "left inner", "left outer"]


def test_one_that_fails_to_enter_fails_the_start_with_its_error(workers, topic):
    worker = workers.start(APP, topic=topic, env={"WHAT": "inner fails"})
    assert worker.wait() == 1
    assert "ConnectionRefusedError: no database" in worker.log()
    assert story(workers) == [*ENTERED[:3], "left outer"]


def test_a_stop_does_not_wait_for_one_that_is_being_entered(workers, topic):
    worker = workers.start(APP, topic=topic, env={"WHAT": "inner hangs"})
    workers.wait_events("entering", name="inner")
    assert worker.stop() == 0
    assert story(workers) == [*ENTERED[:3], "left outer"]


def test_one_that_hangs_on_the_way_out_is_cancelled_and_the_next_is_left(workers, topic):
    workers.set_flag("go")
    launch = {"env": {"WHAT": "inner hangs on the way out"}}
    worker = workers.start(APP, topic=topic, settings={"ext_surrender_timeout": 6}, **launch)
    workers.wait_committed(topic)
    assert worker.stop() == 0
    assert story(workers)[-2:] == ["done", "left outer"]


def test_they_are_left_at_a_surrender(workers, topic):
    assert workers.start(APP, topic=topic, env={"WHAT": "surrender"}).wait() == 70
    assert story(workers)[-2:] == ["left inner", "left outer"]


@pytest.mark.parametrize(
    ("what", "wanted"),
    [
        ("", [*ENTERED, "start", "done", "left inner", "left outer"]),
        ("inner fails", [*ENTERED[:3], "left outer", "refused"]),
    ],
)
def test_in_an_embedded_app(workers, topic, tmp_path, what, wanted):
    workers.set_flag("go")
    module, env = workers._prepare(APP + HOST, tmp_path, topic, None, {"WHAT": what})
    with subprocess.Popen([sys.executable, "-m", module], cwd=tmp_path, env=env) as host:
        try:
            workers.wait_events("refused" if what else "done")
            workers.set_flag("stop")
            assert host.wait(60) == 0
        finally:
            host.kill()
    assert story(workers) == wanted


CLIENTS = (
    HEAD
    + """
import contextlib
is_open = False

@contextlib.asynccontextmanager
async def client():
    global is_open
    is_open = True
    try:
        yield
    finally:
        is_open = False
        note("closed")
        await asyncio.sleep(1)

async def keep_alive():
    await until_flag("break")
    raise OSError("the keep-alive failed")

@ext.lifespan
async def clients():
    async with client(), asyncio.TaskGroup() as group:
        task = group.create_task(keep_alive())
        yield
        task.cancel()
        await (await app.topic(TOPIC + "-out").send(value="goodbye"))

@app.task
async def poll():
    while True:
        note("polled", is_open=is_open)
        await asyncio.sleep(0.05)

@ext.agent(topic, retry=Retry(attempts=1), on_failure="skip", ordering="partition")
async def work(stream):
    async for value in stream:
        with handling():
            await asyncio.sleep(0.02)
            assert is_open
"""
)
needs_task_groups = pytest.mark.skipif(sys.version_info < (3, 11), reason="needs TaskGroup")


@needs_task_groups
def test_no_record_is_given_up_while_a_failed_one_closes_its_clients(kafka, workers):
    records = kafka.produce(topic := kafka.create_topic(), numbered(2000, 10))
    worker = workers.start(CLIENTS, topic=topic)
    workers.wait_events("done", 10)
    workers.set_flag("break")
    assert worker.wait() == 70
    assert "the keep-alive failed" in worker.log()
    check_nothing_lost(records, workers.events(), committed=workers.committed(topic))


@needs_task_groups
def test_it_can_send_as_it_is_left_and_tasks_have_ended_by_then(kafka, workers):
    topic = kafka.create_topic()
    kafka.create_topic(name=f"{topic}-out")
    worker = workers.start(CLIENTS, topic=topic)
    workers.wait_events("polled")
    assert worker.stop() == 0
    assert [record.json for record in kafka.read(f"{topic}-out")] == ["goodbye"]
    assert workers.events("closed")
    assert workers.events("polled", is_open=False) == []


SANDBOXED = """
import faust, faust_ext, pathlib
app = faust.App("shop", broker="kafka://127.0.0.1:1")
ext = faust_ext.install(app)
@ext.lifespan
async def prices():
    global PRICE
    PRICE = 3
    yield
    pathlib.Path(__file__).with_name("left").touch()
@ext.agent(app.topic("in"), sink=[faust_ext.FirehoseSink("out")])
async def work(stream):
    async for value in stream:
        yield {"cost": value * PRICE}
"""


def test_in_the_sandbox_of_run_app_and_ext_dev(run_app, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "priced.py").write_text(SANDBOXED)
    assert run_app("priced", {"in": [("k", 2)]}).events("out") == [{"cost": 6}]
    assert (tmp_path / "left").exists()


async def no_yield():
    pass


async def wants_an_argument(app):
    yield


@pytest.mark.parametrize("function", [no_yield, wants_an_argument, "text"])
def test_anything_but_an_async_generator_is_refused(function):
    with pytest.raises(faust_ext.ConfigurationError, match="lifespan"):
        faust_ext.install(faust.App("shop")).lifespan(function)
