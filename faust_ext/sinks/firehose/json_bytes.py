"""Writes a value as compact JSON in UTF-8. No message here quotes a value.

The format is that of the standard ``json`` module, which readers of the stream may rely on.
msgspec writes it faster, but has its own ideas about many types: NaN becomes ``null``, bytes
become base64, a time in UTC ends in ``Z``. None of that can be switched off, so msgspec is only
shown types that both write alike. ``json`` takes the rare rest, and decides what is refused.
"""

import dataclasses
import datetime
import enum
import json
import math
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from decimal import Decimal
from typing import Protocol, TypeGuard, runtime_checkable
from uuid import UUID

import msgspec

from faust_ext.errors import RejectedValue

_WRITTEN_ALIKE = frozenset({str, int, bool, type(None), Decimal, UUID})
_JSON_TYPES = (str, int, float, list, tuple, dict)

_write_fast = msgspec.json.Encoder().encode


@runtime_checkable
class _FaustRecord(Protocol):
    """The methods by which a ``faust.Record`` is known, without importing Faust."""

    def asdict(self) -> dict[str, object]: ...

    def derive(self) -> object: ...

    def to_representation(self) -> object: ...


class _NotForMsgspec(Exception):
    """The value holds something that msgspec would not write as ``json`` does."""


def to_json(value: object) -> bytes:
    """Raises ``RejectedValue``, or what ``json`` or the value's own methods raise."""
    try:
        return _write_fast(_for_msgspec(value))
    except Exception:
        pass  # Retried outside the handler, so that a refusal is not chained to this error.
    try:
        return _write_standard(value).encode()
    except (TypeError, UnicodeEncodeError):
        # A key such as a UUID, or a lone surrogate, which only an escape can express.
        return _write_ascii(_simplify_deeply(value)).encode()


def _for_msgspec(value: object) -> object:
    """``value`` in the types that msgspec writes as ``json`` does."""
    if type(value) is dict:
        plain = value
        for key, item in value.items():
            if type(key) is not str and type(key) is not int:
                raise _NotForMsgspec
            if type(item) not in _WRITTEN_ALIKE and (new := _for_msgspec(item)) is not item:
                if plain is value:
                    plain = value.copy()
                plain[key] = new
        return plain
    if type(value) is float:
        # Outside this range Python writes 1e+16 and 1e-05, and msgspec 1e16 and 0.00001.
        if 1e-4 <= abs(value) < 1e16 or value == 0:
            return value
        if not math.isfinite(value):
            raise _NotForMsgspec
        return msgspec.Raw(repr(value))
    if type(value) is list or type(value) is tuple:
        if _WRITTEN_ALIKE.issuperset(map(type, value)):
            return value
        return list(map(_for_msgspec, value))
    if type(value) in _WRITTEN_ALIKE:
        return value
    if type(value) is datetime.datetime:
        return value.isoformat()
    if not isinstance(value, _JSON_TYPES):
        return _for_msgspec(_simplify(value))
    # What is left is a subclass. Only common ones, enums among them, are worth converting.
    if type(value) is OrderedDict or type(value) is defaultdict:
        return _for_msgspec(dict(value))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    raise _NotForMsgspec


def _simplify_deeply(value: object) -> object:
    """Like ``json``'s own use of ``_simplify``, but for keys too."""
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


def _simplify(value: object) -> object:
    """One step from ``value`` towards what JSON can hold."""
    if _is_faust_record(value):
        return value.asdict()
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (Decimal, UUID)):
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


def _is_faust_record(value: object) -> TypeGuard[_FaustRecord]:
    # A Protocol caches its answer for a class; isinstance() would look for the methods each time.
    return issubclass(value.__class__, _FaustRecord)


_write_standard = json.JSONEncoder(
    ensure_ascii=False,
    check_circular=False,
    allow_nan=False,
    separators=(",", ":"),
    default=_simplify,
).encode
_write_ascii = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
