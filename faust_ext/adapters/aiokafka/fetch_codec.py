"""Writes fetch requests and reads their replies with one ``struct`` call for each partition.

aiokafka makes a call for each field, which is most of what a fetch costs when records trickle.
This covers version 11, which every broker since Kafka 2.3 has. Older ones get aiokafka's code.
"""

import io
import struct
from typing import NamedTuple

from aiokafka.protocol.api import RequestStruct
from aiokafka.protocol.fetch import FetchRequest, FetchRequest_v11, FetchResponse_v11

#: Each topic's partitions: the number, the offset to read from, and the most bytes to send.
Wanted = list[tuple[str, list[tuple[int, int, int]]]]

_COUNT, _LENGTH = struct.Struct(">i"), struct.Struct(">h")
#: Which request it is, its version, and the number that its reply will carry.
_HEADER = struct.Struct(">hhi")
#: Replica, wait, least and most bytes, isolation, session, its epoch, and the count of topics.
_REQUEST = struct.Struct(">iiiibiii")
#: Number, leader's epoch, offset, log start and most bytes.
_WANTED = struct.Struct(">iiqqi")
#: Throttle time, error, session, and the count of topics.
_REPLY = struct.Struct(">ihii")
#: Number, error, highwater, stable offset, log start, and the count of aborted transactions.
_ANSWER = struct.Struct(">ihqqqi")
_ABORTED = struct.Struct(">qq")
#: The replica to prefer, and the length of the record batches.
_BATCHES = struct.Struct(">ii")
_UNSET = -1


class _Reply(FetchResponse_v11):  # type: ignore[misc]
    @classmethod
    def decode(cls, data: io.BytesIO) -> "_Reply":
        read = data.read
        throttle, error, session, topic_count = _REPLY.unpack(read(_REPLY.size))
        topics = []
        for _ in range(topic_count):
            name = read(*_LENGTH.unpack(read(_LENGTH.size))).decode()
            partitions = []
            for _ in range(*_COUNT.unpack(read(_COUNT.size))):
                number, code, highwater, stable, start, count = _ANSWER.unpack(read(_ANSWER.size))
                aborted: list[tuple[int, int]] | None = None if count < 0 else []
                if count > 0:
                    aborted = list(_ABORTED.iter_unpack(read(count * _ABORTED.size)))
                replica, length = _BATCHES.unpack(read(_BATCHES.size))
                batches = None if length < 0 else read(length)
                partitions.append(
                    (number, code, highwater, stable, start, aborted, replica, batches)
                )
            topics.append((name, partitions))
        return cls(throttle, error, session, topics)


class _RequestHeader(bytes):
    def encode(self) -> bytes:
        return self


class _ReplyHeader(NamedTuple):
    correlation_id: int


class _Encoded(FetchRequest_v11):  # type: ignore[misc]
    RESPONSE_TYPE = _Reply

    def __init__(self, body: bytes) -> None:
        self._body = body

    def __repr__(self) -> str:
        return f"FetchRequest_v11({len(self._body)} bytes)"

    def encode(self) -> bytes:
        return self._body

    def build_request_header(self, correlation_id: int, client_id: str) -> _RequestHeader:
        numbers = _HEADER.pack(self.API_KEY, self.API_VERSION, correlation_id)
        return _RequestHeader(numbers + _text(client_id))

    def parse_response_header(self, data: io.BytesIO) -> _ReplyHeader:
        return _ReplyHeader(*_COUNT.unpack(data.read(_COUNT.size)))


class QuickFetchRequest(FetchRequest):  # type: ignore[misc]
    """aiokafka's request, with the same bytes on the wire."""

    def build(self, version: type[RequestStruct]) -> RequestStruct:
        if version is not FetchRequest_v11:
            return super().build(version)
        limits = self._max_wait_ms, self._min_bytes, self._max_bytes, self._isolation_level
        parts = [_REQUEST.pack(_UNSET, *limits, 0, _UNSET, len(self.topics))]
        pack = _WANTED.pack
        for topic, partitions in self.topics:
            parts += _text(topic), _COUNT.pack(len(partitions))
            parts += [pack(n, _UNSET, offset, _UNSET, most) for n, offset, most in partitions]
        parts += _COUNT.pack(0), _text(self._rack_id)  # no topics for a session to forget
        return _Encoded(b"".join(parts))


def _text(text: str) -> bytes:
    encoded = text.encode()
    return _LENGTH.pack(len(encoded)) + encoded
