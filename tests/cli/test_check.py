"""What `ext check` says of an app's topics and sinks. For rights, see security/."""

import faust
import pytest

import faust_ext
from faust_ext.adapters.aiokafka.survey import Partition
from faust_ext.adapters.faust.topic_uses import Role, TopicUse
from faust_ext.cli.check.facts import Facts, TopicFacts
from faust_ext.cli.check.topics import topic_findings
from tests.cli.in_process import check, idle, messages, new_app, run
from tests.support.client import unique


def states(result):
    return {row["name"]: row["state"] for row in result["topics"]}


def test_without_kafka_it_lists_what_the_app_needs_and_runs_none_of_its_code():
    app, ext = new_app(processing_guarantee="exactly_once")
    audit, ran = app.topic("audit"), []
    sinks = [faust_ext.FirehoseSink("check-archive"), faust_ext.FirehoseSink(str)]

    @ext.lifespan
    async def database():
        ran.append("lifespan")
        yield

    @app.agent(app.topic("plain-in"), name="plain")
    async def plain(stream):
        ran.append("plain")

    @ext.agent(app.topic("in"), sink=[sinks[0], app.topic("out\x1b[2J")])
    async def work(stream):
        ran.append("work")
        async for value in stream:
            await audit.send(value=value)
            await plain.send(value=value)
            yield value

    result = check(app)
    assert {row["name"]: row["roles"] for row in result["topics"]} == {
        "plain-in": ["source", "sent to"],
        "in": ["source"],
        "out\x1b[2J": ["sink"],
        "audit": ["sent to"],
        f"{app.conf.id}-ext-checkpoints": ["checkpoints"],
    }
    assert set(states(result).values()) == {"unknown"}
    assert {acl["granted"] for acl in result["acls"]} == {None}
    arn = "arn:aws:firehose:*:*:deliverystream/"
    for stream in ("check-archive", "*"):
        assert {"action": "firehose:PutRecordBatch", "resource": arn + stream} in result["iam"]
    inexact, refused = messages(result)
    assert "plain is a plain @app.agent" in inexact
    assert "refused the connection" in refused
    printed = run(app, "check").stdout
    assert r"out\x1b[2J" in printed
    assert printed.endswith("Not ready to deploy: 2 errors, 0 warnings.\n")
    assert ran == []


def test_an_app_without_the_plugin_is_told_so():
    assert "Call faust_ext.install(app)" in run(faust.App("bare"), "check").stderr


def test_topics_that_would_not_work_are_errors(kafka):
    app, ext = new_app(kafka)
    source, typo = kafka.create_topic(partitions=2), unique("typo")
    compacted = {"cleanup.policy": "compact"}
    dead, keyed = kafka.create_topic(config=compacted), kafka.create_topic(config=compacted)
    old, new, fine = app.Table("old"), app.Table("new", partitions=5), app.Table("fine")
    kafka.create_topic(name=old.changelog_topic_name, partitions=3, config=compacted)
    options = {"on_failure": faust_ext.DeadLetter(dead), "tables": [old, new, fine]}
    ext.agent(app.topic(source), sink=[app.topic(typo), app.topic(keyed)], **options)(idle)
    ext.agent(unique("declared"), name="wide", replicas=3)(idle)

    result = check(app)
    wanted = [
        f"The topic {typo!r} does not exist. Create it",
        f"The topic {dead} has cleanup.policy=compact, so Kafka may delete",
        "Kafka would refuse to create it: Unable to replicate the partition 3 time",
        f"the changelog {old.changelog_topic_name!r} has 3, so state",
        "has 5, so state would not follow its keys. Give the table partitions=2",
    ]
    for part, message in zip(wanted, messages(result), strict=True):
        assert part in message
    assert [f"{keyed!r} is compacted" in each for each in messages(result, "warning")] == [True]
    assert result["topics"][0] == {
        "name": source,
        "roles": ["source"],
        "state": "exists",
        "partitions": 2,
        "replicas": 1,
        "min_insync_replicas": 1,
        "cleanup_policy": "delete",
        "retention_ms": 7 * 86_400_000,
    }
    assert states(result)[fine.changelog_topic_name] == "new"
    absent = {name for name, state in states(result).items() if state != "exists"}
    assert absent.isdisjoint(kafka.admin.list_topics(timeout=60).topics)


def test_a_topic_that_the_app_may_not_declare_must_exist(kafka):
    app, ext = new_app(kafka, topic_allow_declare=False, ext_control=True)
    ext.agent(app.topic(kafka.create_topic()))(idle)
    result = check(app)
    (error,), (warning,) = messages(result), messages(result, "warning")
    assert "-ext-control' does not exist. Create it, or set topic_allow_declare=True" in error
    assert "-ext-checkpoints' does not exist" in warning


def test_a_table_behind_a_group_by_need_not_match_the_source(kafka):
    app, ext = new_app(kafka)
    source, table = kafka.create_topic(partitions=2), app.Table("counts", partitions=3)
    name = kafka.create_topic(name=f"count-{source}-word-repartition", partitions=3)

    @ext.agent(app.topic(source), name="count")
    async def count(stream):
        async for word in stream.group_by(str, name="word", partitions=3):
            table[word] = 1

    result = check(app)
    assert (result["findings"], states(result)[name]) == ([], "exists")


def test_it_works_on_the_broker_of_ext_dev(embedded):
    app, ext = new_app()
    source, missing = embedded.create_topic(), unique("missing")
    ext.agent(app.topic(source))(idle)
    assert run(app, "--broker", embedded.address, "check").exit_code == 0
    ext.agent(app.topic(missing), name="other")(idle)
    assert f"{missing!r} does not exist" in run(app, "--broker", embedded.address, "check").stdout
    assert set(embedded.admin.list_topics(timeout=60).topics) == {source}


@pytest.mark.parametrize(
    ("role", "partition", "least", "wanted"),
    [
        (Role.SINK, Partition(7, True, 3, 2), 2, None),
        (Role.SINK, Partition(7, True, 3, 3), None, None),
        (Role.SINK, Partition(7, False, 3, 0), 2, ("error", "no leader in partition 7")),
        (Role.SINK, Partition(7, True, 3, 1), 2, ("error", "fewer replicas in sync than")),
        (Role.SINK, Partition(7, True, 1, 1), 2, ("warning", "a replication factor of 1")),
        (Role.SINK, Partition(7, True, 1, 1), None, ("warning", "has one replica")),
        (Role.SINK, Partition(7, True, 3, 3), 3, ("warning", "whenever one broker is down")),
        (Role.SINK, Partition(7, True, 3, 3), 1, ("warning", "a write can be lost")),
        (Role.SOURCE, Partition(7, True, 3, 3), 1, None),
        (Role.LEADER, Partition(0, True, 1, 1), 2, None),
    ],
)
def test_replication_on_three_brokers(role, partition, least, wanted):
    settings = {"min.insync.replicas": str(least)} if least else {}
    topic = TopicFacts("t", [TopicUse("t", role)], True, [partition], settings)
    found = list(topic_findings(Facts("app", [topic], {}, True, None, brokers=3)))
    if wanted is None:
        assert found == []
    else:
        assert [(each["level"], wanted[1] in each["message"]) for each in found] == [
            (wanted[0], True)
        ]
