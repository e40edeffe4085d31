"""A worker that ends by force takes its children along, so that its successor can start."""

import os
import signal
import socket

import pytest

from tests.supervision.apps import EXIT_CODE, HEAD
from tests.support.net import free_port
from tests.support.pids import has_ended
from tests.support.wait import wait_until

APP = (
    HEAD
    + """
import multiprocessing, signal, subprocess
from concurrent.futures import ProcessPoolExecutor

def fork(then=lambda: time.sleep(200)):
    if not (pid := os.fork()):
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        then()
        os._exit(0)
    return pid

def end_the_first_thread():
    threading.Thread(target=time.sleep, args=[200]).start()
    ctypes.CDLL(None).pthread_exit(None)

def hold_the_gil():
    note("late", pid=fork())
    ctypes.PyDLL(None).sleep(200)

kept = []

@agent(topic)
async def work(stream):
    async for ending in stream:
        forking = multiprocessing.get_context("fork")
        kept.extend([ProcessPoolExecutor(2, forking), forking.Pool(1)])
        kept[0].submit(time.sleep, 200)
        pids = [child.pid for child in multiprocessing.active_children()]
        pids += [fork(), fork(end_the_first_thread), subprocess.Popen(["sleep", "200"]).pid]
        detached = subprocess.Popen(["sleep", "200"], start_new_session=True).pid
        note("children", pids=pids, detached=detached)
        if ending == "surrender":
            raise Doom
"""
)


@pytest.mark.parametrize(
    ("ending", "sensor", "code"),
    [
        ("surrender", "", EXIT_CODE),
        ("surrender", "on_surrender=lambda fault: hold_the_gil()", 1),
        ("stop", "", 0),
    ],
    ids=["surrender", "last-resort timer", "overdue stop"],
)
def test_children_end_with_the_worker(kafka, workers, ending, sensor, code):
    topic, port = kafka.create_topic(), free_port()
    kafka.produce(topic, [("key", ending)])
    settings = {"ext_drain_timeout": 1, "ext_surrender_timeout": 5, "ext_health_port": port}
    worker = workers.start(APP, topic=topic, settings=settings, env={"SENSOR": sensor}, web=True)
    (children,) = workers.wait_events("children")
    try:
        assert (worker.stop() if ending == "stop" else worker.wait()) == code
        children["pids"] += [late["pid"] for late in workers.events("late")]
        wait_until(lambda: all(map(has_ended, children["pids"])), 5, "the children to end")
        for each in (port, worker.web_port):
            socket.create_server(("127.0.0.1", each)).close()
        assert not has_ended(children["detached"])
    finally:
        for pid in [*children["pids"], children["detached"]]:
            if not has_ended(pid):
                os.kill(pid, signal.SIGKILL)
