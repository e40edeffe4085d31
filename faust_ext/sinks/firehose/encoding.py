"""Turns a value into the bytes of one event. No message here quotes a value."""

import dataclasses
import datetime
import enum
import json
from collections import deque
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

from faust.models import Record

from faust_ext.errors import RejectedValue
from faust_ext.sinks.firehose.limits import MAX_RECORD_BYTES

Serializer = Callable[[Any], bytes | str]

_RAW_TYPES = (str, bytes, bytearray, memoryview)


def make_encoder(serializer: Serializer | None, delimiter: bytes) -> Callable[[Any], bytes]:
    """A function that returns a value's event, delimiter included, or raises ``RejectedValue``."""
    by_line = delimiter == b"\n"
    json_chunks = _compact_json()

    def frame(raw: Any) -> bytes:
        data = raw.encode() if isinstance(raw, str) else bytes(raw)
        return _as_line(data) if by_line else _delimited(data, delimiter)

    def encode(value: Any) -> bytes:
        try:
            if serializer is not None:
                data = frame(_checked_output(serializer(value)))
            elif type(value) is not dict and isinstance(value, _RAW_TYPES):
                data = frame(value)
            else:
                try:
                    data = "".join(json_chunks(value, 0)).encode()
                except (TypeError, UnicodeEncodeError):
                    data = _awkward_json(value)
                # Compact JSON is always one line of UTF-8.
                data = data + delimiter if by_line else _delimited(data, delimiter)
        except (RejectedValue, MemoryError):
            raise
        except Exception as error:
            raise RejectedValue(_why_not(value, error, serializer is not None)) from error
        if len(data) > MAX_RECORD_BYTES:
            raise RejectedValue(
                f"the event has {len(data):,} bytes and Firehose takes {MAX_RECORD_BYTES:,} at "
                "most. Split it, or store it elsewhere and send a reference"
            )
        return data

    return encode


def _compact_json() -> Callable[[Any, int], Any]:
    # json.dumps builds this C encoder anew for each value, which is a third of its cost.
    make = getattr(json.encoder, "c_make_encoder", None)
    if make is None:
        encoder = json.JSONEncoder(
            ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplify
        )
        return lambda value, _level: encoder.iterencode(value)
    chunks: Callable[[Any, int], Any] = make(
        None, _simplify, json.encoder.encode_basestring, None, ":", ",", False, False, False
    )
    return chunks


def _awkward_json(value: Any) -> bytes:
    """The slow way, for keys that are not strings and for lone surrogates."""
    return json.dumps(_simplify_deeply(value), allow_nan=False, separators=(",", ":")).encode()


def _simplify_deeply(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_simplify_deeply(item) for item in value]
    if isinstance(value, dict):
        simple = {_simplify_deeply(key): _simplify_deeply(item) for key, item in value.items()}
        if len(simple) < len(value):
            raise RejectedValue("two keys of a mapping are the same in JSON. Rename one")
        return simple
    return _simplify_deeply(_simplify(value))


def _simplify(value: Any) -> Any:
    """One step from ``value`` towards what JSON can hold."""
    if isinstance(value, Record):
        return value.asdict()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # Pydantic 2, then 1, known by their methods so that neither has to be installed.
        if hasattr(value, "model_dump"):
            return value.model_dump(mode="json")
        if hasattr(value, "__fields__") and hasattr(value, "json"):
            return json.loads(value.json())
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | deque):
        return list(value)
    raise RejectedValue(
        f"JSON cannot hold a value of type {type(value).__name__}. Convert it, or pass serializer="
    )


def _checked_output(output: Any) -> Any:
    if not isinstance(output, _RAW_TYPES):
        raise RejectedValue(f"serializer= returned {type(output).__name__}, not bytes or str")
    return output


def _as_line(data: bytes) -> bytes:
    data = data.rstrip(b"\r\n")
    if 10 in data or 13 in data:
        raise RejectedValue(
            "the event has a line break inside, so readers would see several events. "
            "Send it within a JSON object, or choose another delimiter="
        )
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError:
            raise RejectedValue(
                "the event is not UTF-8. For a binary format pass delimiter=b''"
            ) from None
    return data + b"\n"


def _delimited(data: bytes, delimiter: bytes) -> bytes:
    if not delimiter:
        return data
    if not data.endswith(delimiter):
        data += delimiter
    if data.find(delimiter) < len(data) - len(delimiter):
        raise RejectedValue(
            f"the event has the delimiter {delimiter!r} inside, so readers would see several "
            "events. Choose another delimiter="
        )
    return data


def _why_not(value: Any, error: Exception, has_serializer: bool) -> str:
    kind, failure = type(value).__name__, type(error).__name__
    if has_serializer:
        return f"serializing a value of type {kind} with serializer= raised {failure}"
    return (
        f"a value of type {kind} cannot be written as UTF-8 JSON ({failure}). Look for NaN, "
        "infinity, a cycle or a key that is not text, or pass serializer="
    )
