"""keys= and causal= under `faust worker`."""

import json
import random
import urllib.request

from confluent_kafka.admin import ConfigResource

from tests.support.promises import check_lane_order, check_nothing_lost

HEAD = """
import asyncio, json, os
import faust
from faust_ext import Causal, DeadLetter, Retry
from tests.support.app import *
app = make_app()
ext = faust_ext.install(app)
topic = app.topic(TOPIC)

def causal(**options):
    return Causal(position=lambda leg: leg["at"], after=lambda leg: leg["after"], **options)

async def run(leg):
    with handling(at=leg["at"]):
        if "until" in leg:
            await until_flag(leg["until"])
        if "fails until" in leg and not flag(leg["fails until"]):
            raise ValueError("not yet")

@app.task
async def report_health():
    last = None
    while True:
        if (health := ext.health()) != last:
            note("health", ready=health.ready, status=health.status, reasons=health.reasons)
        last = health
        await asyncio.sleep(0.05)
"""

APP = (
    HEAD
    + """
@ext.agent(topic, **eval(os.environ.get("OPTIONS", "dict(causal=causal())")))
async def work(stream):
    async for leg in stream:
        await run(leg)
"""
)


def leg(chain, number, *after, partition=0, **more):
    return chain, {"at": [chain, number], "after": after, **more}, partition


def check_parents_first(records, events):
    after = {tuple(record.json["at"]): record.json["after"] for record in records}
    done = set()
    for event in events:
        if event["event"] == "done":
            done.add(tuple(event["at"]))
        elif event["event"] == "start":
            assert done.issuperset(map(tuple, after[tuple(event["at"])])), event


def finished(workers):
    return [tuple(event["at"]) for event in workers.events("done")]


def test_chains_wait_for_each_other_across_workers_rebalances_and_a_kill(kafka, workers):
    topic = kafka.create_topic(partitions=4)
    rng, numbers, legs = random.Random(1), {}, []
    for n in range(600):
        chain = rng.randrange(12)
        after = [[f"c{c}", numbers[c]] for c in rng.sample(list(numbers), min(2, len(numbers)))]
        numbers[chain] = n
        gate = {"until": f"gate{n}"} if n in (150, 300, 450) else {}
        legs.append(leg(f"c{chain}", n, *after, partition=chain % 4, **gate))
    records = kafka.produce(topic, legs)
    settings = {"ext_drain_timeout": 0.2, "ext_max_buffered_records": 40}

    def reach(n):
        workers.wait_events("start", at=legs[n][1]["at"], timeout=120)

    first = workers.start(APP, topic=topic, settings=settings)
    reach(150)
    second = workers.start(APP, topic=topic, settings=settings)
    workers.wait_members(2, timeout=120)
    workers.set_flag("gate150")
    reach(300)
    first.kill()
    workers.start(APP, topic=topic, settings=settings)
    workers.set_flag("gate300")
    reach(450)
    assert second.stop() == 0
    workers.set_flag("gate450")
    workers.wait_committed(topic, timeout=120)
    events = workers.events()
    check_parents_first(records, events)
    check_nothing_lost(records, events)
    check_lane_order(records, events)
    assert {first.pid, second.pid} < {event["pid"] for event in workers.events("done")}
    assert len({record.key for record in kafka.read(f"{workers.group}-ext-progress")}) == 12


def test_progress_outlasts_its_worker_in_a_compacted_topic(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [leg("a", 1)])
    worker = workers.start(APP, topic=topic)
    workers.wait_committed(topic)
    worker.kill()
    progress = f"{workers.group}-ext-progress"
    (config,) = kafka.admin.describe_configs([ConfigResource("topic", progress)]).values()
    assert config.result()["cleanup.policy"].value == "compact"

    # Were it to start before reading to the end, the dependent would time out and be skipped.
    kafka.produce(progress, [("foreign", n) for n in range(30_000)])
    known = {"version": 1, "number": 9, "topic": topic, "partition": 0, "offset": 0, "failed": []}
    kafka.produce(progress, [(b'["app_under_test.work","z"]', known)])
    kafka.produce(topic, [leg("b", 1, ["a", 1], ["z", 9])])
    options = "dict(causal=causal(timeout=0.001), on_failure='skip')"
    worker = workers.start(APP, topic=topic, env={"OPTIONS": options})
    workers.wait_committed(topic)
    assert finished(workers) == [("a", 1), ("b", 1)]
    assert worker.log().count("Ignoring a record of") == 1


