"""Connections to Kafka on which no request waits for ever, and no broker holds up the others.

aiokafka gives a request one long time-out, opens one connection at a time, and asks a random
broker for metadata. So a single frozen broker or silent socket stops a whole client for minutes.
"""

import asyncio
import contextlib
import contextvars
import logging
import math
import random
import socket
import struct
import time
from collections import Counter
from collections.abc import Awaitable, Collection, Coroutine
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.cluster import ClusterMetadata
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.protocol.api import Request, Response
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest

from faust_ext.common.backoff import backoff_delay

log = logging.getLogger("faust_ext.transport.connections")
Result = TypeVar("Result")

#: What a request raises when it gets no answer.
UNANSWERED = (errors.KafkaError, OSError, asyncio.TimeoutError)
#: What it raises when the broker has no version of it that we have.
UNSUPPORTED = (errors.IncompatibleBrokerVersion, NotImplementedError)
#: A connection that owes an answer and carries nothing for this long is dropped.
SILENCE_SECONDS = 15.0
#: JoinGroup and SyncGroup, which a coordinator answers only once the slowest member has joined.
_JOIN_APIS, _JOIN_SILENCE_SECONDS = (11, 14), 30.0
_CONNECT_SECONDS = 10.0
#: After this long without an answer, another broker is asked too, or asked who leads now.
_DOUBT_SECONDS = 1.0
_TICK_SECONDS = 0.5
_RETRY_SECONDS = 0.5
_UPDATE_SECONDS = 0.05

#: A broker's id, or the name of a bootstrap address, and what the connection is for.
_ConnectionKey = tuple[int | str, int]


def detached(work: Coroutine[Any, Any, Result]) -> "asyncio.Task[Result]":
    """A task with an empty context, so that it is not taken for work on the caller's record."""
    return contextvars.Context().run(asyncio.get_running_loop().create_task, work)


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    """A connection that measures how long its broker is silent, and leaves nothing behind."""

    #: Seconds for which it has owed an answer with no byte moving.
    silence = 0.0
    _traffic: object = None

    def tick(self) -> None:
        """Update ``silence``. By the clock, a frozen process would blame its brokers."""
        traffic = None
        if self._requests and self._writer is not None:
            unsent = self._writer.transport.get_write_buffer_size()
            traffic = self._requests[0][0], len(self._reader._buffer), unsent
        quiet = traffic is not None and traffic == self._traffic
        self.silence = self.silence + _TICK_SECONDS if quiet else 0.0
        self._traffic = traffic

    @property
    def joining(self) -> bool:
        return any(request and request.API_KEY in _JOIN_APIS for _, request, _ in self._requests)

    def send(self, request: Request, expect_response: bool = True) -> Awaitable[Response]:
        """A request may have a ``client_id_suffix`` for its own header."""
        own: str = self._client_id
        self._client_id: str = own + getattr(request, "client_id_suffix", "")
        try:
            reply: Awaitable[Response] = super().send(request, expect_response)
            return reply
        finally:
            self._client_id = own

    def close(self, reason: object = None, exc: BaseException | None = None) -> object:
        # After a plain close, asyncio and the kernel would go on sending what they hold, and an
        # old request could reach the broker minutes later.
        if self._requests and self._writer is not None:
            with contextlib.suppress(OSError, AttributeError):  # the socket has gone already
                reset = struct.pack("ii", 1, 0)
                sock = self._writer.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)
            self._writer.transport.abort()
        return super().close(reason, exc)

    def limit_resending(self, seconds: float) -> None:
        """Have the kernel give up unsent bytes by itself, since this process may be frozen."""
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            sock = self._writer.get_extra_info("socket")
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))


