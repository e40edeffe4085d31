"""Tells whether every member of the group would, as its leader, respect what the others hold.

A leader with stock Faust, or faust_ext before 0.2, gives partitions away at once, so a worker may
run while it rejoins only if no such member could be elected. During a rebalance Kafka shows
members' ids and nothing that they have sent. It makes those ids from the client id of a first
request to join, which therefore ends in ``MARK``. A static member's id comes from its instance id,
so its note is read instead, whenever the group is stable.
"""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.client import ConnectionGroup
from aiokafka.coordinator.protocol import ConsumerProtocol, ConsumerProtocolMemberMetadata
from aiokafka.protocol.admin import DescribeGroupsRequest_v0, DescribeGroupsRequest_v2
from faust.serializers import codecs
from faust.types import TP

from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED
from faust_ext.adapters.aiokafka.requests import PinnedRequest

MARK = "+faust_ext"
#: The key of our note in the JSON that Faust's members and leader send.
NOTE = "faust_ext"
_ANSWER_SECONDS = 2.0
#: Kafka ends a member's id with a hyphen and a UUID.
_SUFFIX_LENGTH = 37
#: One of its own, so that a report neither waits behind a fetch or join nor delays a heartbeat.
_REPORT_CONNECTION = 3


class _DescribeGroup(PinnedRequest[DescribeGroupsRequest_v0 | DescribeGroupsRequest_v2]):
    """aiokafka misreads the answer to later versions."""

    API_KEY = 15


class Member(NamedTuple):
    """As Kafka describes it. The last two are empty unless the group is stable."""

    id: str
    client_id: str
    host: str
    request: bytes
    assignment: bytes


class Description(NamedTuple):
    """A group, as its coordinator sees it."""

    stable: bool
    members: Sequence[Member]


def request_fields(member: Member) -> Mapping[str, object]:
    """What Faust's assignor put in its request to join, with whichever codec is named "json"."""
    try:
        data = ConsumerProtocolMemberMetadata.decode(member.request).user_data
        fields = codecs.loads("json", data)
    except Exception:  # another assignor's or another client's, which may be any bytes
        return {}
    return fields if isinstance(fields, dict) else {}


async def _describe(client: Any, node: int, group: str, connection: int) -> tuple[int, Description]:
    reply = await client.send(node, _DescribeGroup([group]), group=connection)
    ((code, _, state, _, _, members),) = reply.groups
    return code, Description(state == "Stable", [Member(*each) for each in members])


async def describe_at(client: Any, node: int, group: str) -> Description:
    """For a report. It raises any error that the coordinator, ``node``, answers with."""
    code, description = await _describe(client, node, group, _REPORT_CONNECTION)
    if code:
        raise errors.for_code(code)(f"Cannot describe the group {group}")
    return description


async def describe_group(coordinator: Any) -> Description | None:
    """None if the coordinator is unknown or reports an error."""
    if (node := coordinator.coordinator_id) is None:
        return None
    client, group = coordinator._client, coordinator.group_id
    code, description = await _describe(client, node, group, ConnectionGroup.COORDINATION)
    return None if code else description


async def owned_in_group(coordinator: Any) -> set[TP] | None:
    """The partitions of all members together. None during a rebalance, or if Kafka does not say."""
    group = await describe_group(coordinator)
    if group is None or not group.stable:
        return None
    encoded = filter(None, (member.assignment for member in group.members))
    shares = map(ConsumerProtocol.ASSIGNMENT.decode, encoded)
    return {TP(*tp) for share in shares for tp in share.partitions()}


class Peers:
    """What is known of one coordinator's fellow members. It runs on the consumer thread."""

    def __init__(self, coordinator: Any) -> None:
        self._coordinator = coordinator
        #: Members without ``MARK`` in their ids that are known to cooperate.
        self._trusted: set[str] = set()
        #: The instance ids of the group when it was last stable.
        self._instances: set[str] = set()
        #: Whether the group has such members, which can be replaced with no rebalance.
        self.has_unmarked = False

    def cooperates(self, member: str) -> bool:
        return MARK in member or member in self._trusted

    async def all_cooperate(self) -> bool | None:
        """Ask Kafka who is in the group now. None if it does not say."""
        with contextlib.suppress(*UNANSWERED, *UNSUPPORTED):
            group = await asyncio.wait_for(describe_group(self._coordinator), _ANSWER_SECONDS)
            if group is not None:
                self._learn(group)
                return all(self.cooperates(member.id) for member in group.members)
        return None

    def _learn(self, group: Description) -> None:
        unmarked = [member for member in group.members if MARK not in member.id]
        self.has_unmarked = bool(unmarked)
        if group.stable:
            self._trusted = {each.id for each in unmarked if NOTE in request_fields(each)}
            self._instances = {each.id[:-_SUFFIX_LENGTH] for each in unmarked}
        else:
            # A static member that replaces another may be shown with that one's client id.
            new = (each for each in unmarked if each.id[:-_SUFFIX_LENGTH] not in self._instances)
            self._trusted.update(each.id for each in new if each.client_id.endswith(MARK))
