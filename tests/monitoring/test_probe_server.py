"""The server on ext_health_port: its answers, and its limits on clients."""

import contextlib
import logging
import socket
import threading

import pytest

from faust_ext import Health
from faust_ext.monitoring import probes
from tests.support.net import free_port

BODY = b'{"live": true, "ready": false, "status": "degraded", "reasons": ["joining"]}'


def request(line, headers=b""):
    return b"%b HTTP/1.1\r\nHost: worker\r\n%b\r\n" % (line, headers)


def read_to_end(client):
    with contextlib.suppress(ConnectionResetError), client.makefile("rb") as stream:
        return stream.read()
    return b""


class Served:
    def __init__(self, stack):
        self._stack = stack
        self.port = free_port()
        health = Health(live=True, ready=False, status="degraded", reasons=("joining",))
        server = probes.ProbeServer("127.0.0.1", self.port, lambda: health)
        self._server_stack = stack.enter_context(contextlib.ExitStack())
        self._server_stack.callback(server.close)

    def close(self):
        self._server_stack.close()

    def send(self, data):
        client = self._stack.enter_context(socket.create_connection(("127.0.0.1", self.port), 20))
        client.sendall(data)
        return client

    def ask(self, data):
        return read_to_end(self.send(data))


@pytest.fixture
def serve(monkeypatch):
    def start(seconds=60):
        monkeypatch.setattr(probes, "_REQUEST_SECONDS", seconds)
        return Served(stack)

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("line", "status", "body"),
    [
        (b"GET /ext/live?from=kubelet", b"200 OK", BODY),
        (b"HEAD /ext/live", b"200 OK", BODY),
        (b"GET /ext/ready", b"503 Service Unavailable", BODY),
        (b"POST /ext/live", b"405 Method Not Allowed", b"{}"),
        (b"OPTIONS *", b"404 Not Found", b'{"paths": ["/ext/live", "/ext/ready"]}'),
    ],
)
def test_answers_and_their_headers(serve, line, status, body):
    head, _, sent = serve().ask(request(line)).partition(b"\r\n\r\n")
    first, *headers = head.split(b"\r\n")
    assert first == b"HTTP/1.1 " + status
    assert sorted(headers) == [
        b"Allow: GET, HEAD",
        b"Cache-Control: no-store",
        b"Connection: close",
        b"Content-Length: %d" % len(body),
        b"Content-Type: application/json",
    ]
    assert sent == (b"" if line.startswith(b"HEAD") else body)


def test_a_client_that_shuts_its_side_is_answered(serve):
    client = serve().send(b"GET /ext/live HTTP/1.0\r\n\r\n")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(client).endswith(BODY)


@pytest.mark.parametrize(
    "header", [b"X: " + b"x" * 15_000 + b"\r\n", b"X: x\r\n" * 2_500], ids=["long", "many"]
)
def test_only_an_oversize_request_is_cut_off(serve, header):
    served = serve()
    assert served.ask(request(b"GET /ext/live", header)).endswith(BODY)
    assert served.ask(request(b"GET /ext/live", header * 2)) == b""


@pytest.mark.parametrize("data", [b"", b"GET /ext/li"])
def test_an_idle_or_slow_client_is_cut_off(serve, data):
    assert serve(seconds=0.05).ask(data) == b""


def test_the_oldest_connection_makes_way(serve):
    served = serve()
    oldest, second, *_ = [served.send(b"GET /ext/li") for _ in range(64)]
    assert served.ask(request(b"GET /ext/live")).endswith(BODY)
    assert read_to_end(oldest) == b""
    second.sendall(request(b"ve"))
    assert read_to_end(second).endswith(BODY)


def test_no_request_is_logged_not_even_a_malformed_one(serve, caplog):
    caplog.set_level(logging.INFO)
    served = serve()
    assert served.ask(request(b"GET /ext/live")).endswith(BODY)
    assert b" 400 " in served.ask(request(b"GET /ext/live", b"no colon\r\n"))
    served.close()
    assert caplog.messages == []


def test_closing_ends_the_thread_and_frees_the_port_despite_clients(serve):
    before = set(threading.enumerate())
    served = serve()
    slow = served.send(b"GET /ext/li")
    assert served.ask(request(b"GET /ext/live")).endswith(BODY)
    served.close()
    assert set(threading.enumerate()) <= before
    assert read_to_end(slow) == b""
    socket.create_server(("127.0.0.1", served.port)).close()


def test_a_request_with_no_host_header_is_answered(serve):
    answer = serve().ask(b"GET /ext/live HTTP/1.1\r\n\r\n")
    assert answer.startswith(b"HTTP/1.1 200 OK") and answer.endswith(BODY)
