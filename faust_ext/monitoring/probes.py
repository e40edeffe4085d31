"""``/ext/live`` and ``/ext/ready``, on Faust's web server and on a port of their own."""

import asyncio
import contextlib
import json
import logging
import socket
import threading
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError
from faust.types import AppT
from faust.web import Request, Response, View

from faust_ext.errors import ConfigurationError
from faust_ext.monitoring.connection_limits import ConnectionLimits
from faust_ext.supervision.health import Health

_PROBES = {"/ext/live": "live", "/ext/ready": "ready"}
_MAX_CONNECTIONS = 64
_MAX_REQUEST_BYTES = 16 * 1024
_REQUEST_SECONDS = 5.0
_HEADERS = {
    "Content-Type": "application/json",
    "Allow": "GET, HEAD",
    "Cache-Control": "no-store",
    "Connection": "close",
}


def _is_server_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


# aiohttp logs a traceback for each malformed request, so a port scan could flood the log.
_server_log = logging.getLogger("aiohttp.server.probes")
_server_log.addFilter(_is_server_error)


def _answer(path: str, health: Health) -> tuple[HTTPStatus, str]:
    passed = getattr(health, _PROBES[path])
    return HTTPStatus.OK if passed else HTTPStatus.SERVICE_UNAVAILABLE, json.dumps(asdict(health))


def add_probe_pages(app: AppT, health: Callable[[], Health]) -> None:
    """Call it before Faust's web server starts."""

    class Probe(View):
        """Answers the probe that ``view_path`` names."""

        async def get(self, request: Request, **kwargs: object) -> Response:
            status, body = _answer(self.view_path, health())
            headers = {"Cache-Control": "no-store"}
            return self.text(body, content_type="application/json", status=status, headers=headers)

    for path, name in _PROBES.items():
        if path not in app.web.views:
            app.web.add_view(type(name, (Probe,), {"view_path": path, "view_name": f"ext:{name}"}))


class ProbeServer:
    """Serves the probes on ``ext_health_port``, from the moment that it is made.

    It has a thread and a loop of its own, so it still answers while the app's loop is blocked.
    """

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
        self._loop = asyncio.new_event_loop()
        self._closing = self._loop.create_future()
        self._thread = threading.Thread(target=self._run, name="faust_ext health", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Free the port and cut off any clients. Blocks for a second at most."""
        self._loop.call_soon_threadsafe(self._closing.set_result, None)
        self._thread.join(1.0)

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        application = web.Application(middlewares=[self._respond])
        application.on_response_prepare.append(_remove_default_headers)
        runner = web.AppRunner(
            application,
            handle_signals=False,
            access_log=None,
            logger=_server_log,
            lingering_time=0,  # close without waiting for a request's body
            # The only limit is the one on the whole request, below.
            max_line_size=_MAX_REQUEST_BYTES,
            max_field_size=_MAX_REQUEST_BYTES,
            max_headers=_MAX_REQUEST_BYTES,
        )
        await runner.setup()
        assert runner.server is not None
        limits = ConnectionLimits(
            runner.server,
            max_connections=_MAX_CONNECTIONS,
            max_bytes=_MAX_REQUEST_BYTES,
            max_seconds=_REQUEST_SECONDS,
        )
        listener = await self._loop.create_server(limits.new_protocol, sock=self._socket)
        await self._closing
        listener.close()
        limits.close()
        await runner.cleanup()

    @web.middleware
    async def _respond(self, request: web.Request, handler: object) -> web.Response:
        """A middleware, not a route, so that unknown paths and methods are answered here too."""
        path = request.rel_url.raw_path
        if path not in _PROBES:
            status, body = HTTPStatus.NOT_FOUND, json.dumps({"paths": list(_PROBES)})
        elif request.method not in ("GET", "HEAD"):
            status, body = HTTPStatus.METHOD_NOT_ALLOWED, "{}"
        else:
            status, body = _answer(path, self._health())
        response = web.Response(status=status, body=body.encode(), headers=_HEADERS)
        response.force_close()
        return response


async def _remove_default_headers(request: web.Request, response: web.StreamResponse) -> None:
    """A probe needs neither, and ``Server`` tells anyone the versions of Python and aiohttp."""
    for name in ("Server", "Date"):
        response.headers.popall(name, None)
