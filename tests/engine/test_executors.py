"""A lane stays held until what its attempt started in an executor has really ended."""

import signal

import pytest

from tests.e2e.apps import HEAD, REPORT, wait_reason

#: The first save of each key's first record blocks until the flag "go" is set.
SAVING = (
    HEAD
    + REPORT
    + """
import contextlib, multiprocessing, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from asgiref.sync import sync_to_async

threads, single = ThreadPoolExecutor(4), ThreadPoolExecutor(1)
processes = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
seen = set()

def save(key, n, slow):
    note("began", key=key, n=n)
    while slow and not flag("go"):
        time.sleep(0.02)
    note("saved", key=key, n=n)

def in_pool(pool, *args):
    return asyncio.get_running_loop().run_in_executor(pool, save, *args)

async def fail_if(slow, key):
    while slow and not flag(f"began {key}"):
        await asyncio.sleep(0.02)
    if slow:
        raise OSError("a sibling failed")

async def run(key, n):
    args = key, n, key not in seen and key != "quick" and not os.environ.get("SECOND")
    seen.add(key)
    if key in ("to_thread", "quick"):
        await asyncio.to_thread(save, *args)
    elif key == "threads":
        await in_pool(threads, *args)
    elif key == "processes":
        await in_pool(processes, *args)
    elif key == "asgiref":
        await sync_to_async(save)(*args)
    elif key == "swallowed":
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(in_pool(threads, *args), 0.2 if args[2] else None)
    elif key == "swallowed gather":
        with contextlib.suppress(OSError):
            await asyncio.gather(asyncio.to_thread(save, *args), fail_if(args[2], key))
    elif key == "gather":
        first = in_pool(single, *args)
        queued = [in_pool(single, "queued", n, False)] if args[2] else []
        await asyncio.gather(first, *queued, fail_if(args[2], key))
    elif key == "background":
        in_pool(threads, *args)

@app.task
async def warm_up():
    await in_pool(processes, "warm", 0, False)
"""
)

SINGLY = (
    SAVING
    + """
@ext.agent(topic, retry=Retry(attempts=100, initial=0.01, maximum=0.1), **OPTIONS)
async def work(stream):
    async for key, n in stream:
        await run(key, n)
"""
)
IN_BATCHES = (
    SAVING
    + """
@ext.agent(topic, **OPTIONS)
async def work(stream):
    async for batch in stream.take(3, within=0.1):
        for key, n in batch:
            await asyncio.create_task(run(key, n))
"""
)

HELD = ["to_thread", "threads", "processes", "asgiref", "swallowed", "gather", "swallowed gather"]


def records(*keys):
    return [(key, [key, n]) for n in range(3) for key in keys]


def saved(workers, key):
    return [event["n"] for event in workers.events("saved", key=key)]


@pytest.mark.parametrize("loop", ["aio", "uvloop"])
def test_a_key_waits_for_its_thread_and_other_keys_do_not(kafka, workers, loop):
    topic = kafka.create_topic()
    options = {"OPTIONS": "dict(timeout=1.5, concurrency=2)", "FAUST_LOOP": loop}
    check = '\n@app.task\nasync def tell(): note("loop", kind=type(app.loop).__module__)\n'
    worker = workers.start(SINGLY + check, topic=topic, env=options)
    workers.wait_events("saved", key="warm")
    assert ("uvloop" in workers.events("loop")[0]["kind"]) == (loop == "uvloop")
    kafka.produce(topic, records(*HELD, "background"))
    for key in HELD:
        workers.wait_events("began", key=key)
        workers.set_flag(f"began {key}")
    workers.wait_events("saved", 2, key="background")
    kafka.produce(topic, records("quick"))
    workers.wait_events("saved", 3, key="quick")
    workers.wait_until(
        lambda: (
            any(saved(workers, key) for key in HELD)
            or f"{len(HELD)} attempts" in str(workers.events("report")[-1])
        )
    )
    assert {key: saved(workers, key) for key in HELD} == {key: [] for key in HELD}
    wait_reason(workers, f"{len(HELD)} attempts whose key is held by a thread")
    assert workers.committed(topic).get(0, 0) == 0

    workers.set_flag("go")
    workers.wait_committed(topic)
    for key in HELD:
        assert saved(workers, key) == ([0, 1, 2] if "swallowed" in key else [0, 0, 1, 2]), key
    assert saved(workers, "queued") == []
    assert worker.stop() == 0


