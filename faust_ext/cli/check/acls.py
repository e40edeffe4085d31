"""The ACLs that an app's workers need, and which are missing. See docs/reference/rights.md."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal

from aiokafka import errors

from faust_ext.adapters.aiokafka.rights import Rights
from faust_ext.adapters.faust.topic_uses import Role
from faust_ext.cli.check.facts import Facts, TopicFacts
from faust_ext.cli.check.result import Acl, Finding, finding

_READ, _WRITE, _BOTH = ("Read",), ("Write",), ("Read", "Write")
#: For each role: the operations that workers need, and those that they can do without.
_OPERATIONS: dict[Role, tuple[tuple[str, ...], tuple[str, ...]]] = {
    Role.SOURCE: (_READ, ()),
    Role.SINK: (_WRITE, ()),
    Role.SENT_TO: (_WRITE, ()),
    Role.DEAD_LETTERS: (_WRITE, ("DescribeConfigs",)),
    Role.REPARTITION: (_BOTH, ("DescribeConfigs",)),
    Role.CHANGELOG: (_BOTH, ("DescribeConfigs",)),
    Role.CONTROL: (_READ, ("Write", "DescribeConfigs")),
    Role.PROGRESS: (_BOTH, ("DescribeConfigs",)),
    Role.CHECKPOINTS: (_BOTH, ("DescribeConfigs",)),
    Role.LEADER: (_READ, ()),
}


def needed_acls(facts: Facts) -> list[Acl]:
    acls = [_acl("Group", facts.group, "Read", facts.group_rights)]
    if (ids := facts.transaction_prefix) is not None:
        acls.append(_acl("TransactionalId", ids, "Write", facts.transaction_rights, prefixed=True))
    by_prefix: list[Acl] = []
    for topic in facts.topics:
        # One ACL covers whatever group_by() makes up, also once its name= has changed.
        prefix = next((use.prefix for use in topic.uses if use.prefix), None)
        if prefix is None or topic.partitions is not None:
            acls += _topic_acls(topic)
        else:
            by_prefix += ({**a, "name": prefix, "pattern": "prefixed"} for a in _topic_acls(topic))
    for prefix, rights in facts.repartition_rights.items():
        # Those that exist are listed above by name.
        if not facts.has_repartition_under(prefix):
            create = ["Create"] if facts.creates_topics else []
            for operation in (*_BOTH, "DescribeConfigs", *create):
                needed = operation != "DescribeConfigs"
                by_prefix.append(
                    _acl("Topic", prefix, operation, rights, prefixed=True, required=needed)
                )
    return [*acls, *_merged(by_prefix)]


def _merged(acls: Iterable[Acl]) -> Iterable[Acl]:
    """One for each name and operation, which is granted only if all of them are."""
    merged: dict[tuple[str, str], Acl] = {}
    for acl in acls:
        kept = merged.setdefault((acl["name"], acl["operation"]), acl)
        kept["required"] |= acl["required"]
        if kept["granted"] is not False and not acl["granted"]:
            kept["granted"] = acl["granted"]
    return merged.values()


def _topic_acls(topic: TopicFacts) -> Iterator[Acl]:
    required: dict[str, bool] = {}
    for use in topic.uses:
        needed, optional = _OPERATIONS[use.role]
        for operation in (*needed, *optional):
            essential = use.essential and operation in needed
            required[operation] = required.get(operation, False) or essential
    for operation, essential in required.items():
        yield _acl("Topic", topic.name, operation, topic.rights, required=essential)
    if topic.new is not None:
        # Whether a hidden topic exists, and so whether it must be created, is not known.
        known = topic.asked and not topic.hidden
        acl = _acl("Topic", topic.name, "Create", None, required=known and topic.essential)
        if isinstance(topic.refusal, errors.TopicAuthorizationFailedError):
            acl["granted"] = False
        elif known and topic.rights is not None:
            acl["granted"] = True
        yield acl


def _acl(
    resource: Literal["Topic", "Group", "TransactionalId"],
    name: str,
    operation: str,
    rights: Rights,
    *,
    prefixed: bool = False,
    required: bool = True,
) -> Acl:
    return {
        "resource": resource,
        "name": name,
        "pattern": "prefixed" if prefixed else "literal",
        "operation": operation,
        "required": required,
        "granted": None if rights is None else operation in rights,
    }


def missing_acls(acls: Iterable[Acl], unnamed: Collection[str]) -> Iterator[Finding]:
    """One finding for each resource, and another if it also lacks rights that are optional.

    ``unnamed`` are the prefixes of repartition topics whose full names are unknown.
    """
    missing: dict[tuple[bool, str], list[Acl]] = {}
    for acl in acls:
        if acl["granted"] is False:
            missing.setdefault((acl["required"], _resource_text(acl)), []).append(acl)
    for (fatal, resource), own in missing.items():
        operations = ", ".join(acl["operation"] for acl in own)
        if operations == "DescribeConfigs":
            remedy = "Until it has, neither this command nor a worker can check its cleanup policy."
        elif not fatal:
            remedy = "Workers may need that: docs/reference/rights.md says when."
        elif own[0]["pattern"] == "prefixed" and own[0]["name"] in unnamed:
            # An ACL on a full name that is unknown cannot be seen.
            fatal = False
            remedy = "group_by() will fail, unless the app has that on its topic's full name."
        else:
            remedy = "Add that ACL." if len(own) == 1 else "Add those ACLs."
        yield finding(f"The app lacks {operations} on {resource}. {remedy}", fatal=fatal)


def _resource_text(acl: Acl) -> str:
    kind = {"Topic": "topic", "Group": "group", "TransactionalId": "transactional id"}
    if acl["pattern"] == "prefixed":
        return f"the {kind[acl['resource']]}s that begin with {acl['name']!r}"
    return f"the {kind[acl['resource']]} {acl['name']!r}"
