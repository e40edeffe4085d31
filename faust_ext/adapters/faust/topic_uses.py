"""The topics that an app's workers would read and write, as far as that shows without running it.

Only a running body says for certain which repartition topics it has and where it sends. So the
first are read from its source, and the second are the topics and agents that it mentions.
"""

import enum
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from faust.types import AgentT, AppT, CollectionT, TopicT
from mode import want_seconds

from faust_ext.adapters.aiokafka.members import LEADER_TOPIC_SUFFIX
from faust_ext.adapters.aiokafka.policies import declared_policy
from faust_ext.adapters.aiokafka.topics import NewTopic, default_to_cluster_replication
from faust_ext.adapters.faust.agents.staged_agent import StagedAgent
from faust_ext.adapters.faust.checkpoint_topic import checkpoint_topic_name
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.control_topic import control_topic_name
from faust_ext.adapters.faust.repartition_plan import RepartitionPlan
from faust_ext.adapters.faust.tables.discovery import (
    follows_its_source,
    is_sole_user,
    tables_of,
    values_reached_from,
)
from faust_ext.core.scheduling.chain_records import causal_topic_name
from faust_ext.options import DeadLetter
from faust_ext.settings import is_exactly_once

_REPARTITION_SUFFIX = "-repartition"

#: By the agent's name.
Plans = Mapping[str, RepartitionPlan]


class Role(enum.Enum):
    """What a topic is to the app."""

    SOURCE = "source"
    SINK = "sink"
    SENT_TO = "sent to"
    DEAD_LETTERS = "dead letters"
    REPARTITION = "repartition"
    CHANGELOG = "changelog"
    CONTROL = "control"
    PROGRESS = "progress"
    CHECKPOINTS = "checkpoints"
    LEADER = "leader"


@dataclass(frozen=True)
class TopicUse:
    """One role of one topic. A topic may have several."""

    name: str
    role: Role
    #: How a worker would create it. None if no worker does.
    new: NewTopic | None = None
    #: The cleanup policies that lose nothing. None if that is for the user to say.
    policies: frozenset[str] | None = None
    #: False if workers can do without it, or if it is not certain that they use it so.
    essential: bool = True
    #: The topic with which a changelog must agree in its number of partitions.
    follows: str | None = None
    #: What the app says.
    declared_partitions: int | None = None
    #: Whether a worker gives a new changelog, for which the app says none, those of ``follows``.
    sets_partitions: bool = False
    #: How its name begins, if ``group_by`` makes that up.
    prefix: str | None = None


def topic_uses(app: AppT, plans: Plans, existing: Collection[str]) -> list[TopicUse]:
    """``existing`` are the cluster's topics, among which it looks for repartition topics."""
    agents = app.agents.values()
    uses = [use for agent in agents for use in _agent_uses(agent, plans[agent.name], existing)]
    for table in app.tables.values():
        changelog = _own(table.changelog_topic, Role.CHANGELOG)
        uses.append(changelog)
        for agent in _users_of(app, table) if follows_its_source(table) else ():
            uses += _followed(changelog, table, agent, plans[agent.name], existing)
    return [*uses, *_service_uses(app)]


def unnamed_repartitions(app: AppT, plans: Plans) -> dict[str, NewTopic]:
    """For each prefix under which topics of unknown names would be made, one like them."""
    samples = {}
    for agent in app.agents.values():
        if plans[agent.name].may_derive_name and (prefix := _repartition_prefix(agent)):
            name = f"{prefix}any{_REPARTITION_SUFFIX}"
            samples[prefix] = _new_topic(app.topic(name), name)
    return samples


def unknown_uses(app: AppT, plans: Plans) -> Iterator[str]:
    """What only a running worker can tell."""
    for name, plan in plans.items():
        if not plan.complete and plan.error is None:
            yield (
                f"Which topics {name} repartitions through, if any, since its source does not "
                "show that. A worker needs Read and Write on each, and the last must have as many "
                "partitions as the changelogs of the agent's tables."
            )
    for table in app.tables.values():
        read = (agent.get_topic_names() for agent in _users_of(app, table))
        if follows_its_source(table) and not any(map(list, read)):
            yield (
                f"Whether the changelog of the table {table.name!r} has as many partitions as its "
                "source, since no agent on a topic is seen to use it. List it in tables=."
            )


def is_causal(agent: AgentT[object]) -> bool:
    return isinstance(agent, StagedAgent) and agent.options.causal is not None


def _repartition_prefix(agent: AgentT[object]) -> str | None:
    source = agent.channel
    if not isinstance(source, TopicT) or not source.topics:
        return None
    # Faust gives a plain agent's repartition topic one name for each of its sources.
    single = isinstance(agent, StagedAgent) or len(source.topics) == 1
    topics = "-".join(source.topics) + "-" if single else ""
    return topics if source.has_prefix else f"{agent.name}-{topics}"


