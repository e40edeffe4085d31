"""Stream a JSON Lines file as people save it, naming any bad line by its number.

Accepted: gzip, whatever the file's name; UTF-8, or UTF-16 or UTF-32 with a byte-order mark;
LF, CRLF or CR; blank lines; no final line end. Memory is bounded by one line, and a line by
`MAX_LINE_BYTES`. The file may be of any length, and may be a pipe.
"""

import codecs
import difflib
import gzip
import io
import json
import math
import os
import zlib
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple, NoReturn

#: Leaves room for a key within the 1 MiB that Kafka takes by default.
MAX_LINE_BYTES = 1_000_000
MAX_KEY_BYTES = 32_768

_GZIP_MAGIC = b"\x1f\x8b"
# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"PAR1": "Parquet",
}
_MISSING = object()


class InputError(ValueError):
    """The input cannot be read. The message names the place, the cause and the remedy."""


class Line(NamedTuple):
    """One record. `data` is its JSON text as written, in UTF-8; `value` is that, parsed."""

    number: int
    key: bytes | None
    data: bytes
    value: Any


def read_lines(path: str | os.PathLike[str], *, key: str | None = None) -> Iterator[Line]:
    """Yield the records of the file at `path`, and raise `InputError` at the first bad one.

    `key` names the field that holds each record's key; `a.b` reaches into a nested object.
    A string becomes its UTF-8, any other value its JSON, and a missing or null one `None`.
    If no record at all has the field, that is an error, raised after the last record.
    """
    name = os.fspath(path)
    first = _MISSING
    key_seen = False
    for number, text in _texts(name):
        try:
            data, value = _parse(text)
            field = _MISSING if key is None else _field(value, key)
            line = Line(number, _key_bytes(field), data, value)
        except ValueError as error:
            raise InputError(f"{name!r}, line {number}: {error}") from None
        key_seen = key_seen or field is not _MISSING
        if first is _MISSING:
            first = value
        yield line
    if key is not None and isinstance(first, dict) and not key_seen:
        raise InputError(f"{name!r}: no record has the key field {key!r}. {_hint(key, first)}")


def _texts(name: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    number = 0
    try:
        with open(name, "rb") as file, _decoded(name, file) as text:
            for number in count(1):
                line = text.readline(MAX_LINE_BYTES + 2)
                if not line:
                    return
                if len(line) > MAX_LINE_BYTES + 1:
                    raise InputError(f"{name!r}, line {number}: {_TOO_LONG}")
                # Files joined with `cat` have a byte-order mark at each seam.
                if line := line.lstrip("\ufeff").strip():
                    yield number, line
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise InputError(
            f"{name!r} is damaged or cut short at or after line {max(number, 1)} ({error}). "
            "Copy or export it again."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {name!r}: {error.strerror or error}.") from None


def _decoded(name: str, file: io.BufferedReader) -> io.TextIOWrapper:
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    head = stream.peek(8)
    for magic, kind in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{name!r} is {kind}. Give JSON Lines, plain or gzipped.")
    encoding = next((codec for marks, codec in _ENCODINGS if head.startswith(marks)), "utf-8")
    # Bad bytes pass as surrogates, so that `_parse` can name their line and column.
    return io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape")


_TOO_LONG = (
    f"longer than the limit of {MAX_LINE_BYTES:,} bytes. Put each record on a line of its own, "
    "and shorten or remove any that is bigger."
)


def _not_finite(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is no number that JSON can carry. Write null or a string.")


def _finite(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _not_finite(text)


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_not_finite).decode


def _parse(text: str) -> tuple[bytes, object]:
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"column {error.start + 1} is not UTF-8. Save the file as UTF-8."
        ) from None
    if len(data) > MAX_LINE_BYTES:
        raise ValueError(_TOO_LONG)
    try:
        return data, _decode(text)
    except RecursionError:
        raise ValueError("nested too deeply. Flatten or remove this record.") from None
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        remedy = "Each line must be one whole JSON value."
        if "\0" in text:
            remedy = "It has NUL bytes, as UTF-16 does. Save the file as UTF-8."
        elif text in ("[", "{", "[{"):
            remedy = "For indented JSON use `jq -c .`, or `jq -c '.[]'` if it is an array."
        raise ValueError(
            f"not JSON at column {error.pos + 1}, near {near!r} ({error.msg}). {remedy}"
        ) from None


def _field(record: object, key: str) -> object:
    if not isinstance(record, dict):
        raise ValueError(
            f"not a JSON object, so it has no field {key!r}. Write one object on each line; "
            "`jq -c '.[]'` does that for an array."
        )
    if key in record:
        return record[key]
    for part in key.split("."):
        record = record.get(part, _MISSING) if isinstance(record, dict) else _MISSING
    return record


def _key_bytes(field: object) -> bytes | None:
    if field is None or field is _MISSING:
        return None
    if not isinstance(field, str):
        field = json.dumps(field, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    key = field.encode(errors="backslashreplace")
    if len(key) > MAX_KEY_BYTES:
        raise ValueError(
            f"its key has {len(key):,} bytes, over the limit of {MAX_KEY_BYTES:,}. "
            "Choose a shorter field as the key."
        )
    return key


def _hint(key: str, record: dict[str, object]) -> str:
    names = {name.lower(): name for name in islice(record, 1000) if len(name) <= 100}
    if close := difflib.get_close_matches(key.lower(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    return f"The first record's fields include {list(islice(names.values(), 20))}."
