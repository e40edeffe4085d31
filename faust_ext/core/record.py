"""A record as the core sees it."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Record(NamedTuple):
    """A Kafka record. Fetched records have these fields too."""

    offset: int
    #: Milliseconds since 1970.
    timestamp: int | None
    timestamp_type: int
    key: bytes | None
    #: Bytes or None, except that an in-memory channel's items may be anything.
    value: Any
    headers: Sequence[tuple[str, bytes | None]]


def flatten(record: Record) -> tuple[object, ...]:
    """As a plain tuple, whichever class the record was fetched as."""
    return (
        record.offset,
        record.timestamp,
        record.timestamp_type,
        record.key,
        record.value,
        record.headers,
    )


def record_size(record: Record) -> int:
    size = len(record.key or b"") + len(record.value or b"")
    if record.headers:
        size += sum(len(name) + len(value or b"") for name, value in record.headers)
    return size


def record_sizes(records: Sequence[Record]) -> list[int]:
    """Hot path: ``record_size`` is written out, for records without headers."""
    return [
        record_size(each) if each.headers else len(each.key or b"") + len(each.value or b"")
        for each in records
    ]
