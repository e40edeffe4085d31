"""The two requests of KIP-447, from Kafka 2.5, which let one producer commit for a whole member."""

from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

from faust_ext.adapters.aiokafka.requests import PinnedRequest

_TEXT = CompactString("utf-8")
_TAGS = "tags", TaggedFields


def _topics(*partition_fields: tuple[str, object]) -> tuple[str, object]:
    partitions = CompactArray(("partition", Int32), *partition_fields, _TAGS)
    return "topics", CompactArray(("topic", _TEXT), ("partitions", partitions), _TAGS)


_COMMIT = ("offset", Int64), ("leader_epoch", Int32), ("metadata", _TEXT)


class _TxnOffsetCommitResponse_v3(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 28, 3
    SCHEMA = Schema(("throttle_time_ms", Int32), _topics(("error_code", Int16)), _TAGS)


class _TxnOffsetCommitRequest_v3(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION = 28, 3, True
    RESPONSE_TYPE = _TxnOffsetCommitResponse_v3
    SCHEMA = Schema(
        ("transactional_id", _TEXT),
        ("group_id", _TEXT),
        ("producer_id", Int64),
        ("producer_epoch", Int16),
        ("generation_id", Int32),
        ("member_id", _TEXT),
        ("group_instance_id", _TEXT),
        _topics(*_COMMIT),
        _TAGS,
    )


class FencedOffsetCommit(PinnedRequest[_TxnOffsetCommitRequest_v3]):
    """Adds offsets to a transaction, unless the member or its generation has gone."""

    API_KEY = 28


class _OffsetFetchResponse_v7(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 9, 7
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        _topics(*_COMMIT, ("error_code", Int16)),
        ("error_code", Int16),
        _TAGS,
    )


class _OffsetFetchRequest_v7(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION = 9, 7, True
    RESPONSE_TYPE = _OffsetFetchResponse_v7
    SCHEMA = Schema(
        ("group_id", _TEXT),
        ("topics", CompactArray(("topic", _TEXT), ("partitions", CompactArray(Int32)), _TAGS)),
        ("require_stable", Boolean),
        _TAGS,
    )


class StableOffsetFetch(PinnedRequest[_OffsetFetchRequest_v7]):
    """Looks commits up, and is refused while an open transaction has newer ones."""

    API_KEY = 9
