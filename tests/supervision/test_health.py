"""Health tells the truth, and what is merely idle, slow or degraded never surrenders."""

import contextlib
import http.client
import json
import socket
import time

from tests.supervision.apps import BAD, EXIT_CODE, FAULTY, HEAD, faulty, produce_with_one_bad
from tests.support.net import free_port
from tests.support.wait import wait_until

STALL = 2


def probe(port, name):
    """(status code, JSON), or None while nothing listens."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as client:
        try:
            client.request("GET", f"/ext/{name}")
        except ConnectionRefusedError:
            return None
        response = client.getresponse()
        return response.status, json.load(response)


def wait_reason(workers, port, words):
    def reasons():
        return " | ".join((probe(port, "live") or (0, {"reasons": []}))[1]["reasons"])

    workers.wait_until(lambda: words in reasons(), describe=lambda: f"{words!r} in {reasons()!r}")
    return reasons()


def outlast_the_stall_timeout(worker):
    time.sleep(2.5 * STALL)
    assert worker.running
    assert "Surrendering" not in worker.log()


def test_probes_follow_the_worker_from_recovery_to_surrender(kafka, workers):
    app = faulty("[time.sleep(0.05) for _ in iter(lambda: flag('wake'), True)]; raise Doom")
    app += """
table = app.Table("state", partitions=1)

@table.on_recover
async def slow_recovery():
    note("recovering")
    await until_flag("recovered")
"""
    topic, port = kafka.create_topic(), free_port()
    settings = {"ext_health_port": port, "ext_stall_timeout": STALL, "ext_loop_block_timeout": 999}
    env = {"SENSOR": "on_surrender=lambda fault: (note('left'), until_flag('exit'))[1]"}
    worker = workers.start(app, topic=topic, settings=settings, env=env, web=True)
    workers.wait_events("recovering")
    kafka.produce(topic, [("key", "good")])
    outlast_the_stall_timeout(worker)
    for each in (port, worker.web_port):
        assert probe(each, "live")[0] == 200
        code, body = probe(each, "ready")
        assert (code, body["status"]) == (503, "degraded")
        stuck, waiting = body["reasons"]
        assert "no record has run for" in stuck
        assert waiting == "not ready: recovering state"

    workers.set_flag("recovered")
    workers.wait_committed(topic)
    well = {"live": True, "ready": True, "status": "ok", "reasons": []}
    workers.wait_until(
        lambda: probe(port, "ready") == probe(worker.web_port, "ready") == (200, well)
    )
    assert probe(port, "other")[0] == 404

    kafka.produce(topic, [("secret-key", "bad")])
    with contextlib.ExitStack() as slow_clients:
        for _ in range(100):
            client = slow_clients.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(b"GET /ext/li")
        wait_reason(workers, port, "the event loop has been blocked")
        assert (probe(port, "live")[0], probe(port, "ready")[0]) == (200, 503)

    workers.set_flag("wake")
    workers.wait_events("left")
    failed = {
        "live": False,
        "ready": False,
        "status": "failed",
        "reasons": ["an agent raised Doom"],
    }
    assert probe(port, "live") == probe(worker.web_port, "live") == (503, failed)
    workers.set_flag("exit")
    assert worker.wait() == EXIT_CODE


def test_a_port_in_use_is_refused_by_name(kafka, workers):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        worker = workers.start(
            FAULTY, topic=kafka.create_topic(), settings={"ext_health_port": port}
        )
        assert worker.wait() == 1
    assert f"ext_health_port is {port}, but" in worker.log()


def test_health_names_stalled_agents_while_another_works(kafka, workers):
    app = (
        faulty("await forever()")
        + """
@app.agent(topic)
async def plain(stream):
    async for value in stream:
        if value == "bad":
            await forever()

@app.agent(app.topic(TOPIC + "-batches"))
async def batches(stream):
    async for values in stream.take(2, within=999):
        await forever()

ticks = app.channel()

@ext.agent(ticks)
async def healthy(stream):
    async for _ in stream:
        pass

@app.timer(0.1)
async def tick():
    if not flag("silence"):
        await ticks.send(value=1)
"""
    )
    topic, port = produce_with_one_bad(kafka), free_port()
    kafka.produce(kafka.create_topic(name=f"{topic}-batches"), [("secret", "secret")] * 2)
    settings = {"ext_health_port": port, "ext_stall_timeout": STALL}
    worker = workers.start(app, topic=topic, settings=settings)
    wait_reason(workers, port, f"work has been running {topic}[0] offset {BAD} for")
    wait_reason(workers, port, f"plain has been running {topic}[0] offset {BAD} for")
    reasons = wait_reason(workers, port, f"batches has been running {topic}-batches[0] offset 0")
    assert "secret" not in reasons
    outlast_the_stall_timeout(worker)
    code, body = probe(port, "ready")
    assert (code, body["status"]) == (200, "degraded")
    workers.set_flag("silence")
    assert worker.wait() == EXIT_CODE


QUIET = (
    HEAD
    + """
@ext.agent(topic, retry=faust_ext.Retry(attempts=2, initial=0.01, maximum=0.05))
async def work(stream):
    async for value in stream:
        await asyncio.sleep(0.05)
        if value == "bad":
            raise OSError("no route")

@app.agent(app.topic(TOPIC + "-held"))
async def never_acks(stream):
    async for event in stream.noack().events():
        note("held")

@app.agent(app.topic(TOPIC + "-held"))
async def never_fills_its_batch(stream):
    async for values in stream.take(100, within=999):
        pass
"""
)


def test_idleness_parked_keys_and_a_rebalance_are_no_stall_but_a_broken_host_is(kafka, workers):
    topic, port = kafka.create_topic(), free_port()
    kafka.produce(kafka.create_topic(name=f"{topic}-held"), [("key", "good")] * 2)
    kafka.produce(topic, [(f"key{n}", "bad") for n in range(5)])
    settings = {"ext_stall_timeout": STALL, "ext_stall_keys": 8, "ext_drain_timeout": 0.5}
    worker = workers.start(QUIET, topic=topic, settings=settings | {"ext_health_port": port})
    wait_reason(workers, port, "5 parked keys")
    workers.wait_events("held", 2)
    outlast_the_stall_timeout(worker)
    assert "running" not in wait_reason(workers, port, "5 parked keys")

    spare_port = free_port()
    spare = workers.start(QUIET, topic=topic, settings=settings | {"ext_health_port": spare_port})
    wait_until(lambda: (probe(spare_port, "ready") or [0])[0] == 200, 60, "the second to be ready")
    assert spare.stop() == 0
    wait_reason(workers, port, "5 parked keys")
    outlast_the_stall_timeout(worker)

    kafka.produce(topic, [(f"other{n}", "bad") for n in range(8)])
    assert worker.wait() == EXIT_CODE
    assert "keys have begun to fail" in workers.events("surrender")[0]["cause"]
    assert "OSError: no route" in worker.log().partition("Surrendering")[2]
    assert workers.committed(topic).get(0, 0) == 0
