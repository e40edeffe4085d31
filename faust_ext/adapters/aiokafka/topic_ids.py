"""Asks Kafka for topics' ids, the only thing that tells a topic from an older one of its name.

The ids came with version 10 of the metadata request (Kafka 2.8), which aiokafka lacks.
"""

import logging
from collections.abc import Collection
from typing import NamedTuple

from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.api import (
    Response,
)
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    Int16,
    Int32,
    Int64,
    Schema,
)

from faust_ext.adapters.aiokafka.requests import PinnedRequest
from faust_ext.adapters.aiokafka.tagged import TAGS, TEXT, TaggedRequest

log = logging.getLogger("faust_ext.transport.topic_ids")

#: The two halves of a UUID.
TopicId = tuple[int, int]
_NO_ID = (0, 0)


_NODES = CompactArray(Int32)
_UUID = Schema(("high", Int64), ("low", Int64))
_BROKERS = CompactArray(("id", Int32), ("host", TEXT), ("port", Int32), ("rack", TEXT), TAGS)
_PARTITIONS = CompactArray(
    ("error_code", Int16),
    ("partition", Int32),
    ("leader", Int32),
    ("leader_epoch", Int32),
    ("replicas", _NODES),
    ("in_sync", _NODES),
    ("offline", _NODES),
    TAGS,
)
_TOPICS = CompactArray(
    ("error_code", Int16),
    ("name", TEXT),
    ("id", _UUID),
    ("is_internal", Boolean),
    ("partitions", _PARTITIONS),
    ("authorized_operations", Int32),
    TAGS,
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
        ("cluster_id", TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("cluster_authorized_operations", Int32),
        TAGS,
    )


class _MetadataRequestV10(TaggedRequest):
    """The request that gets that answer."""

    API_KEY, API_VERSION = 3, 10
    RESPONSE_TYPE = _MetadataResponseV10
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _UUID), ("name", TEXT), TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        TAGS,
    )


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
