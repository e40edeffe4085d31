"""The sink's JSON against a reference built on ``json.dumps``: same bytes, same refusals."""

import collections
import copy
import dataclasses
import datetime
import enum
import functools
import json
import math
import sys
import types
import uuid
from collections.abc import Mapping
from decimal import Decimal

import faust
import msgspec
import pydantic
from hypothesis import given, settings
from hypothesis import strategies as st

from faust_ext.errors import RejectedValue
from faust_ext.sinks.firehose import json_bytes
from faust_ext.sinks.firehose.json_bytes import to_json

CONVERSIONS = [
    (faust.Record, lambda value: value.asdict()),
    (datetime.date | datetime.time, lambda value: value.isoformat()),
    (Decimal | uuid.UUID, str),
    (enum.Enum, lambda value: value.value),
    (pydantic.BaseModel, lambda value: value.model_dump(mode="json")),
    (Mapping, dict),
    (set | frozenset | collections.deque, list),
]


def convert(value):
    for kind, conversion in CONVERSIONS:
        if isinstance(value, kind):
            return conversion(value)
    if dataclasses.is_dataclass(type(value)):
        return vars(value)
    raise RejectedValue(f"JSON cannot hold a value of type {type(value).__name__}")


def convert_with_keys(value):
    if isinstance(value, dict):
        pairs = {convert_with_keys(key): convert_with_keys(item) for key, item in value.items()}
        if len(pairs) < len(value):
            raise RejectedValue("two keys of a mapping are the same in JSON")
        return pairs
    if isinstance(value, list | tuple):
        return list(map(convert_with_keys, value))
    if isinstance(value, str | int | float | None):
        return value
    return convert_with_keys(convert(value))


def reference(value):
    style = {"allow_nan": False, "separators": (",", ":"), "check_circular": False}
    try:
        return json.dumps(value, ensure_ascii=False, default=convert, **style).encode()
    except (TypeError, UnicodeEncodeError):
        return json.dumps(convert_with_keys(value), **style).encode()


def outcome(write, value):
    """The bytes, or as much of the error as reaches the user's message."""
    try:
        return write(value)
    except RejectedValue as error:
        return str(error).partition(". ")[0]
    except Exception as error:
        return type(error)


class Parcel(faust.Record):
    content: object


@dataclasses.dataclass
class Box:
    content: object
    _hidden: int = 1


class Model(pydantic.BaseModel):
    at: datetime.datetime
    share: float


class Struct(msgspec.Struct):
    number: int


def misleading(base):
    """A subclass whose own ways of showing itself ``json`` ignores."""
    methods = dict.fromkeys(["__str__", "__repr__"], lambda _: "?") | {"__int__": lambda _: -1}
    return type("Misleading", (base,), methods)


class Reversed(dict):
    def items(self):
        return reversed(super().items())


def reordered(pairs):
    """An OrderedDict whose order is not that of the dict beneath it."""
    ordered = collections.OrderedDict(pairs)
    for key in reversed(pairs):
        ordered.move_to_end(key)
    return ordered


Text, Whole, Real, Items = map(misleading, (str, int, float, list))
Pair = collections.namedtuple("Pair", "left right")
Plain = enum.Enum("Plain", {"TEXT": "é", "BIG": 1e16, "PAIR": (1, 2), "BYTES": b"x"})
Word = enum.Enum("Word", {"A": "a"}, type=str)
Level = enum.IntEnum("Level", "LOW")
Rights = enum.IntFlag("Rights", "READ WRITE")

