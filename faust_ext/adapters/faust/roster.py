"""The group's members, as one of them can find them out."""

from collections import defaultdict
from typing import Any

from aiokafka import errors
from faust.types import TP

from faust_ext.adapters.aiokafka.members import GroupMember, Roster, member_at, roster_from
from faust_ext.adapters.aiokafka.peers import Description, describe_at
from faust_ext.adapters.faust.transport import started_consumer

_ANSWER_SECONDS = 2.0


def own_member_id(app: Any) -> str | None:
    consumer = started_consumer(app)
    return (consumer.group.member or None) if consumer else None


async def ask_kafka(app: Any) -> Roster:
    """It runs on any loop. The right to join a group includes the right to describe it."""
    if (consumer := started_consumer(app)) is None:
        return Roster("unknown", problem="this worker has not connected to Kafka")
    group = consumer.group

    async def describe() -> Description:
        if (node := group.coordinator.coordinator_id) is None:
            raise errors.GroupCoordinatorNotAvailableError
        return await describe_at(group.client, node, app.conf.id)

    try:
        return await roster_from(lambda: group.call(describe()), _ANSWER_SECONDS)
    except RuntimeError:
        return Roster("unknown", problem="this worker's consumer has stopped")


def members_last_assigned(app: Any) -> list[GroupMember]:
    """From this worker's last assignment, in which Faust lists partitions by address.

    It has no ids, so members that advertise one address appear as one. Any thread may call it.
    """
    shares: defaultdict[str, list[TP]] = defaultdict(list)
    distribution = getattr(app.assignor, "external_topic_distribution", None) or {}
    for url, topics in distribution.items():
        shares[url] += (TP(topic, n) for topic, numbers in topics.items() for n in numbers)
    own = str(app.conf.canonical_url)
    return [
        member_at((own_member_id(app) or "") if url == own else "", "", url, tps)
        for url, tps in shares.items()
    ]
