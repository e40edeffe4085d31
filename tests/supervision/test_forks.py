"""A signal that is sent to a forked child is the child's alone."""

import os
import signal

import pytest

from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
import multiprocessing, time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

forking = multiprocessing.get_context("fork")

def terminate_a_child():
    child = forking.Process(target=time.sleep, args=(20,))
    child.start()
    child.terminate()
    child.join(2)
    note("terminated", code=child.exitcode)

def until_interrupted():
    note("working")
    while not flag("interrupted"):
        time.sleep(0.02)

@ext.agent(topic)
async def work(stream):
    run = asyncio.get_running_loop().run_in_executor
    async for step in stream:
        if step == "terminate":
            terminate_a_child()
            await run(None, terminate_a_child)
            continue
        with ProcessPoolExecutor(3, forking) as pool:
            try:
                await (run(pool, os._exit, 1) if step == "die" else run(pool, until_interrupted))
            except BrokenProcessPool:
                note("broken")
"""
)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "systemd"])
def test_children_end_alone_and_a_signal_to_all_lets_them_finish(kafka, workers, stop):
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", step) for step in ("terminate", "die", "work")])
    worker = workers.start(APP, topic=topic)
    ends = workers.wait_events("terminated", 2)
    assert [event["code"] for event in ends] == [-signal.SIGTERM] * 2
    workers.wait_events("working")
    assert "Signal received" not in worker.log()

    os.killpg(worker.pid, stop)
    workers.wait_until(lambda: "Signal received" in worker.log())
    workers.set_flag("interrupted")
    assert worker.wait() == 0
    assert len(workers.events("broken")) == 1
    assert workers.committed(topic) == {0: 3}


BUSY_APP = (
    HEAD
    + """
import hashlib, multiprocessing, psutil, time

forking = multiprocessing.get_context("fork")

def terminate_a_busy_child(who):
    child = forking.Process(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 2**30))
    child.start()
    while psutil.Process(child.pid).cpu_times().user < 0.2:
        time.sleep(0.02)
    child.terminate()
    child.join(10)
    note("terminated", who=who, code=child.exitcode)
    child.kill()

def go_on_afterwards():
    terminate_a_busy_child("grandchild")
    time.sleep(0.5)  # in which the grandchild's signal would end this process too

@ext.agent(topic)
async def work(stream):
    async for _ in stream:
        await asyncio.to_thread(terminate_a_busy_child, "child")
        child = forking.Process(target=go_on_afterwards)
        child.start()
        await asyncio.to_thread(child.join)
        note("joined", code=child.exitcode)
"""
)


def test_a_child_or_grandchild_that_is_busy_in_c_can_be_terminated(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [("key", 0)])
    workers.start(BUSY_APP, topic=topic)
    assert workers.wait_events("joined")[0]["code"] == 0
    ends = {event["who"]: event["code"] for event in workers.events("terminated")}
    assert ends == {"child": -signal.SIGTERM, "grandchild": -signal.SIGTERM}