class Client(AIOKafkaClient):  # type: ignore[misc]
    """A client that connects to brokers in parallel, and drops connections that fall silent.

    aiokafka's consumer and producer make their own client, which ``adopt`` turns into this.
    """

    coordinator_silence: float
    bootstrap_seconds: float
    #: Why the last try to reach a broker failed.
    last_error = ""
    _next_update = 0.0

    @classmethod
    def adopt(
        cls: type[Result],
        client: Any,
        *,
        bootstrap_seconds: float = math.inf,
        coordinator_silence: float = SILENCE_SECONDS,
    ) -> Result:
        """Turn an ``AIOKafkaClient`` that has not started into one of this class.

        Start-up looks for a broker for ``bootstrap_seconds``. ``coordinator_silence`` is how long
        a heartbeat or commit may go unanswered, and must leave the session time for another try.
        """
        client.__class__ = cls
        client.bootstrap_seconds = bootstrap_seconds
        client.coordinator_silence = coordinator_silence
        client._connecting = {}
        client._drops = Counter()
        client._watcher = None
        client.cluster.config["bootstrap_servers"] = client._bootstrap_servers
        client.cluster._bootstrap_brokers = client.cluster._generate_bootstrap_brokers()
        adopted: Result = client
        return adopted

    async def bootstrap(self) -> None:
        self._watcher: asyncio.Task[None] | None = self._watcher or detached(self._watch())
        began, tries = time.monotonic(), 0
        while not self.cluster._brokers:
            try:
                self.cluster.update_metadata(await self.ask_any(MetadataRequest([])))
            except UNANSWERED:
                tries += 1
            if self.cluster._brokers:
                break
            if tries > 1 and time.monotonic() - began >= self.bootstrap_seconds:
                self._watcher.cancel()
                self._watcher = None
                raise errors.KafkaConnectionError(
                    f"Unable to bootstrap from {self.hosts}: {self.last_error}"
                )
            await asyncio.sleep(_RETRY_SECONDS)
        for name in self.cluster._bootstrap_brokers:
            self.disconnect(name)
        self._sync_task: asyncio.Task[None] = self._sync_task or detached(self._md_synchronizer())

    async def close(self) -> None:
        for task in (self._watcher, *self._connecting.values()):
            if task is not None:
                task.cancel()
        self._watcher = None
        await super().close()

    def disconnect(self, node: int | str, group: int = ConnectionGroup.DEFAULT) -> None:
        """Close the connection to that broker, discarding any bytes not yet sent."""
        if (connection := self._conns.get((node, group))) is not None:
            connection.close(CloseReason.SHUTDOWN)

    async def send(self, node_id: int | str, request: Request, *, group: int = 0) -> Response:
        reply = await super().send(node_id, request, group=group)
        self._drops.pop((node_id, group), None)
        return reply

    async def ask_any(self, request: Request) -> Response:
        """The first answer from any broker. One that is slow is not waited for."""
        brokers = list(self.cluster._brokers)
        random.shuffle(brokers)
        brokers.sort(key=self._suspicion)
        # The bootstrap addresses come last: they help if every known broker has moved.
        nodes = [*brokers, *self.cluster._bootstrap_brokers]
        asked: set[asyncio.Task[Response]] = set()
        failure: BaseException = errors.NodeNotReadyError("no broker is known")
        try:
            while nodes or asked:
                if nodes:
                    asked.add(detached(self.send(nodes.pop(0), request)))
                done, asked = await asyncio.wait(
                    asked, timeout=_DOUBT_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task, error in [(task, task.exception()) for task in done]:
                    if error is None:
                        return task.result()
                    failure = error
            raise failure
        finally:
            for task in asked:
                task.cancel()

    def _suspicion(self, node: int) -> tuple[bool, float]:
        """Sorts connected brokers first, and among them those that are answering."""
        connection = self._conns.get((node, ConnectionGroup.DEFAULT))
        connected = connection is not None and connection.connected()
        return not connected, connection.silence if connected else 0.0

    async def _metadata_update(self, cluster: ClusterMetadata, topics: Collection[str]) -> bool:
        # A failed connection or a missing leader asks for another update at once, so without
        # this pause an outage would be a busy loop.
        await asyncio.sleep(self._next_update - time.monotonic())
        try:
            reply = await self.ask_any(MetadataRequest(list(topics) if topics else None))
        except UNANSWERED:
            self._next_update = time.monotonic() + _RETRY_SECONDS
            return False
        self._next_update = time.monotonic() + _UPDATE_SECONDS
        if reply.brokers:
            cluster.update_metadata(reply)
        return bool(reply.brokers)

    async def coordinator_lookup(self, coordinator_type: int, coordinator_key: str) -> int:
        reply = await self.ask_any(FindCoordinatorRequest(coordinator_key, coordinator_type))
        if reply.error_code:
            error = errors.for_code(reply.error_code)
            self.last_error = f"no coordinator: {error.__name__}"
            raise error()
        return int(reply.coordinator_id)

    async def _get_conn(
        self, node_id: int | str, *, group: int = 0, **_: object
    ) -> Connection | None:
        key = node_id, group
        connection = self._conns.get(key)
        if connection is None or not connection.connected():
            if key not in self._connecting:
                self._connecting[key] = task = detached(self._connect(key))
                task.add_done_callback(lambda _: self._connecting.pop(key))
            await asyncio.wait([self._connecting[key]])
            connection = self._conns.get(key)
        return connection if connection is not None and connection.connected() else None

    async def _connect(self, key: _ConnectionKey) -> None:
        broker = self.cluster.broker_metadata(key[0])
        if broker is None:
            self.last_error = f"Kafka does not list broker {key[0]}"
            self.force_metadata_update()
            return
        connection = Connection(
            broker.host,
            broker.port,
            client_id=self._client_id,
            request_timeout_ms=self._request_timeout_ms,
            ssl_context=self._ssl_context,
            security_protocol=self._security_protocol,
            on_close=self._on_connection_closed,
            max_idle_ms=self._connections_max_idle_ms,
            sasl_mechanism=self._sasl_mechanism,
            sasl_plain_username=self._sasl_plain_username,
            sasl_plain_password=self._sasl_plain_password,
            sasl_kerberos_service_name=self._sasl_kerberos_service_name,
            sasl_kerberos_domain_name=self._sasl_kerberos_domain_name,
            sasl_oauth_token_provider=self._sasl_oauth_token_provider,
        )
        try:
            await asyncio.wait_for(connection.connect(), _CONNECT_SECONDS)
            self._connected(connection)
        except Exception as error:  # a token provider may raise anything
            connection.close()
            problem = f"cannot connect to {broker.host}:{broker.port}: {type(error).__name__}"
            if problem != self.last_error:
                log.warning("Kafka: %s (%s)", problem, error)
            self.last_error = problem
            self.force_metadata_update()
        else:
            self._conns[key] = connection
            self.last_error = ""

    def _connected(self, connection: Connection) -> None:
        """For a subclass that has more to set up."""

    async def _watch(self) -> None:
        """Drop dead connections, and refresh the metadata while any broker is slow."""
        connecting_before: set[asyncio.Task[None]] = set()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            doubtful = False
            for key, task in self._connecting.items():
                if task in connecting_before:
                    doubtful = True
                    if self.cluster.broker_metadata(key[0]) is None:
                        task.cancel()
            connecting_before = set(self._connecting.values())
            for key, connection in list(self._conns.items()):
                connection.tick()
                if connection.silence >= _DOUBT_SECONDS:
                    doubtful = True
                    self._drop_if_dead(key, connection)
            if doubtful:
                # If that broker has failed, the others know, and have elected new leaders.
                self.force_metadata_update()

    def _drop_if_dead(self, key: _ConnectionKey, connection: Connection) -> None:
        node, group = key
        limit = self.coordinator_silence if group else SILENCE_SECONDS
        if connection.joining:
            limit = _JOIN_SILENCE_SECONDS
        # The limit doubles, so that a broker that is only very slow gets to answer in the end.
        limit = backoff_delay(self._drops[key] + 1, first=limit)
        if connection.silence >= limit or self.cluster.broker_metadata(node) is None:
            self._drops[key] += 1
            self.last_error = f"broker {node} gave no answer for {connection.silence:.0f} s"
            log.warning("Kafka: %s, so its connection is dropped", self.last_error)
            connection.close(CloseReason.CONNECTION_TIMEOUT)
