"""A broker that is away is no fault of a worker that is told to stop, and loses no record."""

import os
import signal

import pytest

from tests.supervision.apps import BAD, faulty, produce_with_one_bad
from tests.support.client import KafkaClient
from tests.support.kafka import ApacheKafka
from tests.support.workers import Workers

QUICK = {"ext_drain_timeout": 1, "ext_surrender_timeout": 15}
WARNING = "Kafka did not answer while the worker stopped"


@pytest.fixture
def server(needs_kafka):
    # A killed broker cannot come back until its controller has seen its session end.
    settings = {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 500}
    with ApacheKafka(settings) as server:
        yield server


@pytest.fixture
def workers(server, tmp_path):
    with KafkaClient(server.address) as client, Workers(client, tmp_path) as group:
        yield group


def start_and_hold(workers, then="pass", settings=QUICK):
    """A worker that has committed up to BAD, and goes on from there at the flag "go"."""
    topic = produce_with_one_bad(workers.broker)
    out = workers.broker.create_topic()
    app = faulty(f"out = app.topic({out!r}); await until_flag('go'); {then}")
    worker = workers.start(app, topic=topic, settings=settings)
    workers.wait_committed(topic, {0: BAD})
    return worker, app, topic, out


def test_a_stop_with_the_broker_killed_is_no_surrender_and_unsent_output_is_made_again(
    server, workers
):
    send = "await out.send(value='early'); await until_flag('on'); await out.send(value='late')"
    worker, app, topic, out = start_and_hold(workers, send)
    workers.set_flag("go")
    workers.wait_until(lambda: workers.broker.end_offsets(out) == {0: 1})
    server.stop(kill=True)
    workers.set_flag("on")
    workers.wait_events("done", offset=BAD)

    assert worker.stop() == 0
    assert WARNING in worker.log()
    assert not workers.events("surrender")

    server.start()
    # librdkafka's admin client can hang for good once its broker has restarted.
    with KafkaClient(server.address) as workers.broker:
        assert workers.committed(topic) == {0: BAD}
        workers.start(app, topic=topic)
        workers.wait_committed(topic)
        assert [record.json for record in workers.broker.read(out)] == ["early", "early", "late"]


def test_a_stop_with_the_broker_frozen_does_not_wait_out_its_last_commit(server, workers):
    worker, *_ = start_and_hold(workers)
    os.kill(server.pid, signal.SIGSTOP)
    workers.set_flag("go")
    workers.wait_events("done", 2 * BAD)

    assert worker.stop() == 0
    assert WARNING in worker.log()
    assert not workers.events("surrender")


def test_the_last_commit_is_made_if_the_broker_comes_back_in_time(server, workers):
    patient = {"ext_drain_timeout": 0, "ext_surrender_timeout": 120, "broker_session_timeout": 60}
    worker, _, topic, _ = start_and_hold(workers, settings=patient)
    os.kill(server.pid, signal.SIGSTOP)
    workers.set_flag("go")
    workers.wait_events("done", 2 * BAD)
    worker.signal(signal.SIGTERM)
    worker.wait_log("[^-App]: Stopping")
    os.kill(server.pid, signal.SIGCONT)

    assert worker.wait() == 0
    assert WARNING not in worker.log()
    assert workers.committed(topic) == {0: 2 * BAD}
