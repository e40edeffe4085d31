"""Libraries make no debug message that would be dropped, and every one that was asked for."""

import pytest

from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
import logging
from logging import DEBUG, StreamHandler, getLogger

@app.on_worker_init.connect
def _(app, **_):
    exec(os.environ["SET_UP"])

@ext.agent(topic)
async def work(stream):
    async for _ in stream:
        library = getLogger("aiokafka.consumer.fetcher")
        library.debug("a detail")
        library.warning("a warning")
        note("made", debug=library.isEnabledFor(DEBUG), own=getLogger("shop").isEnabledFor(DEBUG))
"""
)


def run(broker, workers, loglevel, set_up=""):
    topic = broker.create_topic(partitions=1)
    broker.produce(topic, [("k", 1)])
    worker = workers.start(APP, topic=topic, loglevel=loglevel, env={"SET_UP": set_up})
    (made,) = workers.wait_events("made")
    assert "a warning" in worker.log()
    return made, worker.log()


def test_none_are_made_only_to_turn_the_spinner(broker, workers):
    made, _ = run(broker, workers, "warn")
    assert (made["debug"], made["own"]) == (False, True)


@pytest.mark.parametrize(
    ("loglevel", "set_up"),
    [
        ("debug", ""),
        ("warn", "getLogger('aiokafka.consumer').addHandler(StreamHandler())"),
        ("warn", "app.conf.loghandlers = [StreamHandler()]"),
    ],
    ids=["level", "the library's handler", "the app's handler"],
)
def test_those_that_were_asked_for_are_shown(broker, workers, loglevel, set_up):
    _, log = run(broker, workers, loglevel, set_up)
    assert "a detail" in log
