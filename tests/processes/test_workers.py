"""A pool in real workers."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.e2e.apps import HEAD
from tests.support.pids import has_ended
from tests.support.promises import check_lane_order, check_nothing_lost
from tests.support.wait import wait_until

APP = (
    HEAD
    + """
from tests.processes.functions import spin
pool = faust_ext.ProcessPool(2)

class Task(faust.Record):
    what: str

def compute(task):
    if task.what == "spin":
        note("spinning")
        spin()
    if task.what == "die":
        os._exit(9)
    return os.getpid(), task

@ext.agent(app.topic(TOPIC, value_type=Task), retry=Retry(attempts=1), on_failure="skip", **OPTIONS)
async def work(stream):
    async for task in stream:
        with handling():
            if task.what == "late":
                await until_flag("go")
            child, same = await pool.run(compute, task)
            assert same == task
            note("computed", child=child)
"""
)


def tasks(count, **special):
    whats = {number: what for what, number in special.items()}
    return [(f"key{n % 50}", {"what": whats.get(n, "add")}) for n in range(count)]


def test_a_child_that_dies_or_passes_the_timeout_fails_only_its_own_record(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, tasks(2000, die=500, spin=1200))
    worker = workers.start(APP, topic=topic, env={"OPTIONS": "dict(timeout=3)"})
    workers.wait_committed(topic)
    assert [event["offset"] for event in workers.events("failed")] == [500, 1200]
    assert len(workers.events("start")) == 2000
    assert has_ended(workers.events("spinning")[0]["pid"])
    assert "RecordTimeout" in worker.log()
    assert worker.stop() == 0


def test_children_keep_key_order_last_across_a_rebalance_and_serve_the_drain(kafka, workers):
    topic = kafka.create_topic(partitions=2)
    records = kafka.produce(topic, tasks(3000))
    first = workers.start(APP, topic=topic)
    workers.wait_committed(topic)
    children = psutil.Process(first.pid).children()
    second = workers.start(APP, topic=topic)
    workers.wait_members(2)
    assert second.stop() == 0
    records += kafka.produce(topic, tasks(200, late=199))
    workers.wait_events("start", 3200)
    # As Ctrl-C and systemd do.
    first.expected_to_run = False
    os.killpg(first.pid, signal.SIGTERM)
    first.wait_log("Stopping")
    workers.set_flag("go")
    assert first.wait() == 0
    assert workers.committed(topic) == kafka.end_offsets(topic)
    assert {event["child"] for event in workers.events("computed")} < {c.pid for c in children}
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())
    wait_until(lambda: all(has_ended(child.pid) for child in children))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill -9", "stop"])
def test_children_end_with_the_worker_in_the_middle_of_a_call(kafka, workers, number):
    topic = kafka.create_topic()
    kafka.produce(topic, tasks(1, spin=0))
    worker = workers.start(APP, topic=topic, settings={"ext_drain_timeout": 1})
    workers.wait_events("spinning")
    children = psutil.Process(worker.pid).children()
    assert len(children) >= 2
    worker.signal(number)
    worker.wait()
    wait_until(lambda: all(has_ended(child.pid) for child in children))
    assert workers.committed(topic).get(0, 0) == 0


def test_a_script_without_a_main_guard_is_told_of_it(tmp_path):
    script = "import asyncio, faust_ext\nasyncio.run(faust_ext.ProcessPool(1).run(abs, 1))"
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1
    assert 'if __name__ == "__main__":' in done.stderr.splitlines()[-1]


WAITERS = (
    HEAD
    + """
import subprocess, time
pool = faust_ext.ProcessPool(1)

def start_a_program():
    program = subprocess.Popen(["sleep", "600"])
    note("program", id=program.pid)
    program.wait()

@app.task
async def hog():
    if flag("hog"):
        await pool.run(start_a_program)

@ext.agent(topic, retry=Retry(attempts=1), on_failure="skip", **OPTIONS)
async def work(stream):
    async for how in stream:
        with handling():
            if how == "await":
                await pool.run(start_a_program)
            if how == "wait":
                await asyncio.wait([asyncio.ensure_future(pool.run(start_a_program))])
            while how == "loop":
                await pool.run(time.sleep, 0.1)
            await pool.run(abs, 1)
"""
)
TIMED = {"OPTIONS": "dict(timeout=2)"}


@pytest.mark.parametrize("how", ["await", "wait"])
def test_a_timeout_ends_the_programs_that_a_call_started(kafka, workers, how):
    kafka.produce(topic := kafka.create_topic(), [("key", how), ("key", "next")])
    workers.start(WAITERS, topic=topic, env=TIMED)
    workers.wait_committed(topic)
    assert has_ended(workers.events("program")[0]["id"])
    assert [event["offset"] for event in workers.events("done")] == [1]


def test_kill_9_ends_them_too(kafka, workers):
    kafka.produce(topic := kafka.create_topic(), [("key", "await")])
    worker = workers.start(WAITERS, topic=topic)
    (program,) = workers.wait_events("program")
    worker.kill()
    wait_until(lambda: has_ended(program["id"]))


def test_bodies_that_take_turns_at_one_child_for_ever_still_time_out(kafka, workers):
    kafka.produce(topic := kafka.create_topic(), [(f"key{n}", "loop") for n in range(3)])
    workers.start(WAITERS, topic=topic, env=TIMED)
    workers.wait_committed(topic)
    assert len(workers.events("failed")) == 3


def test_a_pool_that_a_task_holds_for_ever_is_a_stall_and_fails_no_record(kafka, workers):
    topic = kafka.create_topic()
    workers.set_flag("hog")
    worker = workers.start(WAITERS, topic=topic, env=TIMED, settings={"ext_stall_timeout": 3})
    workers.wait_events("program")
    kafka.produce(topic, [("key", "next")])
    assert worker.wait() == 70
    assert "an agent is stuck" in worker.log()
    assert workers.committed(topic).get(0, 0) == 0
