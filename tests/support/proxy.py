"""A loopback proxy for Apache Kafka that can silence or reset chosen connections, and give Faust
the answers of a cluster in trouble.
"""

import contextlib
import io
import socket
import socketserver
import struct
import threading

from aiokafka.protocol import admin, metadata

from tests.support.kafka import ApacheKafka
from tests.support.wait import wait_until

LEADER_NOT_AVAILABLE, GROUP_AUTHORIZATION_FAILED = 5, 30
LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR = 14, 15, 16
#: In place of an error code: as for a topic that the client may not describe.
UNLISTED = None
TOPIC_AUTHORIZATION_FAILED, CLUSTER_AUTHORIZATION_FAILED, POLICY_VIOLATION = 29, 31, 44
#: Kafka's numbers for kinds of request.
PRODUCE, FETCH, METADATA, OFFSET_FETCH, FIND_COORDINATOR = 0, 1, 3, 9, 10
HEARTBEAT, API_VERSIONS, CREATE_TOPICS, INIT_PRODUCER_ID, WRITE_MARKERS = 12, 18, 19, 22, 27
ADD_PARTITIONS, ADD_OFFSETS, END_TRANSACTION, COMMIT_IN_TRANSACTION = 24, 25, 26, 28
#: The newest version that aiokafka can read.
_NEWEST_METADATA = 5


def _read_frame(stream):
    head = stream.read(4)
    if len(head) < 4:
        raise EOFError
    return stream.read(int.from_bytes(head, "big"))


def _framed(payload):
    return len(payload).to_bytes(4, "big") + payload


def _other_producer(message, position):
    """With one high bit changed in the producer id that begins there."""
    return message[:position] + bytes([message[position] ^ 1]) + message[position + 1 :]


class _Connection(socketserver.StreamRequestHandler):
    #: The client's id, and the kinds of request that it has made here.
    client = ""
    silent = False

    def handle(self):
        proxy, self.apis = self.server, set()
        proxy.connections.add(self)
        with (
            contextlib.suppress(EOFError, OSError),
            socket.create_connection(proxy.upstream) as broker,
            broker.makefile("rb") as replies,
        ):
            while True:
                self._relay(_read_frame(self.rfile), broker, replies)
        proxy.connections.discard(self)

    def _relay(self, request, broker, replies):
        proxy = self.server
        api, version, _, length = struct.unpack_from(">hhih", request)
        self.client = request[10 : 10 + length].decode()
        self.apis.add(api)
        # What is lost once leaves a gap, so the connection never works again.
        self.silent |= self.client.startswith(tuple(proxy.cut_off))
        if self.silent:
            return
        from_faust = self.client.startswith("faust")
        if from_faust and (body := proxy.answer(api, request)) is not None:
            self.wfile.write(_framed(request[4:8] + body))
            return
        if from_faust and proxy.take_one(proxy.resets, api):
            raise EOFError
        if proxy.take_one(proxy.lost_markers, api):
            # Kafka writes them for another producer, and its coordinator hears that all is well.
            broker.sendall(_framed(_other_producer(request, 12 + length)))
            self.wfile.write(_framed(_other_producer(_read_frame(replies), 6)))
            return
        broker.sendall(_framed(request))
        reply = _read_frame(replies)
        if from_faust and proxy.take_one(proxy.lost_answers, api):
            raise EOFError
        if from_faust:
            reply = reply[:4] + self._upset(api, version, reply[4:])
        if not self.silent:
            self.wfile.write(_framed(reply))

    def reset(self):
        with contextlib.suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.shutdown(socket.SHUT_RDWR)

    def _upset(self, api, version, body):
        proxy = self.server
        with contextlib.suppress(IndexError):
            if (api, version) == (OFFSET_FETCH, 3):
                # No throttling, no topics, and the group's error.
                return struct.pack(">iih", 0, 0, proxy.refusals.pop(0))
            if (api, version) == (FIND_COORDINATOR, 1):
                # No throttling, the error, and no message, node, host or port.
                return struct.pack(">ihhihi", 0, proxy.search_refusals.pop(0), -1, -1, 0, -1)
        if api == METADATA and version <= _NEWEST_METADATA and proxy.topic_errors:
            return self._with_topic_errors(version, body)
        if api == API_VERSIONS and proxy.newest_versions:
            return self._with_older_versions(version, body)
        return body

    def _with_older_versions(self, version, body):
        reply = getattr(admin, f"ApiVersionResponse_v{version}").decode(io.BytesIO(body))
        newest = self.server.newest_versions
        reply.api_versions = [(k, low, newest.get(k, high)) for k, low, high in reply.api_versions]
        return reply.encode()

    def _with_topic_errors(self, version, body):
        reply = getattr(metadata, f"MetadataResponse_v{version}").decode(io.BytesIO(body))
        topics = []
        for code, name, internal, partitions in reply.topics:
            if (error := self.server.topic_errors.get(name, 0)) is not UNLISTED:
                topics.append((error or code, name, internal, [] if error else partitions))
            self.server.errors_given += error != 0
        reply.topics = topics
        return reply.encode()


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.upstream = None
        #: The error codes that Faust's next requests for committed offsets get, one each.
        self.refusals = []
        #: The same for its next searches for a group's coordinator.
        self.search_refusals = []
        #: {topic: error code}, for as long as its metadata should have that error.
        self.topic_errors = {}
        self.errors_given = 0
        #: {kind of request: the newest version that the broker admits to}
        self.newest_versions = {}
        self.connections = set()
        #: The starts of client ids from which nothing gets through, on old connections or new ones.
        self.cut_off = set()
        #: Kinds of request, one for each time that Faust's connection is closed in place of the
        #: answer: before the broker has the request, or after.
        self.resets, self.lost_answers = [], []
        #: One WRITE_MARKERS for each transaction that is to end without its markers.
        self.lost_markers = []
        #: Given Faust's request and its kind, the body of an answer in the broker's place, or None.
        self.answer = lambda api, request: None

    def take_one(self, faults, api):
        with contextlib.suppress(ValueError):
            faults.remove(api)
            return True
        return False

    def connections_of(self, client, api):
        return [
            connection
            for connection in list(self.connections)
            if connection.client.startswith(client) and (api is None or api in connection.apis)
        ]

    def silence(self, api=None, client="faust"):
        """From now on, drop all that goes over the open connections that have carried `api`."""
        for connection in wait_until(
            lambda: self.connections_of(client, api), describe="a connection"
        ):
            connection.silent = True

    def reset(self, api=None, client="faust"):
        for connection in self.connections_of(client, api):
            connection.reset()


@contextlib.contextmanager
def running_proxy():
    """Set its `upstream` before anything connects."""
    with _Proxy() as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


@contextlib.contextmanager
def proxied_kafka(settings=None):
    with running_proxy() as proxy:
        advertised = {"advertised.listeners": f"PLAINTEXT://{proxy.address}"}
        proxy.broker = server = ApacheKafka(advertised | (settings or {}))
        proxy.upstream = tuple(server.address.split(":"))
        with server:
            yield proxy
