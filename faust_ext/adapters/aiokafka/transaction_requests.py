"""The requests of a transaction, with the two that aiokafka lacks.

Those are KIP-447's, from Kafka 2.5, which let one producer commit for a whole member.
"""

import math
from collections.abc import Iterable

from aiokafka.protocol.api import Response
from aiokafka.protocol.transaction import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
)
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    Int16,
    Int32,
    Int64,
    Schema,
)
from faust.types import TP

from faust_ext.adapters.aiokafka.by_topic import by_topic
from faust_ext.adapters.aiokafka.coordinators import Coordinator
from faust_ext.adapters.aiokafka.requests import PinnedRequest
from faust_ext.adapters.aiokafka.tagged import TAGS, TEXT, TaggedRequest
from faust_ext.adapters.aiokafka.transaction_sender import Identity


def own_code(reply: Response) -> list[int]:
    return [reply.error_code]


async def ask_to_add_partitions(
    coordinator: Coordinator, identity: Identity, tps: Iterable[TP]
) -> dict[TP, int]:
    """Gives Kafka's error code for each."""

    def codes(reply: Response) -> dict[TP, int]:
        return {TP(topic, number): code for topic, each in reply.errors for number, code in each}

    request = AddPartitionsToTxnRequest(*identity, [*by_topic(tps).items()])
    return codes(await coordinator.ask(request, lambda reply: codes(reply).values(), math.inf))


async def ask_to_add_group(coordinator: Coordinator, identity: Identity, group: str) -> int:
    """Adds the partition that holds the group's offsets. Gives Kafka's error code."""
    request = AddOffsetsToTxnRequest(*identity, group)
    return int((await coordinator.ask(request, own_code, math.inf)).error_code)


async def ask_to_end(coordinator: Coordinator, identity: Identity, *, commit: bool) -> int:
    """Gives Kafka's error code."""
    request = EndTxnRequest(*identity, commit)
    return int((await coordinator.ask(request, own_code, math.inf)).error_code)


def _topics(*partition_fields: tuple[str, object]) -> tuple[str, object]:
    partitions = CompactArray(("partition", Int32), *partition_fields, TAGS)
    return "topics", CompactArray(("topic", TEXT), ("partitions", partitions), TAGS)


_COMMIT = ("offset", Int64), ("leader_epoch", Int32), ("metadata", TEXT)


class _TxnOffsetCommitResponse_v3(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 28, 3
    SCHEMA = Schema(("throttle_time_ms", Int32), _topics(("error_code", Int16)), TAGS)


class _TxnOffsetCommitRequest_v3(TaggedRequest):
    API_KEY, API_VERSION = 28, 3
    RESPONSE_TYPE = _TxnOffsetCommitResponse_v3
    SCHEMA = Schema(
        ("transactional_id", TEXT),
        ("group_id", TEXT),
        ("producer_id", Int64),
        ("producer_epoch", Int16),
        ("generation_id", Int32),
        ("member_id", TEXT),
        ("group_instance_id", TEXT),
        _topics(*_COMMIT),
        TAGS,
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
        TAGS,
    )


class _OffsetFetchRequest_v7(TaggedRequest):
    API_KEY, API_VERSION = 9, 7
    RESPONSE_TYPE = _OffsetFetchResponse_v7
    SCHEMA = Schema(
        ("group_id", TEXT),
        ("topics", CompactArray(("topic", TEXT), ("partitions", CompactArray(Int32)), TAGS)),
        ("require_stable", Boolean),
        TAGS,
    )


class StableOffsetFetch(PinnedRequest[_OffsetFetchRequest_v7]):
    """Looks commits up, and is refused while an open transaction has newer ones."""

    API_KEY = 9
