"""What `ext check` foresees of a worker's start: repartitions, changelogs and settings."""

import faust
import pytest

from faust_ext.adapters.aiokafka.survey import Partition
from faust_ext.adapters.faust.repartition_plan import repartition_plan
from faust_ext.adapters.faust.topic_uses import unknown_uses
from faust_ext.cli.check.acls import needed_acls
from faust_ext.cli.check.changelogs import changelog_findings
from faust_ext.cli.check.facts import declared_facts
from faust_ext.cli.check.settings import setting_findings, unread_limits
from tests.cli.in_process import check, idle, messages, new_app, run


class Order(faust.Record):
    user: str


def plans_of(app):
    return {name: repartition_plan(agent) for name, agent in app.agents.items()}


def facts_of(app, existing):
    """As if Kafka had these topics, with so many partitions each."""
    facts = declared_facts(app, plans_of(app), existing)
    for topic in facts.topics:
        topic.asked = True
        if count := existing.get(topic.name):
            topic.partitions, topic.new = [Partition(n, True, 1, 1) for n in range(count)], None
    return facts


def required(app):
    rights = {}
    for acl in needed_acls(facts_of(app, {"in": 2})):
        if acl["required"] and acl["resource"] == "Topic":
            name = acl["name"] + "*" * (acl["pattern"] == "prefixed")
            rights.setdefault(name, set()).add(acl["operation"])
    return rights


def by(stream, name, partitions=4):
    return stream.group_by(lambda value: value[name], name=f"by-{name}", partitions=partitions)


def test_repartitions_are_read_through_helpers_and_get_their_rights():
    app, ext = new_app()
    mid, far, audit = app.topic("mid", partitions=3), app.topic("far"), app.topic("audit")

    @ext.agent(app.topic("in"), name="helped")
    async def helped(stream):
        stream = by(stream.filter(bool), "k")
        async for _ in stream.group_by(Order.user):
            pass

    @ext.agent(app.topic("in"), name="given")
    async def given(stream):
        async for frame in stream.group_by(str, topic=mid).through(far).through("last"):
            await audit.send(value=frame.group_by("not a stream's"))

    assert [(t.get_topic_name(), t.partitions) for t in repartition_plan(helped).topics] == [
        ("helped-in-by-k-repartition", 4),
        (f"helped-in-by-k-repartition-{Order.user.ident}-repartition", 8),
    ]
    own = {"Read", "Write", "Create"}
    assert required(app) == {
        "in": {"Read"},
        "audit": {"Write"},
        **dict.fromkeys(["helped-in-*", "mid", "far", "last"], own),
    }
    assert list(unknown_uses(app, plans_of(app))) == []


async def named_at_run_time(stream):
    async for _ in stream.group_by(str, name=str(id(stream))):
        pass


async def under_a_condition(stream):
    if id(stream):
        stream = by(stream, "k")
    async for _ in stream:
        pass


async def out_of_sight(stream):
    streams = [stream]
    async for _ in by(streams[0], "k"):
        pass


@pytest.mark.parametrize("body", [named_at_run_time, under_a_condition, out_of_sight])
def test_a_repartition_that_cannot_be_read_is_said_to_be_unknown(body):
    app, ext = new_app()
    ext.agent(app.topic("in"), name="work")(body)
    app.Table("unseen")
    repartitions, table = unknown_uses(app, plans_of(app))
    assert "Which topics work repartitions through" in repartitions
    assert "the table 'unseen'" in table
    assert required(app)["work-in-*"] == {"Read", "Write", "Create"}


def test_a_group_by_that_a_worker_would_refuse_is_an_error():
    app, ext = new_app()

    @ext.agent(app.topic("in"))
    async def work(stream):
        async for _ in stream.group_by(lambda value: value):
            pass

    assert "needs a model's field, or a function and name=" in messages(check(app))[0]


