"""The Firehose double's HTTP server, on loopback."""

import contextlib
import json
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from faust_ext.testing.firehose_service import FirehoseService, Refusal, Reply

#: A double in a child process is controlled through its own port, by targets with this prefix.
CONTROL_PREFIX = "FirehoseDouble."
_CONTROLS = ("add_fault", "throttle", "heal", "records", "totals", "calls")
_MAX_BODY = 16 * 1024 * 1024


class FirehoseServer(ThreadingTCPServer):
    """Serves a ``FirehoseService`` from the moment that it is made, a thread a connection."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 256

    def __init__(
        self, port: int, streams: list[str] | None, directory: str | None, keep: bool
    ) -> None:
        self.service = FirehoseService(streams, directory, keep)
        self._connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _Handler)
        self.port: int = self.socket.getsockname()[1]
        threading.Thread(
            target=self.serve_forever, args=(0.05,), name="double-firehose", daemon=True
        ).start()

    @contextlib.contextmanager
    def tracking(self, connection: socket.socket) -> Iterator[None]:
        """Within this block, ``stop`` shuts the connection down."""
        self._connections.add(connection)
        try:
            yield
        finally:
            self._connections.discard(connection)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        self.service.heal()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    """Answers the requests of one connection."""

    server: FirehoseServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Tests kill clients in mid-call, so a broken connection is not worth a traceback.
        with self.server.tracking(self.connection), contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) <= _MAX_BODY:
            reply = self._answer(self.headers.get("X-Amz-Target", ""), self.rfile.read(int(length)))
        else:
            self.close_connection = True
            reply = Refusal("ValidationException", "The request is too big.", 413).reply
        if reply.cut_at is not None:
            self.close_connection = True
        if reply.cut_at != -1:
            self.wfile.write(
                b"HTTP/1.1 %d Reply\r\nContent-Type: application/x-amz-json-1.1\r\n"
                b"Content-Length: %d\r\n\r\n%b"
                % (reply.status, len(reply.body), reply.body[: reply.cut_at])
            )

    def _answer(self, target: str, body: bytes) -> Reply:
        service = self.server.service
        if target in ("Firehose_20150804.PutRecordBatch", "Firehose_20150804.PutRecord"):
            return service.put(body, single=target.endswith("Record"))
        control = target.removeprefix(CONTROL_PREFIX)
        if control != target and control in _CONTROLS:
            return Reply(json.dumps(getattr(service, control)(*json.loads(body))).encode())
        message = "The double serves PutRecordBatch and PutRecord only."
        return Refusal("UnknownOperationException", message).reply

    def log_message(self, format: str, *args: object) -> None:
        pass


def serve_for_parent() -> None:
    """Print the port, then serve until standard input closes, as it does if the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    server = FirehoseServer(*json.loads(sys.argv[1]))
    print(server.port, flush=True)
    sys.stdin.read()
    server.stop()
