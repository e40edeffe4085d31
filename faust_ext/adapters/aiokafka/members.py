"""Who is in the group, at which address and with which partitions, from the group's own metadata.

Faust's assignor puts each member's ``canonical_url`` into its request to join. Anything that may
join the group can put anything there, so only a plain web address is passed on.
"""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from aiokafka import errors
from aiokafka.client import AIOKafkaClient, CoordinationType
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from faust.types import TP

from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED, Client
from faust_ext.adapters.aiokafka.peers import NOTE, Description, Member, describe_at, request_fields

LEADER_TOPIC_SUFFIX = "-__assignor-__leader"

_ADDRESS = re.compile(
    r"https?://(?:[\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(?::(\d{1,5}))?(?:/[\w.~-]{1,64}){0,8}/?",
    re.ASCII,
)
_RETRY_SECONDS = 0.2

GroupState = Literal["stable", "rebalancing", "empty", "unknown"]


class GroupMember(NamedTuple):
    """One member. While the group rebalances, Kafka gives only the first two fields."""

    id: str
    #: Where the broker sees it connect from. It is shown, and never asked.
    host: str
    #: With no final slash. None if it gives none that can be used, and then ``why_no_url`` is set.
    url: str | None = None
    why_no_url: str = "Kafka gives no address while the group rebalances"
    #: Without those of changelogs, which go with their sources.
    partitions: Sequence[TP] = ()


class Roster(NamedTuple):
    """The group's members at one moment."""

    state: GroupState
    members: Sequence[GroupMember] = ()
    #: Why the state is unknown.
    problem: str | None = None


class _Note(msgspec.Struct):
    web: bool = True
    changelogs: dict[str, bool] = {}


class _Request(msgspec.Struct, rename={"note": NOTE}):
    """What is of use here in the JSON of a request to join."""

    url: str | None = None
    changelog_distribution: dict[str, dict[str, list[int]]] = {}
    note: _Note = msgspec.field(default_factory=_Note)


def member_at(id: str, host: str, url: str | None, partitions: Iterable[TP]) -> GroupMember:
    """``url`` is as the member has advertised it."""
    shown = sorted(tp for tp in partitions if not tp.topic.endswith(LEADER_TOPIC_SUFFIX))
    match = _ADDRESS.fullmatch(url or "")
    if match and 0 < int(match[1] or 80) < 2**16:
        return GroupMember(id, host, match[0].rstrip("/"), "", shown)
    # The text is not repeated, since it may hold a password.
    why = "Its canonical_url is not of the form http://HOST:PORT" if url else "It gives no address"
    return GroupMember(id, host, None, why, shown)


def roster_of(group: Description) -> Roster:
    if not group.members:
        return Roster("empty")
    if not group.stable:
        return Roster("rebalancing", [GroupMember(m.id, _host_of(m)) for m in group.members])
    requests = [_request_of(member) for member in group.members]
    changelogs = {topic for request in requests for topic in request.note.changelogs}
    for request in requests:
        changelogs.update(*request.changelog_distribution.values())
    members = []
    for each, request in zip(group.members, requests, strict=True):
        tps = (tp for tp in _partitions_of(each) if tp.topic not in changelogs)
        member = member_at(each.id, _host_of(each), request.url, tps)
        if not request.note.web:  # Faust advertises an address even so, which may be another's
            member = member._replace(url=None, why_no_url="It serves no status page")
        members.append(member)
    return Roster("stable", members)


def _host_of(member: Member) -> str:
    return member.host.rpartition("/")[2]


def _request_of(member: Member) -> _Request:
    try:
        return msgspec.convert(request_fields(member), _Request)
    except msgspec.ValidationError:
        return _Request()


def _partitions_of(member: Member) -> list[TP]:
    try:
        topics = ConsumerProtocolMemberAssignment.decode(member.assignment).assignment
        return [TP(topic, number) for topic, numbers in topics if topic for number in numbers]
    except Exception:  # another assignor's or another client's, which may be any bytes
        return []


async def roster_from(describe: Callable[[], Awaitable[Description]], seconds: float) -> Roster:
    """Whatever keeps Kafka from describing the group in time makes the state unknown."""
    try:
        return roster_of(await asyncio.wait_for(describe(), seconds))
    except UNSUPPORTED:
        problem = "this broker does not describe groups"
    except errors.GroupAuthorizationFailedError:
        problem = "Kafka does not allow it. Grant Describe on the group"
    except UNANSWERED as error:
        problem = f"Kafka did not describe the group ({type(error).__name__})"
    return Roster("unknown", problem=problem)


async def read_roster(options: Mapping[str, Any], group: str, seconds: float) -> Roster:
    """Over a connection of its own, for a command. ``options`` are aiokafka's."""
    client = Client.adopt(AIOKafkaClient(**options), bootstrap_seconds=0.0)

    async def describe() -> Description:
        await client.bootstrap()
        while True:
            with contextlib.suppress(
                errors.GroupCoordinatorNotAvailableError,
                errors.GroupLoadInProgressError,
                errors.NotCoordinatorForGroupError,
            ):
                node = await client.coordinator_lookup(CoordinationType.GROUP, group)
                return await describe_at(client, node, group)
            await asyncio.sleep(_RETRY_SECONDS)

    try:
        return await roster_from(describe, seconds)
    finally:
        await client.close()
