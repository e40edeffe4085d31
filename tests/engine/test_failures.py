"""Retries, time-outs and what `on_failure` does when attempts run out."""

import pytest

from tests.e2e.apps import HEAD, REPORT, numbered, wait_reason, wait_report
from tests.support.promises import check_lane_order, check_nothing_lost

FAILING = (
    HEAD
    + REPORT
    + """
@ext.agent(topic, **{"retry": Retry(attempts=3, initial=0.01, maximum=0.2), **OPTIONS})
async def work(stream):
    async for value in stream:
        with handling(value=value):
            if value and value.get("stuck") and not flag("go"):
                if value.get("hang"):
                    await asyncio.Event().wait()
                raise (KeyError if value.get("key error") else ValueError)("bad\\x1b[2J\\nline")
"""
)


def start(workers, topic, options, **settings):
    return workers.start(FAILING, topic=topic, env={"OPTIONS": options}, settings=settings)


def test_a_parked_key_holds_no_worker_degrades_health_and_is_tried_for_ever(broker, workers):
    topic = broker.create_topic()
    records = broker.produce(topic, numbered(30, keys=3, stuck=[4]))
    worker = start(workers, topic, "dict(concurrency=1)")
    workers.wait_events("done", 21)
    workers.wait_events("failed", 6)
    wait_reason(workers, f"1 parked key, first at {topic}[0] offset 4")
    workers.wait_committed(topic, {0: 4})
    workers.set_flag("go")
    workers.wait_committed(topic)
    wait_report(workers, lambda r: (r["status"], r["held"]) == ("ok", 0), "good health")
    check_lane_order(records, workers.events())
    assert "\x1b[2J" not in worker.log()
    assert "\nline" not in worker.log()


def test_a_dead_letter_is_the_original_record_with_its_story(broker, workers):
    topic, letters = broker.create_topic(), broker.create_topic("letters")
    values = [
        {"stuck": 1},
        {"stuck": 1, "hang": 1},
        {"stuck": 1, "key error": 1},
        b"{oops",
        None,
        {},
    ]
    records = broker.produce(topic, [("k", value, 0, {"own": b"\xff"}) for value in values])
    retry = "Retry(attempts=2, initial=0.01, on=(ValueError, TimeoutError))"
    start(workers, topic, f"dict(on_failure=DeadLetter({letters!r}), timeout=0.5, retry={retry})")
    workers.wait_committed(topic)
    dead = broker.read(letters)
    assert [(d.key, d.value) for d in dead] == [(r.key, r.value) for r in records[:4]]
    headers = dead[0].headers
    assert int(headers.pop("faust-ext-timestamp")) > 1_600_000_000_000
    # Format version 1. Every later release must still write, or at least read, exactly this.
    assert headers == {
        "own": b"\xff",
        "faust-ext-version": b"1",
        "faust-ext-topic": topic.encode(),
        "faust-ext-partition": b"0",
        "faust-ext-offset": b"0",
        "faust-ext-agent": b"app_under_test.work",
        "faust-ext-error": rb"ValueError: bad\x1b[2J\nline",
        "faust-ext-attempts": b"2",
    }
    stories = [
        (d.headers["faust-ext-error"].split(b":")[0], d.headers["faust-ext-attempts"])
        for d in dead[1:]
    ]
    assert stories == [(b"RecordTimeout", b"2"), (b"KeyError", b"1"), (b"ValueDecodeError", b"1")]
    assert [event["value"] for event in workers.events("done")] == [None, {}]


def test_a_record_whose_dead_letter_is_refused_is_not_done(kafka, workers):
    topic = kafka.create_topic()
    letters = kafka.create_topic("letters", config={"max.message.bytes": 2000})
    kafka.produce(topic, [("a", {}), ("b", {"stuck": "x" * 5000}), ("c", {})])
    start(workers, topic, f"dict(on_failure=DeadLetter({letters!r}))")
    wait_reason(workers, "1 parked key")
    workers.wait_committed(topic, {0: 1})
    assert kafka.read(letters) == []


def test_a_record_without_a_usable_key_follows_the_policy(broker, workers):
    topic, letters = broker.create_topic(), broker.create_topic("letters")
    values = [{"id": 1}, {"id": [1]}, {}, b"\xff", None, {"id": None}]
    broker.produce(topic, [("k", value) for value in values])
    start(workers, topic, f"dict(key=lambda v: v['id'], on_failure=DeadLetter({letters!r}))")
    workers.wait_committed(topic)
    errors = {
        int(d.headers["faust-ext-offset"]): d.headers["faust-ext-error"].split(b":")[0]
        for d in broker.read(letters)
    }
    assert errors == {1: b"TypeError", 2: b"KeyError", 3: b"ValueDecodeError"}
    assert sorted(event["offset"] for event in workers.events("done")) == [0, 4, 5]


