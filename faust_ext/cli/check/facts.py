"""Gathers what Kafka says about an app's topics and rights. Other modules judge it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from aiokafka import errors
from faust.types import AppT

from faust_ext.adapters.aiokafka.rights import Rights
from faust_ext.adapters.aiokafka.survey import Partition, Survey
from faust_ext.adapters.aiokafka.topics import CLUSTER_DEFAULT, NewTopic
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.exactly_once import transaction_prefix
from faust_ext.adapters.faust.topic_uses import (
    Plans,
    Role,
    TopicUse,
    topic_uses,
    unnamed_repartitions,
)
from faust_ext.settings import is_exactly_once


@dataclass
class TopicFacts:
    """One topic: what the app wants of it, and what Kafka says."""

    name: str
    uses: list[TopicUse]
    #: Whether Kafka has been asked.
    asked: bool = False
    #: None if Kafka does not list the topic.
    partitions: list[Partition] | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    rights: Rights = None
    #: How a worker would create it, if it would, and the error that it would get.
    new: NewTopic | None = None
    refusal: errors.BrokerResponseError | None = None

    @property
    def essential(self) -> bool:
        return any(use.essential for use in self.uses)

    @property
    def hidden(self) -> bool:
        return self.rights == frozenset()

    @property
    def new_partitions(self) -> int | None:
        """Those that the app declares for it, if it is known that a worker would create it."""
        return self.new.partitions if self.new and self.asked and not self.hidden else None


@dataclass
class Facts:
    """All that is known. Before Kafka has been asked, that is only what the app declares."""

    group: str
    topics: list[TopicFacts]
    #: For the repartition topics whose names are unknown, by their prefix.
    repartition_rights: dict[str, Rights]
    #: Whether workers create the topics that are missing.
    creates_topics: bool
    #: The start of the transactional ids, if the app has any.
    transaction_prefix: str | None
    group_rights: Rights = None
    transaction_rights: Rights = None
    brokers: int = 0
    #: Why Kafka would refuse to create those repartition topics, other than for a missing right.
    repartition_refusals: dict[str, errors.BrokerResponseError] = field(default_factory=dict)

    def has_repartition_under(self, prefix: str) -> bool:
        """Whether such a topic exists."""
        found = (t for t in self.topics if t.partitions is not None and t.name.startswith(prefix))
        return any(use.role is Role.REPARTITION for topic in found for use in topic.uses)


def declared_facts(app: AppT, plans: Plans, existing: Iterable[str] = ()) -> Facts:
    topics: dict[str, TopicFacts] = {}
    creates = bool(app.conf.topic_allow_declare)
    for use in topic_uses(app, plans, set(existing)):
        topic = topics.setdefault(use.name, TopicFacts(use.name, []))
        topic.uses.append(use)
        if creates:
            topic.new = topic.new or use.new
    return Facts(
        group=app.conf.id,
        topics=list(topics.values()),
        repartition_rights=dict.fromkeys(unnamed_repartitions(app, plans)),
        creates_topics=creates,
        transaction_prefix=transaction_prefix(app.conf.id)
        if is_exactly_once(settings_of(app))
        else None,
    )


async def gather_facts(app: AppT, plans: Plans, survey: Survey) -> Facts:
    existing = await survey.topics()
    facts = declared_facts(app, plans, existing)
    facts.brokers = len(survey.brokers)
    names = [topic.name for topic in facts.topics]
    samples = unnamed_repartitions(app, plans)
    rights = await survey.topic_rights([*names, *(new.name for new in samples.values())])
    settings = await survey.settings([name for name in names if name in existing])
    for topic in facts.topics:
        topic.asked = True
        topic.partitions = existing.get(topic.name)
        topic.settings = settings.get(topic.name, {})
        topic.rights = rights.get(topic.name)
        if topic.partitions is not None:
            topic.new = None
        elif topic.new is not None and not topic.hidden:
            topic.refusal = await _rehearse(survey, topic.new)
    for prefix, new in samples.items():
        known = facts.repartition_rights[prefix] = rights.get(new.name)
        if not facts.creates_topics or known == frozenset():
            continue
        refusal = await _rehearse(survey, new)
        if isinstance(refusal, errors.TopicAuthorizationFailedError):
            continue
        if refusal is not None:
            facts.repartition_refusals[prefix] = refusal
        if known:  # Create on the cluster does as well, and is not among a topic's operations
            facts.repartition_rights[prefix] = known | {"Create"}
    facts.group_rights = await survey.group_rights(facts.group)
    if facts.transaction_prefix is not None:
        facts.transaction_rights = await survey.transaction_rights(facts.transaction_prefix)
    return facts


async def _rehearse(survey: Survey, new: NewTopic) -> errors.BrokerResponseError | None:
    """A worker falls back on one replica if the cluster's default cannot be had."""
    refusal = await survey.rehearse_creation(new)
    if new.replicas == CLUSTER_DEFAULT and isinstance(
        refusal, errors.InvalidReplicationFactorError
    ):
        return await survey.rehearse_creation(new._replace(replicas=1))
    return refusal