@pytest.mark.parametrize(
    ("agents", "existing", "wanted"),
    [
        ("ext:a", {}, None),
        ("grouped:a grouped:b", {}, None),
        ("grouped:a", {"changelog": 8, "grouped-a-a-by-k-repartition": 8}, None),
        ("grouped:a", {"changelog": 8, "grouped-a-a-by-k-repartition": 4}, "has 4 partitions, but"),
        ("grouped:a", {"changelog": 8}, "would have 4 partitions, but"),
        ("plain:a", {}, "has 8, so state would not follow its keys. Give the table partitions=2"),
        ("plain:a", {"changelog": 2}, None),
        ("ext:a plain:a", {}, "Give the table partitions=2"),
        ("ext:a ext:b", {}, "('a' has 2, 'b' has 3)"),
        ("ext:a grouped:b", {}, "differ in their number of partitions"),
    ],
)
def test_a_changelog_must_match_what_its_agents_read(agents, existing, wanted):
    app, ext = new_app()
    table = app.Table("counts")

    async def count(stream):
        async for key in stream:
            table[key] = 1

    async def grouped(stream):
        async for key in by(stream, "k"):
            table[key] = 1

    for kind, topic in (each.split(":") for each in agents.split()):
        declare = (app if kind == "plain" else ext).agent(app.topic(topic), name=f"{kind}-{topic}")
        declare(grouped if kind == "grouped" else count)
    topics = {"a": 2, "b": 3, table.changelog_topic_name: existing.get("changelog"), **existing}
    found = list(changelog_findings(facts_of(app, topics)))
    assert [(each["level"], wanted in each["message"]) for each in found] == (
        [("error", True)] if wanted else []
    )


LIMITS = {
    "group.min.session.timeout.ms": "10000",
    "group.max.session.timeout.ms": "70000",
    "transaction.max.timeout.ms": "2000000",
}
LONG_TRANSACTIONS = {"processing_guarantee": "exactly_once", "ext_transaction_timeout": 1000}


@pytest.mark.parametrize(
    ("settings", "told", "wanted"),
    [
        ({}, {}, None),
        ({"broker_session_timeout": 120}, {}, ("error", "above broker_request_timeout=90")),
        ({"broker_session_timeout": 80}, LIMITS, ("error", "group.max.session.timeout.ms=70000")),
        ({"broker_session_timeout": 8}, LIMITS, ("error", "is below the brokers'")),
        ({"producer_compression_type": "zip"}, {}, ("error", "'zip' is not available")),
        (LONG_TRANSACTIONS, LIMITS, None),
        (LONG_TRANSACTIONS, {}, ("warning", "Kafka's default transaction.max.timeout.ms")),
        ({"ext_transaction_timeout": 1000}, {}, None),
    ],
)
def test_settings_that_would_end_a_worker(settings, told, wanted):
    app, _ = new_app(**settings)
    found = [(f["level"], wanted[1] in f["message"]) for f in setting_findings(app, {1: told})]
    assert found == ([(wanted[0], True)] if wanted else [])
    assert len(list(unread_limits(app, {1: told}))) == (not told)


def test_the_brokers_are_asked_for_their_limits_and_about_new_repartition_topics(kafka):
    app, ext = new_app(kafka, topic_replication_factor=3, **LONG_TRANSACTIONS)
    source = app.topic(kafka.create_topic())

    @ext.agent(source, name="known")
    async def known(stream):
        async for _ in by(stream, "k"):
            pass

    ext.agent(source, name="unknown")(named_at_run_time)
    errors = "\n".join(messages(check(app)))
    assert "above the brokers' transaction.max.timeout.ms=900000" in errors
    assert "-by-k-repartition' does not exist, and Kafka would refuse to create it" in errors
    assert "refuse to create a repartition topic that begins with 'unknown-" in errors


def test_the_verdict_counts_what_was_not_checked(kafka):
    app, ext = new_app(kafka)
    ext.agent(app.topic(kafka.create_topic()))(idle)
    app.Table("unseen")
    printed = run(app, "check").stdout
    assert "not checked: Whether the changelog of the table 'unseen'" in printed
    assert printed.splitlines()[-1].startswith("Ready to deploy: 0 errors, 0 warnings, ")