def _agent_uses(
    agent: AgentT[object], plan: RepartitionPlan, existing: Collection[str]
) -> Iterator[TopicUse]:
    sources = list(agent.get_topic_names())
    if isinstance(source := agent.channel, TopicT):
        for name in sources:
            yield TopicUse(name, Role.SOURCE, _new_topic(source, name) if source.internal else None)
    yield from (_repartition_use(topic, _repartition_prefix(agent)) for topic in plan.topics)
    for name in _found_by_prefix(agent, plan, existing):
        yield TopicUse(name, Role.REPARTITION, policies=frozenset(["delete"]))
    for sink in agent._sinks:  # type: ignore[attr-defined]
        yield from (TopicUse(name, Role.SINK) for name in _topic_names(sink))
    planned = {topic.get_topic_name() for topic in plan.topics}
    for value in values_reached_from(agent.fun):
        for name in set(_topic_names(value)) - planned:
            # It may instead be the target of a repartition, which workers create and read.
            in_doubt = plan.may_be_given_topic and name not in sources
            yield TopicUse(name, Role.SENT_TO, essential=not in_doubt and name not in sources)
            if in_doubt and isinstance(value, TopicT):
                yield TopicUse(name, Role.REPARTITION, _new_topic(value, name), essential=False)
    if isinstance(agent, StagedAgent) and isinstance(
        policy := agent.options.on_failure, DeadLetter
    ):
        topic = agent.app.topic(policy.topic) if isinstance(policy.topic, str) else policy.topic
        yield _own(topic, Role.DEAD_LETTERS)


def _repartition_use(topic: TopicT, prefix: str | None) -> TopicUse:
    use = _own(topic, Role.REPARTITION)
    derived = prefix and use.name.startswith(prefix) and use.name.endswith(_REPARTITION_SUFFIX)
    policies = use.policies if topic.internal else None
    return replace(use, policies=policies, prefix=prefix if derived else None)


def _found_by_prefix(
    agent: AgentT[object], plan: RepartitionPlan, existing: Collection[str]
) -> list[str]:
    """Where the plan lacks names, the topics that earlier workers have made stand in for them."""
    if plan.complete or (prefix := _repartition_prefix(agent)) is None:
        return []
    return sorted(n for n in existing if n.startswith(prefix) and n.endswith(_REPARTITION_SUFFIX))


def _topic_names(value: object) -> Collection[str]:
    """Those to which ``value.send()`` would write."""
    channel = value.channel if isinstance(value, AgentT) else value
    return channel.topics if isinstance(channel, TopicT) and len(channel.topics) == 1 else ()


def _users_of(app: AppT, table: CollectionT) -> list[AgentT[object]]:
    return [agent for agent in app.agents.values() if any(table is t for t in tables_of(agent))]


def _followed(
    changelog: TopicUse,
    table: CollectionT,
    agent: AgentT[object],
    plan: RepartitionPlan,
    existing: Collection[str],
) -> Iterator[TopicUse]:
    """One use for each topic that the agent's body reads. It mirrors ``prepare_tables``."""
    staged = isinstance(agent, StagedAgent)
    if not plan.complete:
        yield replace(changelog, essential=False, sets_partitions=staged)
        likely = _found_by_prefix(agent, plan, existing)
        if not (likely or plan.may_derive_name or plan.may_be_given_topic):
            likely = list(agent.get_topic_names())
        for name in likely:
            yield replace(changelog, essential=False, follows=name)
    elif plan.topics:
        yield replace(changelog, follows=plan.topics[-1].get_topic_name(), sets_partitions=staged)
    else:
        for index, name in enumerate(agent.get_topic_names()):
            sets = staged and index == 0 and name in existing and is_sole_user(agent, table)
            yield replace(changelog, follows=name, sets_partitions=sets)


def _service_uses(app: AppT) -> Iterator[TopicUse]:
    conf = settings_of(app)

    def compacted(name: str) -> TopicT:
        return app.topic(name, partitions=1, compacting=True)

    if conf.ext_control:
        yield _own(compacted(control_topic_name(app)), Role.CONTROL)
    if any(map(is_causal, app.agents.values())):
        yield _own(compacted(causal_topic_name(app.conf.id)), Role.PROGRESS)
    checkpoints = compacted(checkpoint_topic_name(app.conf.id))
    yield _own(checkpoints, Role.CHECKPOINTS, essential=is_exactly_once(conf))
    if not app.conf.topic_disable_leader:
        name = app.conf.id + LEADER_TOPIC_SUFFIX
        yield TopicUse(name, Role.LEADER, NewTopic(name, 1, app.conf.topic_replication_factor, {}))


def _own(topic: TopicT, role: Role, *, essential: bool = True) -> TopicUse:
    name = topic.get_topic_name()
    policies = frozenset(declared_policy(topic))
    new = _new_topic(topic, name)
    return TopicUse(name, role, new, policies, essential, declared_partitions=topic.partitions)


def _new_topic(topic: TopicT, name: str) -> NewTopic:
    conf = topic.app.conf
    default_to_cluster_replication(topic)
    config: dict[str, object] = {"cleanup.policy": ",".join(sorted(declared_policy(topic)))}
    if topic.retention:
        config["retention.ms"] = int(want_seconds(topic.retention) * 1000)
    partitions = topic.partitions or conf.topic_partitions
    replicas = topic.replicas or conf.topic_replication_factor or 1
    return NewTopic(name, partitions, replicas, {**config, **(topic.config or {})})