def test_a_parent_far_ahead_gets_past_tiny_buffers_and_a_kill(broker, workers):
    topic = broker.create_topic()
    waiting = [leg(f"c{n % 30}", n, *[["parent", 1]][: n < 30]) for n in range(1500)]
    records = broker.produce(topic, [*waiting, leg("free", 1), leg("parent", 1, until="go")])
    settings = {"ext_max_buffered_records": 16, "ext_max_buffered_bytes": 2000}
    options = {"OPTIONS": "dict(causal=causal(), concurrency=2)"}
    worker = workers.start(APP, topic=topic, settings=settings, env=options)
    workers.wait_events("start", at=["parent", 1])
    workers.wait_until(lambda: ("free", 1) in finished(workers) and workers.commits(topic))
    worker.kill()
    assert workers.committed(topic) == {0: 0}
    workers.set_flag("go")
    workers.start(APP, topic=topic, settings=settings, env=options)
    workers.wait_committed(topic, timeout=120)
    check_parents_first(records, workers.events())
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())


def test_batches_neither_hold_up_a_chain_nor_stop_the_spill(broker, workers):
    app = (
        HEAD
        + """
@ext.agent(topic, causal=causal())
async def work(stream):
    async for events in stream.take_events(50, within=3600):
        for event in events:
            note("start", at=event.value["at"])
        await asyncio.sleep(0)
        for event in events:
            note("done", at=event.value["at"])
"""
    )
    topic = broker.create_topic()
    waiting = [leg("a", n, ["parent", 1]) for n in range(100)]
    records = broker.produce(topic, [*waiting, leg("parent", 1)])
    workers.start(app, topic=topic, settings={"ext_max_buffered_records": 32})
    workers.wait_events("done", 100)  # the last one rightly waits for its batch to fill
    check_parents_first(records, workers.events())
    assert finished(workers) == [("parent", 1), *(("a", n) for n in range(99))]


def test_health_names_the_record_that_waits_and_recovers(broker, workers):
    topic = broker.create_topic()
    broker.produce(topic, [leg("b", 1, ["secret", 7]), leg("free", 1)])
    options = {"OPTIONS": "dict(causal=causal(timeout=0.2))"}
    settings = {"ext_status_details": True}
    worker = workers.start(APP, topic=topic, env=options, settings=settings, web=True)
    reasons = " ".join(workers.wait_events("health", status="degraded")[0]["reasons"])
    assert "offset 0" in reasons and "position 7" in reasons and "secret" not in reasons

    def status():
        with urllib.request.urlopen(f"{worker.url}/ext/status", timeout=30) as response:
            return json.dumps(json.load(response))

    workers.wait_until(lambda: "secret" in status())
    broker.produce(topic, [leg("secret", 7)])
    workers.wait_committed(topic)
    workers.wait_until(lambda: workers.events("health")[-1]["status"] == "ok")
    assert finished(workers) == [("free", 1), ("secret", 7), ("b", 1)]


def test_dead_letters_hold_back_dependents_until_they_are_sent_again(broker, workers):
    topic, dead = broker.create_topic(partitions=2), broker.create_topic("dead")
    chain = [leg("a", 0, **{"fails until": "mended"}), *(leg("a", n) for n in range(1, 150))]
    broker.produce(topic, [*chain, leg("b", 1, ["a", 0], partition=1)])
    options = f"dict(causal=causal(), retry=Retry(attempts=1), on_failure=DeadLetter({dead!r}))"
    worker = workers.start(APP, topic=topic, env={"OPTIONS": options})
    workers.wait_committed(topic, {0: 150, 1: 0})
    assert worker.stop() == 0
    assert not finished(workers)

    workers.set_flag("mended")
    broker.produce(topic, [(letter.key, letter.value, 0) for letter in broker.read(dead)])
    workers.start(APP, topic=topic, env={"OPTIONS": options})
    workers.wait_committed(topic)
    assert finished(workers)[0] == ("a", 0)
    assert sorted(finished(workers)) == [*(("a", n) for n in range(150)), ("b", 1)]


