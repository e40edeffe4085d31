"""What ``@ext.on_error`` and an error tracker hear of failed records."""

import logging
import re
import threading

import pytest

from faust_ext.engine.error_hooks import MAX_QUEUED, ErrorHooks
from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
import time, sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

def before_send(event, hint):
    error = hint["exc_info"][1] if "exc_info" in hint else None
    note("sentry", error=repr(error), **event.get("extra", {}))

# With no DSN, and a hook that drops each event, nothing is sent.
sentry_sdk.init(dsn="", before_send=before_send, integrations=[LoggingIntegration(event_level=40)])

@ext.on_error
def blocks(failure):
    time.sleep(600)

@ext.on_error
async def hangs(failure):
    await asyncio.sleep(600)

@ext.on_error
async def raises(failure):
    raise SystemExit("a bug in the hook")

@ext.on_error
async def journal(failure):
    note("hook", **vars(failure))

outages = [ConnectionError("down")]
retry = Retry(attempts=2, initial=0.01, maximum=600, outage=ConnectionError)

@ext.agent(topic, name="work", retry=retry, **OPTIONS)
async def work(stream):
    async for value in stream:
        if value == "bad":
            raise outages.pop() if outages else ValueError("declined")
        note("good")
"""
)


@pytest.mark.parametrize(
    ("policy", "outcome"),
    [
        ("'park'", "parked"),
        ("'skip'", "skipped"),
        ("DeadLetter(TOPIC + '-dead')", "dead_lettered"),
        ("'crash'", "crash"),
    ],
)
def test_each_failed_attempt_is_reported_whatever_other_hooks_do(kafka, workers, policy, outcome):
    topic = kafka.create_topic()
    kafka.produce(topic, [("ann", "good"), ("bob", "bad")])
    worker = workers.start(APP, topic=topic, env={"OPTIONS": f"dict(on_failure={policy})"})
    place = {"agent": "work", "topic": topic, "partition": 0, "offset": 1}
    heard = workers.wait_events("hook", 3, key="b'bob'", **place)
    assert [(each["error"], each["attempt"], each["outcome"]) for each in heard] == [
        ("ConnectionError('down')", 1, "retry"),
        ("ValueError('declined')", 1, "retry"),
        ("ValueError('declined')", 2, outcome),
    ]
    if outcome == "crash":
        assert worker.wait() == 70
        return
    assert len(workers.wait_events("sentry", error="ValueError('declined')", **place)) == 1
    kafka.produce(topic, [("ann", "good")])
    workers.wait_events("good", 2)
    assert worker.stop() == 0
    assert workers.committed(topic) == {0: 1 if outcome == "parked" else 3}
    assert "a bug in the hook" in worker.log()


def test_records_that_the_log_left_out_are_counted_before_the_worker_stops(kafka, workers):
    kafka.produce(topic := kafka.create_topic(), [(f"key{n}", "bad") for n in range(30)])
    worker = workers.start(APP, topic=topic, env={"OPTIONS": "dict(on_failure='skip')"})
    workers.wait_committed(topic)
    assert worker.stop() == 0
    counted = re.findall(r"(\d+) of them were parked, skipped", worker.log())
    assert worker.log().count(" was skipped: ") + sum(map(int, counted)) == 30


@pytest.mark.asyncio
async def test_a_hook_that_falls_behind_keeps_a_bounded_queue_and_says_so(caplog):
    hooks, heard, go = ErrorHooks(), [], threading.Event()
    hooks.add(lambda failure: go.wait() and heard.append(failure))
    with caplog.at_level(logging.ERROR):
        for failure in range(3 * MAX_QUEUED):
            hooks.report(failure)
    go.set()
    await hooks.flush(60)
    hooks.close()
    assert heard == list(range(MAX_QUEUED))
    assert caplog.text.count("misses some") == 1
