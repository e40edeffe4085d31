"""``/ext/live`` and ``/ext/ready``, on Faust's web server and on a port of their own."""

import asyncio
import contextlib
import json
import socket
import threading
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus
from typing import Any

from faust.web import View

from faust_ext.errors import ConfigurationError
from faust_ext.supervision.health import Health

_PROBES = {"/ext/live": "live", "/ext/ready": "ready"}
_MAX_CONNECTIONS = 64
_MAX_REQUEST_BYTES = 16 * 1024
_REQUEST_SECONDS = 5.0


def _answer(path: str, health: Health) -> tuple[HTTPStatus, str]:
    passed = getattr(health, _PROBES[path])
    return HTTPStatus.OK if passed else HTTPStatus.SERVICE_UNAVAILABLE, json.dumps(asdict(health))


def add_probe_pages(app: Any, health: Callable[[], Health]) -> None:
    """Call it before Faust's web server starts."""

    class Probe(View):
        async def get(self, request: Any, **kwargs: Any) -> Any:
            status, body = _answer(self.view_path, health())
            headers = {"Cache-Control": "no-store"}
            return self.text(body, content_type="application/json", status=status, headers=headers)

    for path, name in _PROBES.items():
        if path not in app.web.views:
            app.web.add_view(type(name, (Probe,), {"view_path": path, "view_name": f"ext:{name}"}))


class ProbeServer:
    """One thread with a loop of its own, so that neither the app nor a slow client holds it up."""

    def __init__(self, host: str, port: int, health: Callable[[], Health]) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise ConfigurationError(
                f"ext_health_port is {port}, but {host}:{port} cannot be listened on "
                f"({error.strerror}). Give each worker on a host a free port of its own."
            ) from None
        self._health = health
        self._clients: dict[asyncio.StreamWriter, asyncio.Task[Any]] = {}
        self._loop = asyncio.new_event_loop()
        self._closing = self._loop.create_future()
        self._thread = threading.Thread(target=self._run, name="faust_ext health", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set_result, None)
        self._thread.join(1.0)

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(
            self._attend, sock=self._socket, limit=_MAX_REQUEST_BYTES
        )
        await self._closing
        server.close()
        for client in self._clients:
            client.transport.abort()
        await asyncio.gather(*self._clients.values(), return_exceptions=True)

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients = self._clients
        if len(clients) >= _MAX_CONNECTIONS:
            # A probe takes a moment, so the oldest connection is the least likely to be one.
            oldest = next(iter(clients))
            del clients[oldest]
            oldest.transport.abort()
        task = asyncio.current_task()
        assert task is not None
        clients[writer] = task
        try:
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _REQUEST_SECONDS)
            writer.write(self._respond(head))
        except (OSError, EOFError, asyncio.LimitOverrunError, asyncio.TimeoutError):
            writer.transport.abort()
        finally:
            clients.pop(writer, None)
            writer.close()

    def _respond(self, head: bytes) -> bytes:
        method, _, rest = head.decode("latin-1").partition(" ")
        path = rest.partition(" ")[0].partition("?")[0]
        if path not in _PROBES:
            status, body = HTTPStatus.NOT_FOUND, json.dumps({"paths": list(_PROBES)})
        elif method not in ("GET", "HEAD"):
            status, body = HTTPStatus.METHOD_NOT_ALLOWED, "{}"
        else:
            status, body = _answer(path, self._health())
        return (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nCache-Control: no-store\r\n"
            f"Connection: close\r\n\r\n{'' if method == 'HEAD' else body}"
        ).encode()
