"""Turns a value into the bytes of one event. No message here quotes a value."""

from collections.abc import Callable
from typing import Any

from faust_ext.common.faults import is_always_fatal
from faust_ext.errors import RejectedValue
from faust_ext.sinks.firehose.json_bytes import to_json
from faust_ext.sinks.firehose.limits import MAX_RECORD_BYTES

Serializer = Callable[[Any], bytes | str]

_Raw = str | bytes | bytearray | memoryview
_LF, _CR = b"\n\r"


def make_encoder(serializer: Serializer | None, delimiter: bytes) -> Callable[[object], bytes]:
    """A function that returns a value's event, delimiter included, or raises ``RejectedValue``."""
    by_line = delimiter == b"\n"

    def frame(raw: _Raw) -> bytes:
        data = raw.encode() if isinstance(raw, str) else bytes(raw)
        return _as_line(data) if by_line else _delimited(data, delimiter)

    def encode(value: object) -> bytes:
        try:
            if serializer is not None:
                data = frame(_checked_output(serializer(value)))
            elif type(value) is not dict and isinstance(value, _Raw):
                data = frame(value)
            else:
                data = to_json(value)
                # Compact JSON is always one line of UTF-8.
                data = data + delimiter if by_line else _delimited(data, delimiter)
        except RejectedValue:
            raise
        except Exception as error:
            if is_always_fatal(error):
                raise
            raise RejectedValue(_why_not(value, error, serializer is not None)) from error
        if len(data) > MAX_RECORD_BYTES:
            raise RejectedValue(
                f"the event has {len(data):,} bytes and Firehose takes {MAX_RECORD_BYTES:,} at "
                "most. Split it, or store it elsewhere and send a reference"
            )
        return data

    return encode


def _checked_output(output: object) -> _Raw:
    if not isinstance(output, _Raw):
        raise RejectedValue(f"serializer= returned {type(output).__name__}, not bytes or str")
    return output


def _as_line(data: bytes) -> bytes:
    data = data.rstrip(b"\r\n")
    if _LF in data or _CR in data:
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


def _why_not(value: object, error: Exception, has_serializer: bool) -> str:
    kind, failure = type(value).__name__, type(error).__name__
    if has_serializer:
        return f"serializing a value of type {kind} with serializer= raised {failure}"
    return (
        f"a value of type {kind} cannot be written as UTF-8 JSON ({failure}). Look for NaN, "
        "infinity, a cycle or a key that is not text, or pass serializer="
    )
