"""Keeps idle, slow and oversize clients from using up a server's sockets or memory.

aiohttp has no limit on the number of connections or on the total size of a request's headers.
"""

import asyncio
from collections.abc import Callable
from typing import cast


class ConnectionLimits:
    """Limits the connections of a server that answers one short request on each.

    A connection is cut off when it has lasted ``max_seconds``, when it has sent more than
    ``max_bytes``, or when it is the oldest of ``max_connections`` and another arrives.
    """

    def __init__(
        self,
        protocol_factory: Callable[[], asyncio.Protocol],
        *,
        max_connections: int,
        max_bytes: int,
        max_seconds: float,
    ) -> None:
        self._protocol_factory = protocol_factory
        self._max_connections = max_connections
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        #: The open connections, oldest first, each with the timer that will cut it off.
        self._timers: dict[_Connection, asyncio.TimerHandle] = {}
        self._closed = False

    def new_protocol(self) -> asyncio.Protocol:
        """The factory to give to ``loop.create_server``."""
        return _Connection(self._protocol_factory(), self, self._max_bytes)

    def add(self, connection: "_Connection") -> None:
        if len(self._timers) >= self._max_connections:
            # A real request takes a moment, so the oldest connection is the least likely to be one.
            oldest = next(iter(self._timers))
            self.remove(oldest)
            oldest.abort()
        seconds = 0 if self._closed else self._max_seconds
        self._timers[connection] = asyncio.get_running_loop().call_later(seconds, connection.abort)

    def remove(self, connection: "_Connection") -> None:
        if timer := self._timers.pop(connection, None):
            timer.cancel()

    def close(self) -> None:
        """Cut off every connection, also one that is accepted but has not been added yet."""
        self._closed = True
        for connection in list(self._timers):
            connection.abort()


class _Connection(asyncio.Protocol):
    """Passes one connection's events on to the server's own protocol, and counts its bytes."""

    _transport: asyncio.Transport

    def __init__(
        self, protocol: asyncio.Protocol, limits: ConnectionLimits, max_bytes: int
    ) -> None:
        self._protocol = protocol
        self._limits = limits
        self._max_bytes = max_bytes
        self._received = 0
        #: The request so far, until its headers have ended.
        self._head: bytes | None = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # Not isinstance(): uvloop's transports do not derive from asyncio's.
        self._transport = cast(asyncio.Transport, transport)
        self._limits.add(self)
        self._protocol.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > self._max_bytes:
            self.abort()
        elif self._head is None:
            self._protocol.data_received(data)
        else:
            self._head += data
            if b"\r\n\r\n" in self._head:
                request, self._head = self._head, None
                self._protocol.data_received(_with_host(request))

    def eof_received(self) -> bool:
        """Stay open to answer a client, such as netcat, that shuts its side after the request."""
        return self._received > 0

    def connection_lost(self, exc: Exception | None) -> None:
        self._limits.remove(self)
        self._protocol.connection_lost(exc)

    def abort(self) -> None:
        self._transport.abort()


def _with_host(request: bytes) -> bytes:
    """aiohttp refuses HTTP/1.1 with no ``Host``, which a probe written with netcat may send."""
    if b"\r\nhost:" in request.lower():
        return request
    return request.replace(b"\r\n", b"\r\nHost: probe\r\n", 1)
