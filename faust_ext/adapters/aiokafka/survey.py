"""Asks a cluster about itself and about the client's rights, with requests that change nothing.

It never looks a coordinator up, since on a new cluster that creates Kafka's internal topics.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Collection
from typing import NamedTuple

from aiokafka import errors
from aiokafka.protocol.admin import ApiVersionRequest, DescribeConfigsRequest
from aiokafka.protocol.api import Request, Response
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import EndTxnRequest

from faust_ext.adapters.aiokafka.connections import UNSUPPORTED, Connection
from faust_ext.adapters.aiokafka.diagnosis import (
    Address,
    Options,
    Unreachable,
    bootstrap_addresses,
    open_connection,
)
from faust_ext.adapters.aiokafka.policies import TOPIC_RESOURCE
from faust_ext.adapters.aiokafka.rights import (
    GroupRightsRequest,
    Rights,
    TopicRightsRequest,
    rights_in,
)
from faust_ext.adapters.aiokafka.topics import NewTopic, create_request, is_passing

#: Kafka's number for a broker, among the resources that have settings.
_BROKER_RESOURCE = 4
_SETTINGS = ["cleanup.policy", "min.insync.replicas", "retention.ms"]
#: The versions of TxnOffsetCommit and OffsetFetch that exactly-once uses, by API key.
_TRANSACTION_VERSIONS = {28: 3, 9: 7}


class Partition(NamedTuple):
    """The state of one partition's replicas."""

    number: int
    has_leader: bool
    replicas: int
    in_sync: int


class Survey:
    """One connection to each of a cluster's brokers. Use it with ``async with``.

    Ask it questions only if ``connected``. Where a broker is too old for one, the answer is empty
    or None.
    """

    def __init__(self, options: Options, timeout: float) -> None:
        self._options = options
        self._timeout = timeout
        self._opened: list[Connection] = []
        self._connections: dict[int, Connection] = {}
        self._controller = -1
        #: The bootstrap addresses that failed.
        self.bad_addresses: list[Unreachable] = []
        #: The brokers that the cluster advertises, and those of them that failed, by id.
        self.brokers: dict[int, Address] = {}
        self.bad_brokers: dict[int, Unreachable] = {}

    async def __aenter__(self) -> "Survey":
        try:
            await self._connect()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        for connection in self._opened:
            connection.close()

    @property
    def connected(self) -> bool:
        return bool(self._opened)

    async def _connect(self) -> None:
        tried = await self._open(bootstrap_addresses(self._options))
        self.bad_addresses = [each for each in tried.values() if isinstance(each, Unreachable)]
        if not self.connected:
            return
        reply = await self._ask(MetadataRequest([]))
        self._controller = reply.controller_id
        self.brokers = {node: Address(host, port) for node, host, port, *_ in sorted(reply.brokers)}
        tried |= await self._open(set(self.brokers.values()) - tried.keys())
        for node, address in self.brokers.items():
            if isinstance(outcome := tried[address], Unreachable):
                self.bad_brokers[node] = outcome
            else:
                self._connections[node] = outcome

    async def _open(
        self, addresses: Collection[Address]
    ) -> dict[Address, Connection | Unreachable]:
        async def attempt(address: Address) -> Connection | Unreachable:
            try:
                connection = await open_connection(address, self._options, self._timeout)
            except Unreachable as failure:
                return failure
            self._opened.append(connection)
            return connection

        return dict(zip(addresses, await asyncio.gather(*map(attempt, addresses)), strict=True))

    async def _ask(self, request: Request, node: int | None = None) -> Response:
        connection = None if node is None else self._connections.get(node)
        return await (connection or self._opened[0]).send(request)

    async def topics(self) -> dict[str, list[Partition]]:
        """Every topic that the client may describe. Asking for one by name could create it."""
        return {
            name: sorted(
                Partition(number, leader >= 0, len(replicas), len(in_sync))
                for _, number, leader, replicas, in_sync, *_ in partitions
            )
            for _, name, *_, partitions in (await self._ask(MetadataRequest())).topics
        }

    async def settings(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """Empty for a topic on which the client lacks DescribeConfigs."""
        request = DescribeConfigsRequest([(TOPIC_RESOURCE, name, _SETTINGS) for name in topics])
        with contextlib.suppress(*UNSUPPORTED):
            return {
                name: {entry[0]: entry[1] for entry in entries if entry[1] is not None}
                for _, _, _, name, entries in (await self._ask(request)).resources
            }
        return {}

    async def broker_settings(self, names: Collection[str]) -> dict[int, dict[str, str]]:
        """By broker. Empty for each unless the client has DescribeConfigs on the cluster."""
        settings = {}
        with contextlib.suppress(*UNSUPPORTED):
            for node, connection in self._connections.items():
                request = DescribeConfigsRequest([(_BROKER_RESOURCE, str(node), list(names))])
                resources = (await connection.send(request)).resources
                entries = (entry for *_, listed in resources for entry in listed)
                settings[node] = {entry[0]: entry[1] for entry in entries if entry[1] is not None}
        return settings

    async def topic_rights(self, topics: Collection[str]) -> dict[str, Rights]:
        """Kafka also answers for a topic that does not exist."""
        with contextlib.suppress(*UNSUPPORTED):
            reply = await self._ask(TopicRightsRequest(list(topics), False, False, True))
            return {name: rights_in(code, bits) for code, name, _, _, bits in reply.topics}
        return {}

    async def group_rights(self, group: str) -> Rights:
        """Only the group's coordinator lists them, but any broker says if there are none."""
        request = GroupRightsRequest([group], True)
        with contextlib.suppress(*UNSUPPORTED):
            for connection in self._connections.values() or self._opened:
                ((code, *_, bits),) = (await connection.send(request)).groups
                if (rights := rights_in(code, bits)) is not None:
                    return rights
        return None

    async def transaction_rights(self, prefix: str) -> Rights:
        """Kafka lists none for these ids, so ask to abort a transaction of one that nobody has.

        Every broker checks the right first, and then finds that there is nothing to abort.
        """
        with contextlib.suppress(*UNSUPPORTED):
            reply = await self._ask(EndTxnRequest(prefix + uuid.uuid4().hex, 0, 0, False))
            refused = reply.error_code == errors.TransactionalIdAuthorizationFailed.errno
            return frozenset(() if refused else ["Write"])
        return None

    async def supports_exactly_once(self) -> bool:
        for connection in self._opened:
            reply = await connection.send(ApiVersionRequest())
            newest = {key: last for key, _, last, *_ in reply.api_versions}
            if any(newest.get(key, -1) < wanted for key, wanted in _TRANSACTION_VERSIONS.items()):
                return False
        return True

    async def rehearse_creation(self, new: NewTopic) -> errors.BrokerResponseError | None:
        """The error with which Kafka would refuse to create the topic, if any."""
        with contextlib.suppress(*UNSUPPORTED):
            reply = await self._ask(create_request(new, validate_only=True), self._controller)
            _, code, *message = reply.topic_errors[0]
            error = errors.for_code(code)
            if code and not (is_passing(code) or error is errors.TopicAlreadyExistsError):
                return error("".join(filter(None, message)))
        return None
