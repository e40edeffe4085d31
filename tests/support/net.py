"""Loopback ports and servers, and an AWS environment that cannot reach AWS."""

import contextlib
import os
import random
import socket
import socketserver
import threading

FAKE_AWS_ENV = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_SESSION_TOKEN": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def free_port():
    """A free port below the ephemeral range, so no outgoing connection takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


@contextlib.contextmanager
def serving(answer):
    """The address of a server that calls `answer` with each connection."""

    def handle(connection, *_):
        with contextlib.suppress(OSError):
            answer(connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def fake_aws_env():
    """Fake credentials, and an unused loopback port for clients that name no endpoint."""
    return {**FAKE_AWS_ENV, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