def test_tombstones_reach_a_body_that_expects_a_model(broker, workers):
    app = (
        HEAD
        + """
class Order(faust.Record):
    id: str

@ext.agent(app.topic(TOPIC, value_type=Order), key=Order.id)
async def work(stream):
    async for order in stream:
        with handling(id=order and order.id):
            await asyncio.sleep(0.05 if order else 0)
"""
    )
    topic = broker.create_topic()
    records = broker.produce(topic, [("k", {"id": "k"}), ("k", None)])
    workers.start(app, topic=topic)
    workers.wait_committed(topic)
    assert [event["id"] for event in workers.events("done")] == ["k", None]
    check_lane_order(records, workers.events())


def test_skip_logs_each_failure_until_there_are_too_many_to_read(broker, workers):
    topic = broker.create_topic()
    broker.produce(topic, numbered(5000, keys=50, stuck=range(1, 5000, 2)))
    options = "dict(on_failure='skip', retry=Retry(attempts=1))"
    worker = start(workers, topic, options, ext_max_consecutive_disposals=0)
    workers.wait_committed(topic)
    worker.wait_log("more failures were not logged")
    assert f"{topic}[0] offset 1 was skipped" in worker.log()
    assert worker.log().count("was skipped") < 100
    assert len(workers.events("done")) == 2500


@pytest.mark.parametrize("policy", ["'skip'", "DeadLetter(TOPIC + '-letters')"])
def test_a_bad_deploy_does_not_drain_the_topic(broker, workers, policy):
    topic = broker.create_topic()
    broker.create_topic(name=f"{topic}-letters")
    broker.produce(topic, numbered(200, keys=1, stuck={*range(200)} - {5}))
    worker = start(workers, topic, f"dict(on_failure={policy})", ext_max_consecutive_disposals=10)
    assert worker.wait() == 70
    assert workers.committed(topic) == {0: 16}
    assert "ext_max_consecutive_disposals" in worker.log()


def test_crash_surrenders_with_the_record_uncommitted(broker, workers):
    topic = broker.create_topic()
    broker.produce(topic, numbered(10, keys=1, stuck=[6]))
    assert start(workers, topic, "dict(on_failure='crash')").wait() == 70
    assert workers.committed(topic) == {0: 6}
    assert len(workers.events("failed")) == 3


def test_a_body_cannot_turn_a_time_out_into_success_by_catching_it(broker, workers):
    app = (
        HEAD
        + """
@ext.agent(topic, timeout=0.2, retry=Retry(attempts=100, initial=0.01, maximum=0.01))
async def work(stream):
    async for value in stream:
        try:
            with handling():
                await until_flag("go")
        except asyncio.CancelledError:
            pass
"""
    )
    topic = broker.create_topic()
    records = broker.produce(topic, numbered(2, keys=1))
    workers.start(app, topic=topic)
    workers.wait_events("failed", 3, offset=0)
    workers.set_flag("go")
    workers.wait_committed(topic)
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())


def test_memory_and_tasks_stay_flat_when_every_record_fails(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, numbered(20_000, keys=20_000, stuck=range(20_000)))
    start(workers, topic, "dict(concurrency=10)", ext_max_buffered_records=200)
    workers.wait_until(lambda: any(each["received"] > 2000 for each in workers.events("report")))
    reports = workers.events("report")
    assert max(report["buffered"] for report in reports) <= 2 * 200
    assert max(report["tasks"] for report in reports) < 100
    assert workers.committed(topic) == {0: 0}


def test_health_warns_when_the_oldest_unfinished_record_grows_old(broker, workers):
    topic = broker.create_topic()
    broker.produce(topic, numbered(3, keys=3, stuck=[1]))
    start(workers, topic, "{}", ext_max_record_age=1)
    wait_reason(workers, "retention could delete it")
    workers.set_flag("go")
    wait_report(workers, lambda report: report["status"] == "ok", "good health")


def test_a_finished_record_that_fails_to_decode_on_a_reread_still_follows_its_lane(broker, workers):
    app = (
        HEAD
        + """
import collections
from faust.serializers import codecs

calls = collections.Counter()

class Registry(codecs.Codec):
    def _loads(self, data):
        n = json.loads(data)
        calls[n] += 1
        if (n, calls[n]) in ((0, 1), (1, 2)):
            raise ConnectionError
        return n

codecs.register("registry", Registry())
source = app.topic(TOPIC, value_serializer="registry")

@ext.agent(source, key=lambda n: "one")
async def work(stream):
    async for n in stream:
        note("wrote", n=n)
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, [("key", n) for n in range(2)])
    workers.start(app, topic=topic)
    workers.wait_committed(topic)
    assert [event["n"] for event in workers.events("wrote")] == [1, 0, 1]


@pytest.mark.parametrize("batches", ["", ".take(7, within=0.1)"])
def test_filtered_records_do_not_hide_a_bad_deploy(broker, workers, batches):
    app = (
        HEAD
        + f"""
@ext.agent(topic, on_failure="skip", retry=Retry(attempts=1))
async def work(stream):
    async for _ in stream.filter(lambda value: value["n"] % 5){batches}:
        raise KeyError
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, numbered(100, keys=1))
    worker = workers.start(app, topic=topic, settings={"ext_max_consecutive_disposals": 10})
    assert worker.wait() == 70
    assert workers.committed(topic) == {0: 13}
