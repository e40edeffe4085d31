"""Requests whose answers list what the client may do with a topic or a group.

They are KIP-430's, from Kafka 2.3. aiokafka lacks the one, and misreads the answer to the other.
"""

from aiokafka import errors
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Bytes, Int16, Int32, Schema, String

from faust_ext.adapters.aiokafka.requests import PinnedRequest

#: The names of the operations that are allowed. None if Kafka does not say.
Rights = frozenset[str] | None

#: Each operation's bit in the answer.
_OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8, "DescribeConfigs": 10}
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError.errno,
    errors.GroupAuthorizationFailedError.errno,
)
_TEXT = String("utf-8")


def rights_in(code: int, bits: int) -> Rights:
    """From an answer's error code and bit field. Read and Write each imply Describe."""
    if code in _FORBIDDEN:
        return frozenset()
    if bits <= 0:  # whoever gets an answer may at least describe, so this broker does not tell
        return None
    return frozenset(name for name, bit in _OPERATIONS.items() if bits >> bit & 1)


_PARTITIONS = Array(
    ("error_code", Int16),
    ("partition", Int32),
    ("leader", Int32),
    ("leader_epoch", Int32),
    ("replicas", Array(Int32)),
    ("in_sync", Array(Int32)),
    ("offline", Array(Int32)),
)
_TOPICS = Array(
    ("error_code", Int16),
    ("name", _TEXT),
    ("is_internal", Boolean),
    ("partitions", _PARTITIONS),
    ("authorized_operations", Int32),
)


class _MetadataResponse_v8(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 8
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("cluster_authorized_operations", Int32),
    )


class _MetadataRequest_v8(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 8
    RESPONSE_TYPE = _MetadataResponse_v8
    SCHEMA = Schema(
        ("topics", Array(_TEXT)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
    )


class TopicRightsRequest(PinnedRequest[_MetadataRequest_v8]):
    """Metadata, with each topic's authorized operations."""

    API_KEY = 3


_MEMBERS = Array(
    ("id", _TEXT), ("client_id", _TEXT), ("host", _TEXT), ("request", Bytes), ("assignment", Bytes)
)
_GROUPS = Array(
    ("error_code", Int16),
    ("group", _TEXT),
    ("state", _TEXT),
    ("protocol_type", _TEXT),
    ("protocol", _TEXT),
    ("members", _MEMBERS),
    ("authorized_operations", Int32),
)


class _DescribeGroupsResponse_v3(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 15, 3
    SCHEMA = Schema(("throttle_time_ms", Int32), ("groups", _GROUPS))


class _DescribeGroupsRequest_v3(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = 15, 3
    RESPONSE_TYPE = _DescribeGroupsResponse_v3
    SCHEMA = Schema(("groups", Array(_TEXT)), ("include_authorized_operations", Boolean))


class GroupRightsRequest(PinnedRequest[_DescribeGroupsRequest_v3]):
    """A group's description, with its authorized operations."""

    API_KEY = 15
