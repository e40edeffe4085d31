"""Judges the app's topics: whether they exist, and their partitions, policies and replication."""

from collections.abc import Iterator, Sequence

from aiokafka import errors

from faust_ext.adapters.aiokafka.policies import policy_problem
from faust_ext.adapters.aiokafka.survey import Partition
from faust_ext.adapters.faust.topic_uses import Role
from faust_ext.cli.check.facts import Facts, TopicFacts
from faust_ext.cli.check.result import Finding, TopicRow, finding

_NUMBERS_SHOWN = 10


def topic_row(topic: TopicFacts) -> TopicRow:
    partitions, settings = topic.partitions, topic.settings
    row: TopicRow = {
        "name": topic.name,
        "roles": list(dict.fromkeys(use.role.value for use in topic.uses)),
        "state": "unknown",
        "partitions": len(partitions) if partitions else None,
        "replicas": min(each.replicas for each in partitions) if partitions else None,
        "min_insync_replicas": _number(settings.get("min.insync.replicas")),
        "cleanup_policy": settings.get("cleanup.policy"),
        "retention_ms": _number(settings.get("retention.ms")),
    }
    if partitions is not None:
        row["state"] = "exists"
    elif topic.hidden:
        row["state"] = "hidden"
    elif topic.asked:
        row["state"] = "new" if topic.new and not topic.refusal else "missing"
    return row


def _number(text: str | None) -> int | None:
    return int(text) if text is not None and text.lstrip("-").isdigit() else None


def topic_findings(facts: Facts) -> Iterator[Finding]:
    for topic in facts.topics:
        if topic.partitions:
            yield from _policy_findings(topic)
            yield from _outage_findings(topic, topic.partitions)
            yield from _replication_findings(topic, topic.partitions, facts.brokers)
        elif topic.asked and not topic.hidden and topic.partitions is None:
            yield from _absence_findings(topic)
    for prefix, refusal in facts.repartition_refusals.items():
        yield finding(
            f"Kafka would refuse to create a repartition topic that begins with {prefix!r}: "
            f"{_reason(refusal)}. Change topic_replication_factor, or create it yourself.",
            fatal=not facts.has_repartition_under(prefix),
        )


def _reason(refusal: errors.BrokerResponseError) -> str:
    return (str(*refusal.args[:1]) or type(refusal).__name__).rstrip(".")


def _absence_findings(topic: TopicFacts) -> Iterator[Finding]:
    name, refusal = topic.name, topic.refusal
    if topic.new is None:
        declared = any(use.new for use in topic.uses)
        remedy = "Create it, or set topic_allow_declare=True" if declared else "Create it"
        message = f"The topic {name!r} does not exist. {remedy}, or correct its name."
        yield finding(message, fatal=topic.essential)
    elif refusal and not isinstance(refusal, errors.TopicAuthorizationFailedError):  # a missing ACL
        reason = _reason(refusal)
        yield finding(
            f"The topic {name!r} does not exist, and Kafka would refuse to create it: {reason}. "
            "Change what the app declares for it, or create it yourself.",
            fatal=topic.essential,
        )


def _policy_findings(topic: TopicFacts) -> Iterator[Finding]:
    if (policy := topic.settings.get("cleanup.policy")) is None:
        return
    for use in topic.uses:
        if use.policies and (problem := policy_problem(topic.name, policy, use.policies)):
            yield finding(problem[0].upper() + problem[1:], fatal=use.essential)
            break
    if "compact" in policy and any(use.role is Role.SINK for use in topic.uses):
        yield finding(
            f"The sink topic {topic.name!r} is compacted, so it refuses values without a key. "
            "Yield Keyed(key, value).",
            fatal=False,
        )


def _outage_findings(topic: TopicFacts, partitions: Sequence[Partition]) -> Iterator[Finding]:
    least = _number(topic.settings.get("min.insync.replicas")) or 1
    led = [each for each in partitions if each.has_leader]
    troubles = {
        "no leader": [each for each in partitions if not each.has_leader],
        f"fewer replicas in sync than its min.insync.replicas={least}": [
            each for each in led if each.in_sync < min(least, each.replicas)
        ],
    }
    for trouble, affected in troubles.items():
        if affected:
            numbers = ", ".join(str(each.number) for each in affected[:_NUMBERS_SHOWN])
            more = " and more" if len(affected) > _NUMBERS_SHOWN else ""
            yield finding(
                f"The topic {topic.name!r} has {trouble} in partition {numbers}{more}, so records "
                "would wait. Bring back the brokers that hold its replicas.",
                fatal=topic.essential,
            )


def _replication_findings(
    topic: TopicFacts, partitions: Sequence[Partition], brokers: int
) -> Iterator[Finding]:
    roles = {use.role for use in topic.uses}
    if roles == {Role.LEADER}:  # it holds no records
        return
    replicas = min(each.replicas for each in partitions)
    least = _number(topic.settings.get("min.insync.replicas"))
    if least is not None and least > replicas:
        problem = (
            f"min.insync.replicas={least} and a replication factor of {replicas}. Before Kafka "
            "3.7 it refuses every write, and since then it keeps fewer copies than that asks for. "
            "Raise its replication factor"
        )
    elif replicas == 1 and brokers > 1:
        problem = (
            "one replica, so records wait while that broker is down, and are lost with its disk. "
            "Raise its replication factor"
        )
    elif least == replicas > 1:
        problem = (
            f"min.insync.replicas={least} and as many replicas, so writes wait whenever one "
            "broker is down. Add a replica, or lower that setting"
        )
    elif least == 1 and replicas > 2 and roles != {Role.SOURCE}:
        problem = "min.insync.replicas=1, so a write can be lost with one broker. Set it to 2"
    else:
        return
    yield finding(f"The topic {topic.name!r} has {problem}.", fatal=False)
