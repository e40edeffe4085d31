"""A connection that stops carrying anything, or breaks, costs a few seconds and no record."""

import struct

from tests.adapters.aiokafka.apps import COPIER, by_key, numbers
from tests.e2e.apps import wait_reason, wait_report
from tests.support.proxy import (
    CLUSTER_AUTHORIZATION_FAILED,
    FETCH,
    HEARTBEAT,
    INIT_PRODUCER_ID,
    METADATA,
    PRODUCE,
)


def start_copying(workers, **settings):
    kafka = workers.broker
    topic, out = kafka.create_topic(partitions=2), kafka.create_topic(partitions=2)
    records = kafka.produce(topic, numbers(0, 20))
    worker = workers.start(COPIER, topic=topic, env={"OUT": out}, settings=settings)
    workers.wait_committed(topic)
    return worker, topic, out, records


def test_a_silent_connection_of_the_producer_is_named_and_replaced(proxy, workers):
    worker, topic, out, records = start_copying(workers)
    proxy.silence(PRODUCE)
    records += workers.broker.produce(topic, numbers(20, 40))

    wait_reason(workers, f"records to {out}[")
    workers.wait_committed(topic, timeout=40)
    assert by_key(workers.broker.read(out)) == by_key(records)
    wait_report(workers, lambda report: report["status"] == "ok", "good health")
    assert worker.stop() == 0


def test_silent_connections_of_the_consumer_are_replaced(proxy, workers):
    worker, topic, out, records = start_copying(workers, broker_session_timeout=30)
    proxy.silence(FETCH)
    proxy.silence(HEARTBEAT)
    records += workers.broker.produce(topic, numbers(20, 40))

    workers.wait_committed(topic, timeout=40)
    assert by_key(workers.broker.read(out)) == by_key(records)
    assert worker.stop() == 0


def test_a_write_whose_answer_is_lost_is_stored_once(proxy, workers):
    proxy.lost_answers += [PRODUCE] * 2
    _, topic, out, records = start_copying(workers)
    proxy.reset()
    records += workers.broker.produce(topic, numbers(20, 40))

    workers.wait_committed(topic)
    assert not proxy.lost_answers
    assert by_key(workers.broker.read(out)) == by_key(records)


def test_start_up_outlasts_failed_metadata_requests_and_needs_no_right_to_idempotence(
    proxy, workers
):
    def answer(api, request):
        # Every other request for metadata fails, whichever step of start-up makes it.
        if api == METADATA:
            asked.append(request)
            proxy.resets += [METADATA] * (len(asked) % 2) * (len(asked) < 30)
        if api == INIT_PRODUCER_ID:
            return struct.pack(">ihqh", 0, CLUSTER_AUTHORIZATION_FAILED, -1, -1)

    asked, proxy.answer = [], answer
    worker, _, out, records = start_copying(workers, ext_control=True)

    copies = workers.broker.read(out)
    assert {(r.key, r.json) for r in copies} == {(r.key, r.json) for r in records}
    assert "does not allow idempotent writes" in worker.log()
    assert worker.stop() == 0
