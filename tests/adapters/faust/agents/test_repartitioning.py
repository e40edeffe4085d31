"""`group_by` and `through`: names, order, and what is refused."""

import pytest
from confluent_kafka.admin import ConfigResource

from tests.adapters.faust.tables.rig import HEAD, changelog, repartition, stored, wait_through
from tests.consumer.kafka_rig import wait_reasons
from tests.e2e.apps import REPORT
from tests.support.client import unique

MOVABLE = (
    HEAD
    + """
class Order(faust.Record):
    user: str
    shop: str
    n: int

agent = ext.agent
if os.environ.get("STOCK"):
    app = make_app()
    agent = app.agent

@agent(app.topic(TOPIC, key_type=str, value_type=Order))
async def two_hops(stream):
    by_user = stream.group_by(Order.user, partitions=5)
    async for key, order in by_user.group_by(lambda o: o.shop, name="shop").items():
        note("seen", agent="two_hops", key=key, n=order.n)

@agent(app.topic(TOPIC, key_serializer="json"), name="renamed")
async def json_keys(stream):
    stream.add_processor(lambda order: {"n": order["n"] + 1})
    chosen = stream.filter(lambda order: order["n"] % 2)
    async for key, order in chosen.group_by(lambda o: [o["user"], 1], name="pair").items():
        note("seen", agent="json_keys", key=key, n=order["n"])

@agent(app.topic(TOPIC, partitions=2))
async def passing(stream):
    stream.add_processor(lambda order: {"n": -order["n"]})
    async for order in stream.through(TOPIC + "-through"):
        note("seen", agent="passing", key=faust.current_event().key, n=order["n"])
"""
)


def test_a_moved_agent_writes_the_same_bytes_to_the_same_places_as_stock_faust(kafka, workers):
    topic = kafka.create_topic(partitions=2)
    orders = [(n, {"user": f"é{n % 13}", "shop": f"s{n % 7}", "n": n}) for n in range(60)]
    by_user = repartition(topic, "Order.user", "two_hops")
    made = [by_user, f"{by_user}-shop-repartition", f"renamed-{topic}-pair-repartition"]
    made.append(f"{topic}-through")

    def run(**env):
        old = {record for name in made if kafka.partitions(name) for record in kafka.read(name)}
        worker = workers.start(MOVABLE, topic=topic, env=env).wait_ready(120)
        kafka.produce(topic, orders)
        seen = workers.wait_events("seen", 150, pid=worker.pid, timeout=120)
        wait_through(workers, topic, *made)
        assert worker.stop() == 0
        new = {record for name in made for record in kafka.read(name)} - old
        places = sorted((r.topic, r.partition, r.key, r.value) for r in new)
        return places, sorted((e["agent"], e["n"], e["key"]) for e in seen)

    ours = run()
    assert [len(kafka.partitions(name)) for name in made] == [5, 8, 8, 2]
    assert run(STOCK=1) == ours


def test_records_keep_their_source_order_through_slow_keys_and_two_hops(kafka, workers):
    app = (
        HEAD
        + """
import random

async def slowly(item):
    await asyncio.sleep(random.random() / 500)
    return item["n"] % 3

@ext.agent(app.topic(TOPIC), concurrency=50)
async def work(stream):
    items = stream.flat_map(lambda n: [{"n": n, "part": part} for part in range(2)])
    async for item in items.through(TOPIC + "-items").group_by(slowly, name="third"):
        await asyncio.sleep(random.random() / 500)
        note("seen", **item)
"""
    )
    topic = kafka.create_topic()
    kafka.create_topic(name=f"{topic}-items")
    kafka.produce(topic, [(f"key{n}", n) for n in range(150)])
    workers.start(app, topic=topic)
    seen = [(e["n"], e["part"]) for e in workers.wait_events("seen", 300, timeout=120)]
    for third in range(3):
        wanted = [(n, part) for n in range(third, 150, 3) for part in range(2)]
        assert [item for item in seen if item[0] % 3 == third] == wanted


def test_a_value_with_no_key_is_held_back_unless_a_filter_rejects_it(kafka, workers):
    app = (
        HEAD
        + """
@ext.agent(app.topic(TOPIC))
async def work(stream):
    orders = stream.filter(lambda value: value["kind"] == "order")
    async for order in orders.group_by(lambda value: value["user"], name="user"):
        note("seen", user=order["user"])
"""
    )
    topic = kafka.create_topic()
    values = [{"kind": "ping"}, {"kind": "order", "user": "u"}, {"kind": "order"}]
    kafka.produce(topic, [(None, value) for value in values])
    worker = workers.start(app, topic=topic)
    worker.wait_log("offset 2 is parked", 120)
    assert [event["user"] for event in workers.wait_events("seen")] == ["u"]
    assert worker.stop() == 0
    assert workers.committed(topic) == {0: 2}


OUTPUTS = {
    "forward": "async for value in stream.group_by(len, topic=out): pass",
    "changelog": "async for value in stream: table['key'] = value",
    "send": "async for value in stream: await out.send(value=value)",
    "send_soon": "async for value in stream: out.send_soon(value=value)",
    "abandoned send": "async for value in stream: (await out.send(value=value)).cancel()",
    "sink": "async for value in stream: yield value",
}