ID = uuid.UUID(int=1)
WHEN = datetime.datetime(2024, 5, 6, 7, 8, 9, 1000, datetime.timezone.utc)
EDGES = [1e-4, 1e16, 1e-5, 1e-7, 1e15, 1e22, 0.1, 2.0**50, 2.0**53, 0.0, sys.float_info.max]
SCALARS = [
    *(math.nextafter(edge, toward) for edge in EDGES for toward in (0, edge, math.inf)),
    *(-0.0, -1e16, -1e-7, math.nan, -math.inf),
    *(None, True, False, 1, 2**63, 2**64, -(2**63) - 1, 10**100),
    *("", "1", "null", "é", '"\\/\b\f\n\r\t\0\x1f\x7f\u2028😀', "\ud83d", "\ud83d\ude00"),
    *(WHEN, WHEN.replace(tzinfo=None), WHEN.date(), WHEN.timetz(), datetime.timedelta(1)),
    *(Decimal("0.10"), Decimal("1E+3"), Decimal("NaN"), ID, str(ID), b"x", 1j, Box, Parcel),
    *(*Plain, Word.A, Level.LOW, Rights.READ | Rights.WRITE, (1,), frozenset({1})),
    *(Text("é"), Text("\ud83d"), Whole(7), Real(1e16), Real("nan")),
]
UNHASHABLE = [bytearray(b"x"), {1}, Model(at=WHEN, share=1e-7), Struct(1), msgspec.Raw(b"1")]
SEQUENCES = [list, tuple, Items, collections.deque]
MAPPINGS = [
    dict,
    reordered,
    functools.partial(collections.defaultdict, int),
    Reversed,
    types.MappingProxyType,
]
WRAPPERS = [Parcel, Box, lambda value: Pair(value, 1)]


def values(leaves, keys, sequences, mappings, wrappers):
    def containers(inner):
        def made_by(makers, content):
            return st.builds(lambda make, given: make(given), st.sampled_from(makers), content)

        return (
            made_by(sequences, st.lists(inner, max_size=4))
            | made_by(mappings, st.dictionaries(keys, inner, max_size=4))
            | made_by(wrappers, inner)
        )

    return st.recursive(leaves, containers, max_leaves=8)


common_leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
    st.datetimes(timezones=st.sampled_from([None, datetime.timezone.utc])),
    st.decimals(),
    st.uuids(),
    st.sampled_from([Plain.TEXT, Word.A, Level.LOW]),
)
common_values = values(
    common_leaves, st.text() | st.integers(), [list, tuple], [dict], WRAPPERS[:2]
)
any_values = values(
    common_leaves | st.sampled_from(SCALARS + UNHASHABLE),
    st.text(max_size=2) | st.sampled_from(SCALARS),
    SEQUENCES,
    MAPPINGS,
    WRAPPERS,
)


@settings(max_examples=300)
@given(any_values)
def test_any_value_is_written_or_refused_as_by_json(value):
    assert outcome(to_json, value) == outcome(reference, value)


@settings(max_examples=200)
@given(common_values)
def test_msgspec_alone_writes_common_values_as_json_does(value):
    assert msgspec.json.encode(json_bytes._for_msgspec(value)) == reference(value)


def test_each_edge_case_in_each_container():
    for edge in SCALARS + UNHASHABLE:
        for value in (
            edge,
            *(make([edge, "é"]) for make in SEQUENCES),
            *(make({"é": 1, "edge": edge}) for make in MAPPINGS),
            *(make(edge) for make in WRAPPERS),
        ):
            assert outcome(to_json, value) == outcome(reference, value)


def test_each_pair_of_edge_cases_as_keys():
    for first in SCALARS:
        for second in SCALARS:
            value = {first: "é", second: 2}
            assert outcome(to_json, value) == outcome(reference, value)


def test_every_character_is_escaped_as_by_json():
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, sys.maxunicode + 1)]))
    assert to_json({text: text}) == reference({text: text})


def test_an_integer_too_long_to_print():
    assert outcome(to_json, [10**5000]) == outcome(reference, [10**5000])


def test_deep_nesting_is_written_and_a_cycle_is_refused():
    innermost = value = []
    for _ in range(300):
        value = [{"in": value}]
    assert to_json(value) == reference(value)
    innermost.append(value)
    assert outcome(to_json, value) is RecursionError


def test_the_value_is_left_as_it_was():
    value = {"at": WHEN, "inner": {"big": 1e16, "ids": [ID]}}
    before = copy.deepcopy(value)
    to_json(value)
    assert value == before
