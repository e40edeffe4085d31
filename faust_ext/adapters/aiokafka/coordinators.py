"""Requests to the coordinator of a transactional id or a group, wherever it has moved."""

import asyncio
import time
from collections.abc import Callable, Iterable

from aiokafka import errors
from aiokafka.client import ConnectionGroup
from aiokafka.protocol.api import Request, Response

from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED, Client
from faust_ext.adapters.aiokafka.error_codes import error_name
from faust_ext.common.backoff import backoff_delay
from faust_ext.engine.ports import WriteFailed

# Kafka's error codes.
_MOVED = {7, 15, 16}
#: It is loading, is still ending the last transaction, or has offsets in an open one.
_BUSY = {14, 51, 88}
_FORBIDDEN = (errors.TransactionalIdAuthorizationFailed, errors.GroupAuthorizationFailedError)
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.002, 0.2


class Coordinator:
    """``kind`` is one of aiokafka's ``CoordinationType``s, and ``key`` the id or group."""

    def __init__(self, client: Callable[[], Client], kind: int, key: str) -> None:
        self._client = client
        self._kind = kind
        self._key = key
        self._node: int | None = None

    async def ask(
        self, request: Request, codes: Callable[[Response], Iterable[int]], deadline: float
    ) -> Response:
        """An answer that does not say to try again. ``codes`` gives an answer's error codes.

        Raises ``WriteFailed`` at the deadline, and at once if a request goes unanswered: it may
        yet arrive, so the caller must see to it that it can do no harm.
        """
        tries = 0
        while True:
            if self._node is None and (trouble := await self._look_up()):
                code = errors.CoordinatorNotAvailableError.errno
            else:
                reply = await self._send(request)
                code = next((each for each in codes(reply) if each in _MOVED | _BUSY), 0)
                trouble = error_name(code)
            if not code:
                return reply
            if code in _MOVED:
                self._node = None
            if time.monotonic() >= deadline:
                raise WriteFailed(trouble)
            tries += 1
            await asyncio.sleep(
                backoff_delay(tries, first=_FIRST_BACKOFF, longest=_LONGEST_BACKOFF)
            )

    async def _look_up(self) -> str:
        """Says why not, if it cannot be found."""
        try:
            self._node = await self._client().coordinator_lookup(self._kind, self._key)
        except (*_FORBIDDEN, *UNSUPPORTED):
            raise
        except UNANSWERED as error:
            return self._client().last_error or type(error).__name__
        return ""

    async def _send(self, request: Request) -> Response:
        # Not on the connection for writes, where it would wait behind them.
        node, group = self._node, ConnectionGroup.COORDINATION
        assert node is not None
        try:
            return await self._client().send(node, request, group=group)
        except UNSUPPORTED:
            raise
        except UNANSWERED as error:
            self._node = None
            raise WriteFailed(self._client().last_error or type(error).__name__) from error
        except asyncio.CancelledError:
            self._node = None
            self._client().disconnect(node, group)  # it may have gone silent
            raise