def test_a_wait_that_times_out_goes_to_on_failure(broker, workers):
    topic = broker.create_topic()
    broker.produce(topic, [leg("a", 1, ["b", 1]), leg("b", 1, ["a", 1])])
    options = "dict(causal=causal(timeout=0.2), on_failure='crash')"
    worker = workers.start(APP, topic=topic, env={"OPTIONS": options})
    assert worker.wait() == 70
    assert "waited 0.2 seconds for position 1" in worker.log()
    assert not workers.events("start")
    assert not any(workers.committed(topic).values())


def test_records_that_group_by_forwards_twice_do_not_stop_their_chain(broker, workers):
    app = (
        HEAD
        + """
@ext.agent(topic, causal=causal())
async def work(stream):
    async for leg in stream.group_by(lambda leg: leg["at"][0], name="chain", partitions=1):
        await run(leg)
"""
    )
    topic = broker.create_topic()
    numbers = [1, 2, 3, 2, 3, 4]
    broker.produce(topic, [leg("a", number) for number in numbers])
    workers.start(app, topic=topic)
    workers.wait_events("done", at=["a", 4])
    assert finished(workers) == [("a", number) for number in numbers]


def test_a_transfer_holds_both_accounts_through_failures_spills_and_a_kill(broker, workers):
    app = (
        HEAD
        + """
failed = set()

@ext.agent(
    topic,
    keys=lambda transfer: transfer["accounts"],
    timeout=0.5,
    retry=Retry(attempts=1000, initial=0.01, maximum=0.05),
)
async def work(stream):
    async for transfer in stream:
        n = transfer["n"]
        with handling():
            if n == 100:
                await until_flag("go")
            if n % 17 == 0 and n not in failed:
                failed.add(n)
                raise ValueError("once")
            await asyncio.sleep(0.002)
"""
    )
    topic, rng = broker.create_topic(), random.Random(1)
    pairs = [rng.choices(range(20), k=2) for _ in range(500)] + [["free", "too"]]
    transfers = [(str(pair[0]), {"n": n, "accounts": pair}) for n, pair in enumerate(pairs)]
    records = broker.produce(topic, transfers)
    settings = {"ext_max_buffered_records": 32}
    worker = workers.start(app, topic=topic, settings=settings)
    workers.wait_events("done", offset=500)
    workers.wait_events("failed", offset=100)
    workers.wait_until(lambda: workers.committed(topic).get(0))
    worker.kill()
    assert workers.committed(topic)[0] <= 100
    workers.set_flag("go")
    workers.start(app, topic=topic, settings=settings)
    workers.wait_committed(topic, timeout=120)
    check_nothing_lost(records, workers.events())
    for account in range(20):
        involved = [record for record in records if account in record.json["accounts"]]
        check_lane_order(involved, workers.events(), key=lambda record: "account")


def test_a_redrive_mends_a_chain_whose_next_record_waits_for_a_dependent(kafka, workers):
    topic, dead = kafka.create_topic(), kafka.create_topic("dead")
    failing = leg("a", 1, **{"fails until": "mended"})
    kafka.produce(topic, [failing, leg("b", 1, ["a", 1]), leg("a", 2, ["b", 1])])
    options = f"dict(causal=causal(), retry=Retry(attempts=1), on_failure=DeadLetter({dead!r}))"
    launch = {"topic": topic, "env": {"OPTIONS": options}}
    workers.start(APP, **launch)
    workers.wait_until(lambda: len(kafka.read(dead)) == 2)
    workers.set_flag("mended")
    assert workers.command(APP, "ext", "redrive", dead, **launch).returncode == 0
    workers.wait_committed(topic)
    assert finished(workers) == [("a", 1), ("b", 1), ("a", 2)]


def test_a_record_that_fails_before_group_by_is_parked_so_that_its_dependents_wait(kafka, workers):
    app = (
        HEAD
        + """
def account(leg):
    if "lookup" in leg and not flag("mended"):
        raise ConnectionError
    return leg["at"][0]

@ext.agent(topic, causal=causal(), retry=Retry(attempts=1, maximum=0.1), on_failure="skip")
async def work(stream):
    async for leg in stream.group_by(account, name="chain", partitions=1):
        await run(leg)
"""
    )
    topic = kafka.create_topic()
    records = kafka.produce(topic, [leg("a", 1, lookup=1), leg("a", 2), leg("b", 1, ["a", 1])])
    workers.start(app, topic=topic).wait_log("offset 0 is parked")
    workers.set_flag("mended")
    workers.wait_events("done", 3)
    check_parents_first(records, workers.events())
