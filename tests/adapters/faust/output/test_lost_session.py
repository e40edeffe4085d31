"""A worker that has lost its partitions never puts old output on top of the new owner's."""

import pytest

from tests.adapters.aiokafka.apps import COPIER, HEALTH, by_key, numbers
from tests.e2e.apps import HEAD, wait_reason, wait_report
from tests.support.proxy import PRODUCE

#: The worker that is cut off runs its first five records only once it has been.
COUNTER = (
    HEAD
    + HEALTH
    + """
counts = app.Table("counts", default=int, partitions=1)
seen = app.SetTable("seen", partitions=1)
OLD = app.conf.broker_client_id == "faust-old"

async def count(stream):
    async for n in stream:
        if OLD and n == 1:
            note("held")
            await until_flag("cut")
        if OLD and n == 6:
            await until_flag("never")
        counts["k"] += 1
        await out.send(key="k", value=n)
        out.send_soon(key="soon", value=n)
        if OLD and 0 < n < 6:
            counts["only old"] = n
            seen["k"].add(n)
        note("counted", n=n, state=dict(counts), members=sorted(seen["k"]))

(app.agent if os.environ.get("PLAIN") else ext.agent)(topic)(count)
"""
)


@pytest.mark.parametrize("plain", ["", "1"], ids=["ext.agent", "app.agent"])
def test_output_queued_by_a_worker_that_was_cut_off_is_never_sent(proxy, workers, plain):
    kafka = workers.broker
    topic, out = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, numbers(0, 26, keys=1))

    def start(name):
        settings = {"broker_client_id": name, "ext_drain_timeout": 1, "store": "memory://"}
        env = {"OUT": out, "PLAIN": plain}
        return workers.start(COUNTER, topic=topic, settings=settings, env=env)

    old = start("faust-old")
    workers.wait_events("held")
    workers.wait_committed(topic, {0: 1})
    proxy.cut_off.add("faust-old")
    workers.set_flag("cut")
    workers.wait_events("counted", n=5, pid=old.pid)
    new = start("faust-new")
    workers.wait_committed(topic)
    assert new.stop() == 0

    proxy.cut_off.clear()
    proxy.reset(client="faust-old")
    kafka.produce(topic, numbers(26, 27, keys=1))
    workers.wait_committed(topic)
    assert old.stop() == 0

    assert by_key(kafka.read(out)) == {b"k": list(range(27)), b"soon": list(range(27))}
    changelog = kafka.read(f"{workers.group}-counts-changelog")
    assert by_key(changelog) == {b'"k"': list(range(1, 28))}
    (last,) = workers.events("counted", n=26, pid=old.pid)
    assert (last["state"], last["members"]) == ({"k": 27}, [])


def test_output_that_waits_through_a_rebalance_goes_only_if_its_partition_stays(proxy, workers):
    kafka = workers.broker
    topic, out = kafka.create_topic(partitions=2), kafka.create_topic()
    records = kafka.produce(topic, [(f"key{n % 2}", n, n % 2) for n in range(2)])

    def start(name):
        settings = {"broker_client_id": name, "ext_drain_timeout": 1}
        return workers.start(COPIER, topic=topic, settings=settings, env={"OUT": out})

    def answer(api, request):
        if api == PRODUCE and b"faust-old" in request:
            raise EOFError

    old = start("faust-old")
    workers.wait_committed(topic)
    proxy.answer = answer
    records += kafka.produce(topic, [(f"key{n % 2}", n, n % 2) for n in range(2, 10)])
    wait_reason(workers, f"8 records to {out}[0]")
    start("faust-new")
    workers.wait_until(lambda: 5 in workers.committed(topic).values())

    proxy.answer = lambda api, request: None
    workers.wait_committed(topic)
    assert old.stop() == 0
    assert by_key(kafka.read(out)) == by_key(records)


