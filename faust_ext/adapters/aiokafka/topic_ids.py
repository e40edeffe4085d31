"""Asks Kafka for topics' ids, the only thing that tells a topic from an older one of its name.

The ids came with version 10 of the metadata request (Kafka 2.8), which aiokafka lacks.
"""

import logging
from collections.abc import Collection
from io import BytesIO
from typing import NamedTuple

from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.api import (
    RequestHeader_v2,
    RequestStruct,
    Response,
    ResponseHeader_v1,
)
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    UnsignedVarInt32,
)

from faust_ext.adapters.aiokafka.requests import PinnedRequest

log = logging.getLogger("faust_ext.transport.topic_ids")

#: The two halves of a UUID.
TopicId = tuple[int, int]
_NO_ID = (0, 0)


class _TaggedFields:
    """A structure's optional fields: we send none, and pass over those that we get.

    aiokafka 0.14 has a type for them and 0.15 an argument of ``Schema``. This works with both.
    """

    repr = repr

    @staticmethod
    def encode(fields: object) -> bytes:
        return b"\0"

    @staticmethod
    def decode(data: BytesIO) -> None:
        for _ in range(UnsignedVarInt32.decode(data)):
            UnsignedVarInt32.decode(data)  # the tag, which its size follows
            data.read(UnsignedVarInt32.decode(data))


_TEXT, _NODES, _TAGS = CompactString("utf-8"), CompactArray(Int32), ("tags", _TaggedFields)
_UUID = Schema(("high", Int64), ("low", Int64))
_BROKERS = CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)
_PARTITIONS = CompactArray(
    ("error_code", Int16),
    ("partition", Int32),
    ("leader", Int32),
    ("leader_epoch", Int32),
    ("replicas", _NODES),
    ("in_sync", _NODES),
    ("offline", _NODES),
    _TAGS,
)
_TOPICS = CompactArray(
    ("error_code", Int16),
    ("name", _TEXT),
    ("id", _UUID),
    ("is_internal", Boolean),
    ("partitions", _PARTITIONS),
    ("authorized_operations", Int32),
    _TAGS,
)


class TopicIdentity(NamedTuple):
    """What shows that a topic has been made again, or has been given more partitions."""

    id: TopicId | None
    #: 0 if Kafka says that there is no such topic.
    partitions: int


class _MetadataResponseV10(Response):  # type: ignore[misc]
    """The first version of the answer that has topic ids."""

    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _BROKERS),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("cluster_authorized_operations", Int32),
        _TAGS,
    )


class _MetadataRequestV10(RequestStruct):  # type: ignore[misc]
    """The request that gets that answer."""

    API_KEY, API_VERSION = 3, 10
    RESPONSE_TYPE = _MetadataResponseV10
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _UUID), ("name", _TEXT), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        _TAGS,
    )

    # These headers have tagged fields too. aiokafka picks them only for its own kind of schema.
    def build_request_header(self, correlation_id: int, client_id: str) -> RequestHeader_v2:
        return RequestHeader_v2(self, correlation_id=correlation_id, client_id=client_id)

    def parse_response_header(self, read_buffer: BytesIO | bytes) -> ResponseHeader_v1:
        return ResponseHeader_v1.decode(read_buffer)


class _IdentityRequest(PinnedRequest[_MetadataRequestV10]):
    """A request for metadata in version 10 or not at all."""

    API_KEY = 3


async def identify(
    client: AIOKafkaClient, node: int, topics: Collection[str]
) -> dict[str, TopicIdentity]:
    """What one broker knows. Topics of which it gives no clear answer are left out."""
    request = _IdentityRequest([(_NO_ID, topic, {}) for topic in topics], False, False, False, {})
    try:
        reply = await client.send(node, request)
    except (errors.KafkaError, NotImplementedError) as error:  # the latter for an old broker
        log.debug("Broker %s gave no topic ids: %r", node, error)
        return {}
    return {
        name: TopicIdentity(None if topic_id == _NO_ID else topic_id, len(partitions))
        for code, name, topic_id, _, partitions, *_ in reply.topics
        if code in (errors.NoError.errno, errors.UnknownTopicOrPartitionError.errno)
    }