@pytest.mark.parametrize("output", OUTPUTS)
def test_no_commit_passes_a_record_whose_output_the_broker_refused(kafka, workers, output):
    app = (
        HEAD
        + f"""
out = app.topic(app.conf.id + "-table-changelog")
{'table = app.Table("table", partitions=1)' if output == "changelog" else ""}

@ext.agent(app.topic(TOPIC), on_failure="crash", sink={[] if output != "sink" else "[out]"})
async def work(stream):
    {OUTPUTS[output]}
"""
    )
    topic = kafka.create_topic()
    kafka.create_topic(name=changelog(workers, "table"), config={"max.message.bytes": 1000})
    worker = workers.start(app, topic=topic)
    kafka.produce(topic, [("key", "small")])
    workers.wait_committed(topic, timeout=120)
    kafka.produce(topic, [("key", "x" * 2000), ("other", "small")])
    assert worker.wait(120) == 70
    assert "MessageSizeTooLarge" in worker.log()
    assert workers.committed(topic) == {0: 1}


def test_a_changelog_with_other_partitions_stops_the_start_and_says_how_to_mend_it(kafka, workers):
    app = (
        HEAD
        + """
counts = app.Table("counts", default=int)
NAME, N = os.environ["NAME"], int(os.environ["N"])

def add(word):
    counts[word] += 1

@ext.agent(app.topic(TOPIC))
async def count(stream):
    async for word in stream.group_by(str, name=NAME, partitions=N):
        add(word)
"""
    )
    topic = kafka.create_topic()
    kafka.create_topic(name=changelog(workers, "counts"), partitions=2)
    kafka.produce(topic, [(None, "word")])
    worker = workers.start(app, topic=topic, env={"NAME": "word", "N": 4})
    assert worker.wait(120) == 70
    assert "Give group_by() partitions=2 under a new name=" in worker.log()
    assert workers.committed(topic) == {}
    workers.start(app, topic=topic, env={"NAME": "new", "N": 2})
    wait_through(workers, topic, repartition(topic, "new", "count"))
    assert stored(workers, "counts") == {"word": 1}


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        ("stream.group_by(str, name='word', partitions=4)", "Give the table partitions=4"),
        ("stream.group_by(str)", "a function and name="),
        ("stream.through(app.channel())", "Give a single Kafka topic"),
        ("stream.noack()", "use take() for batches"),
        ("stream & app.topic(TOPIC).stream()", "Read several topics with"),
    ],
)
def test_what_cannot_be_kept_safe_ends_the_worker_even_if_caught(kafka, workers, stream, message):
    app = (
        HEAD
        + f"""
counts = app.Table("counts", default=int, partitions=3)

@ext.agent(app.topic(TOPIC))
async def count(stream):
    while True:
        try:
            async for word in {stream}:
                counts[word] += 1
        except Exception:
            await asyncio.sleep(0.1)
"""
    )
    worker = workers.start(app, topic=unique("absent"))
    assert worker.wait(120) == 70
    assert message in worker.log()
    assert not kafka.partitions(changelog(workers, "counts"))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("compacting=True", False),
        ("config={'cleanup.policy': 'compact'}", False),
        ("compacting=True, partitions=1", True),
    ],
)
def test_a_repartition_topic_is_not_compacted_like_its_source(kafka, workers, options, named):
    topic = kafka.create_topic()
    target = f"{topic}-by-n" if named else None
    app = (
        HEAD
        + f"""
@ext.agent(app.topic(TOPIC, {options}))
async def work(stream):
    async for value in stream.group_by(str, name="n", partitions=1, topic={target!r}):
        note("got")
"""
    )
    kafka.produce(topic, [("key", 1)])
    workers.start(app, topic=topic)
    workers.wait_events("got")
    resource = ConfigResource("topic", target or repartition(topic, "n", "work"))
    (answer,) = kafka.admin.describe_configs([resource]).values()
    assert answer.result()["cleanup.policy"].value == "delete"


def test_an_attribute_is_not_taken_for_the_table_of_the_same_name(kafka, workers):
    app = (
        HEAD
        + """
real = app.Table("real", default=int)

@app.agent(app.topic(TOPIC, key_type=str))
async def add(stream):
    async for key, amount in stream.items():
        real[key] += amount

@ext.agent(app.topic(TOPIC))
async def show(stream):
    async for amount in stream.group_by(str, name="n", partitions=2):
        note("got", amount=amount.real)
"""
    )
    topic = kafka.create_topic(partitions=4)
    kafka.produce(topic, [("account", 1)] * 3)
    workers.start(app, topic=topic, settings={"topic_partitions": 4})
    workers.wait_committed(topic)
    assert stored(workers, "real") == {"account": 3}


RENAMED = (
    HEAD
    + REPORT
    + """
@ext.agent(app.topic(TOPIC), name=os.environ["NAME"])
async def work(stream):
    async for value in stream.group_by(str, name="value", partitions=2):
        note("started")
        await until_flag("go")
"""
)


def test_health_tells_of_records_that_a_renamed_agent_has_left_behind(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [(None, n) for n in range(3)])
    options = {"topic": topic, "settings": {"ext_drain_timeout": 0, "stream_recovery_delay": 0}}
    worker = workers.start(RENAMED, env={"NAME": "old"}, **options)
    workers.wait_events("started", 3)
    workers.wait_committed(topic)
    assert worker.stop() == 0

    renamed = workers.start(RENAMED, env={"NAME": "new"}, **options)
    left = f"old-{topic}-value-repartition"
    wait_reasons(workers, "3 records will never run", left)
    renamed.wait_log("[ERROR] up to 3 records will never run")
    workers.set_flag("go")
    workers.start(RENAMED, env={"NAME": "old"}, **options)
    workers.wait_committed(left)
    workers.wait_until(lambda: not any(e["reasons"] for e in workers.events("report")[-20:]))
