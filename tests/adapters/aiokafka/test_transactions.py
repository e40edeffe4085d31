"""Aborted records reach nobody, and recovery ends wherever a changelog does."""

from tests.adapters.faust.tables.rig import changelog
from tests.consumer.kafka_rig import (
    delete_records,
    open_transaction,
    wait_checkpoint,
    wait_reasons,
    wait_well,
)
from tests.e2e.apps import HEAD, REPORT, STICKY, offsets_run

BOTH = (
    HEAD
    + REPORT
    + """
async def body(stream, name):
    async for value in stream:
        with handling(name, value=value):
            pass

@ext.agent(topic)
async def ours(stream):
    await body(stream, "ours")

@app.agent(topic)
async def plain(stream):
    await body(stream, "plain")
"""
)


def values_run(workers, agent):
    return [event["value"] for event in workers.events("done", agent=agent)]


def test_aborted_records_reach_no_body_and_an_open_transaction_is_named(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [("a", "aborted")] * 3, transaction="abort")
    kafka.produce(topic, [("a", "first")], transaction="commit")
    workers.start(BOTH, topic=topic, settings={"ext_slow_record_timeout": 2})
    workers.wait_committed(topic)
    assert values_run(workers, "ours") == values_run(workers, "plain") == ["first"]

    with open_transaction(kafka, topic, [(b"a", b'"second"')]):
        kafka.produce(topic, [("a", "aborted")], transaction="abort")
        kafka.produce(topic, [("a", "third")])
        wait_reasons(workers, f"{topic}[0]", "behind an open transaction")
        assert values_run(workers, "ours") == ["first"]
    workers.wait_committed(topic)
    wanted = ["first", "second", "third"]
    assert values_run(workers, "ours") == values_run(workers, "plain") == wanted
    wait_well(workers)


def test_a_checkpoint_made_with_read_uncommitted_stands_behind_an_open_transaction(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [("a", {"stuck": "go"})])
    kafka.produce(topic, [("b", {})], transaction="abort")
    with open_transaction(kafka, topic, [(b"c", b"{}")]):
        kafka.produce(topic, [("d", {})])
        first = workers.start(
            STICKY,
            topic=topic,
            settings={"ext_isolation_level": "read_uncommitted", "ext_drain_timeout": 0},
        )
        wait_checkpoint(workers, topic, unfinished=1, end=5)
        assert (first.stop(), offsets_run(workers, first)) == (0, [0, 1, 3, 4])
        workers.set_flag("go")
        second = workers.start(STICKY, topic=topic)
        workers.wait_events("done", offset=0)
    workers.wait_committed(topic)
    assert offsets_run(workers, second) == [0]


CLIENT = (
    HEAD
    + """
@app.command()
async def listen():
    stream = app.stream(topic)
    app.topics.add(stream.channel)
    await app.start_client()
    async for value in stream:
        note("got", value=value)
        if value == "last":
            os._exit(0)
"""
)


def test_a_client_only_app_gets_no_aborted_record(kafka, workers):
    topic = kafka.create_topic()
    kafka.produce(topic, [("a", "aborted")], transaction="abort")
    kafka.produce(topic, [("a", "last")], transaction="commit")
    result = workers.command(CLIENT, "listen", topic=topic)
    assert [event["value"] for event in workers.events("got")] == ["last"], result.stderr


TABLES = (
    HEAD
    + """
# Timers start only after recovery.
@app.on_partitions_assigned.connect
async def start_reporting(*args, **kwargs):
    async def report():
        while True:
            note("report", **vars(ext.health()))
            await asyncio.sleep(0.1)
    app.reporting = asyncio.ensure_future(report())

tables = {name: app.Table(name, partitions=2) for name in os.environ["TABLES"].split()}
tables["global"] = app.GlobalTable("global", partitions=2, recovery_buffer_size=1)

@ext.agent(topic)
async def work(stream):
    async for value in stream:
        note("state", **{name: dict(table.data.items()) for name, table in tables.items()})

@app.timer(0.1)
async def standbys():
    recovery = app.tables.recovery
    if app.tables.actives_ready and (own := recovery.standby_tps - recovery.active_tps):
        note("standbys", behind=sum(recovery.standby_remaining()[tp] for tp in own))
"""
)


def test_recovery_ends_on_a_changelog_that_ends_in_no_record(kafka, workers):
    names = ["marker", "aborted", "nothing", "deleted"]
    logs = {name: changelog(workers, name) for name in [*names, "global"]}
    for log in logs.values():
        kafka.create_topic(name=log, partitions=2, config={"cleanup.policy": "compact,delete"})
    good, bad = ([(b'"a"', n, 0), (b'"b"', n, 1)] for n in (1, 666))
    kafka.produce(logs["marker"], good, transaction="commit")
    for name in ("aborted", "deleted", "global"):
        kafka.produce(logs[name], good)
    for name in ("aborted", "nothing", "global"):
        kafka.produce(logs[name], bad, transaction="abort")
    delete_records(kafka, logs["deleted"], 1)
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [("a", 1, 0)])

    first = workers.start(TABLES, topic=topic, env={"TABLES": " ".join(names)})
    (state,) = workers.wait_events("state")
    whole = {"a": 1, "b": 1}
    assert {name: state[name] for name in logs} == {
        **dict.fromkeys(["marker", "aborted", "global"], whole),
        "nothing": {},
        "deleted": {"b": 1},
    }
    second = workers.start(TABLES, topic=topic, env={"TABLES": " ".join(names)})
    workers.wait_events("standbys", pid=second.pid, behind=0)
    assert first.stop() == 0
    workers.wait_members(1)
    kafka.produce(topic, [("a", 1, 0)])
    (taken_over,) = workers.wait_events("state", pid=second.pid)
    assert all(taken_over[name] == state[name] for name in logs)


def test_recovery_waits_for_the_writes_behind_an_open_transaction(kafka, workers):
    log = kafka.create_topic(name=changelog(workers, "table"), partitions=2)
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [("a", 1, 0)])
    with open_transaction(kafka, log, [(b'"a"', b"1")]):
        kafka.produce(log, [(b'"b"', 2, 0)])
        settings = {"ext_slow_record_timeout": 1}
        workers.start(TABLES, topic=topic, env={"TABLES": "table"}, settings=settings)
        wait_reasons(workers, f"{log}[0]", "behind an open transaction")
    assert workers.wait_events("state")[0]["table"] == {"a": 1, "b": 2}
