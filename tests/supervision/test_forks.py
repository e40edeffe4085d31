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