def test_dead_letters_queued_by_a_worker_that_was_cut_off_are_never_sent(proxy, workers):
    app = (
        HEAD
        + """
@ext.agent(topic, retry=Retry(attempts=1), on_failure=DeadLetter(os.environ["OUT"]))
async def work(stream):
    async for n in stream:
        with handling():
            await until_flag("cut")
            raise ValueError
"""
    )
    kafka = workers.broker
    topic, dead = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, numbers(0, 4))
    options = {"topic": topic, "env": {"OUT": dead}}
    workers.start(app, settings={"broker_client_id": "faust-old"}, **options)
    workers.wait_events("start", 4)
    proxy.cut_off.add("faust-old")
    workers.set_flag("cut")
    new = workers.start(app, **options)
    workers.wait_committed(topic)
    assert new.stop() == 0

    proxy.cut_off.clear()
    proxy.reset(client="faust-old")
    kafka.produce(topic, numbers(4, 5))
    workers.wait_committed(topic)
    assert sorted(record.json for record in kafka.read(dead)) == list(range(5))


def test_what_a_background_task_sends_in_a_lost_session_is_kept(proxy, workers):
    app = (
        HEAD
        + HEALTH
        + """
async def report_later():
    await until_flag("cut")
    await out.send(value="of record 0")
    note("sent")

@ext.agent(topic, concurrency=1)
async def work(stream):
    async for n in stream:
        if n == 0:
            task = asyncio.create_task(report_later())
        elif app.conf.broker_client_id == "faust-old":
            await until_flag("never")
"""
    )
    kafka = workers.broker
    topic, out = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, numbers(0, 2, keys=1))
    # A first send waits for its topic's partitions, so make one before the cut.
    app += "@app.task\nasync def first(): await out.send(value='first')"
    settings = {"broker_client_id": "faust-old", "ext_drain_timeout": 0}
    workers.start(app, topic=topic, settings=settings, env={"OUT": out})
    workers.wait_committed(topic, {0: 1})
    workers.wait_until(lambda: kafka.read(out))
    proxy.cut_off.add("faust-old")
    workers.set_flag("cut")
    workers.wait_events("sent")
    workers.wait_until(lambda: not kafka.members(workers.group))

    proxy.cut_off.clear()
    proxy.reset(client="faust-old")
    workers.wait_until(lambda: len(kafka.read(out)) == 2)
    assert kafka.read(out)[1].json == "of record 0"


def test_a_task_that_outlasts_its_partition_sends_nothing_for_it(proxy, workers):
    app = (
        HEAD
        + HEALTH
        + """
async def send(key, n):
    if n == 0 and app.conf.broker_client_id == "faust-old":
        note("held")
        await until_flag("rejoined")
    await out.send(key=key, value=n)

@app.task
async def singly():
    async for n in topic.stream():
        await send("singly", n)

@app.task
async def in_batches():
    async for (n,) in app.topic(TOPIC + "-batches").stream().take(1, within=1):
        await send("in batches", n)
"""
    )
    kafka = workers.broker
    topic, out = kafka.create_topic(), kafka.create_topic()
    sources = topic, kafka.create_topic(name=f"{topic}-batches")

    def produce(first, last):
        for source in sources:
            kafka.produce(source, numbers(first, last))

    produce(0, 3)
    options = {"topic": topic, "env": {"OUT": out}}
    # With no agent, Faust has only its leader topic to subscribe to at first.
    settings = {"topic_disable_leader": False, "ext_drain_timeout": 0}
    old = workers.start(app, settings=settings | {"broker_client_id": "faust-old"}, **options)
    workers.wait_events("held", 2)
    proxy.cut_off.add("faust-old")
    new = workers.start(app, settings=settings, **options)
    for source in sources:
        workers.wait_committed(source)
    assert new.stop() == 0

    proxy.cut_off.clear()
    proxy.reset(client="faust-old")
    wait_report(workers, lambda report: report["pid"] == old.pid and report["ready"], "a rejoin")
    workers.set_flag("rejoined")
    produce(3, 4)
    for source in sources:
        workers.wait_committed(source)
    assert by_key(kafka.read(out)) == {b"singly": [0, 1, 2, 3], b"in batches": [0, 1, 2, 3]}