def test_a_batch_keeps_its_lanes_until_its_thread_ends(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, records("to_thread"))
    workers.start(IN_BATCHES, topic=topic, env={"OPTIONS": "dict(timeout=1)"})
    wait_reason(workers, "held by a thread")
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert saved(workers, "to_thread") == [0, 0, 1, 2]


def test_a_thread_that_never_ends_is_a_stall_though_other_keys_succeed(kafka, workers):
    app = (
        SINGLY
        + """
@app.timer(0.1)
async def keep_sending():
    await topic.send(key="quick", value=["quick", 0])
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, records("to_thread"))
    settings = {"ext_stall_timeout": 2}
    worker = workers.start(app, topic=topic, settings=settings, env={"OPTIONS": "dict(timeout=1)"})
    assert worker.wait() == 70
    assert "an agent is stuck" in worker.log()
    assert "in save" in worker.log()
    assert saved(workers, "to_thread") == []


def start_two(kafka, workers, app=SINGLY, **settings):
    """The first worker has a thread blocked for each partition when the second joins."""
    topic = kafka.create_topic(partitions=2)
    keys = ["to_thread", "threads"]
    kafka.produce(topic, [(*each, n) for n, key in enumerate(keys) for each in records(key)])
    settings |= {"ext_drain_timeout": 0.2}
    first = workers.start(app, topic=topic, settings=settings)
    for key in keys:
        workers.wait_events("began", key=key)
    second = workers.start(SINGLY, topic=topic, settings=settings, env={"SECOND": 1})
    return topic, keys, first, second


@pytest.mark.parametrize(
    ("rebalance", "stays"), [("eager", [0, 0, 1, 2]), ("cooperative", [0, 1, 2])]
)
def test_a_partition_moves_only_once_the_thread_has_ended(kafka, workers, rebalance, stays):
    topic, keys, first, _ = start_two(kafka, workers, ext_rebalance=rebalance)
    workers.wait_until(lambda: "Keeping the" in first.log() or saved(workers, keys[0]))
    wait_reason(workers, "held by a thread")
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert sorted(saved(workers, key) for key in keys) == [[0, 0, 1, 2], stays]
    assert first.running


#: A surrender that takes a while, and says when it is nearly over.
SLOW_TO_GO = SINGLY.replace(
    "ext = faust_ext.install(app)",
    """
def last_words(fault):
    time.sleep(2)
    note("last words")

ext = faust_ext.install(app, crash_sensor=faust_ext.CrashSensor(on_surrender=last_words))
""",
)


def test_a_thread_that_outlasts_a_rebalance_ends_with_its_process(kafka, workers):
    topic, keys, first, second = start_two(kafka, workers, SLOW_TO_GO, broker_rebalance_timeout=12)
    assert first.wait() == 70
    assert "has outlasted a rebalance or stop" in first.log()
    workers.wait_committed(topic)
    assert [saved(workers, key) for key in keys] == [[0, 1, 2]] * 2
    (last_words,) = workers.events("last words")
    assert workers.events("began", pid=second.pid)[0]["clock"] > last_words["clock"]


def test_a_stopping_worker_stays_in_its_group_until_the_thread_has_ended(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, records("to_thread"))
    settings = {"ext_drain_timeout": 0.2, "ext_surrender_timeout": 60}
    worker = workers.start(SINGLY, topic=topic, settings=settings)
    workers.wait_events("began", key="to_thread")
    worker.signal(signal.SIGTERM)
    workers.wait_until(lambda: "Keeping the" in worker.log() or not kafka.members(workers.group))
    assert len(kafka.members(workers.group)) == 1
    workers.set_flag("go")
    assert worker.wait() == 0
    assert not kafka.members(workers.group)


def test_without_stream_wait_empty_a_stop_cancels_at_once_and_commits_the_rest(kafka, workers):
    app = (
        HEAD
        + """
@ext.agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            if value:
                await asyncio.Event().wait()
"""
    )
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", stuck) for stuck in (0, 0, 1)])
    settings = {"stream_wait_empty": False, "ext_drain_timeout": 600, "broker_commit_interval": 600}
    worker = workers.start(app, topic=topic, settings=settings)
    workers.wait_events("start", offset=2)
    assert worker.stop(timeout=30) == 0
    assert workers.committed(topic) == {0: 2}
