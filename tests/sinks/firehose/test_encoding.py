import dataclasses
import datetime
import enum
import json
import types
import uuid
from decimal import Decimal

import faust
import pydantic
import pydantic.v1
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.errors import RejectedValue
from faust_ext.sinks.firehose.encoding import make_encoder

encode = make_encoder(None, b"\n")

WHEN = datetime.datetime(2024, 5, 6, 7, 8, 9)
ID = uuid.UUID(int=1)
FIELDS = {"at": WHEN, "price": Decimal("0.10"), "id": ID}
AS_JSON = {"at": "2024-05-06T07:08:09", "price": "0.10", "id": str(ID)}


class Line(faust.Record):
    at: datetime.datetime
    price: Decimal
    id: uuid.UUID


class Order(faust.Record):
    first: Line
    rest: list[Line]


@dataclasses.dataclass(slots=True)
class Data:
    at: datetime.datetime
    price: Decimal
    id: uuid.UUID


class Model(pydantic.BaseModel):
    at: datetime.datetime
    price: Decimal
    id: uuid.UUID


class OldModel(pydantic.v1.BaseModel):
    at: datetime.datetime


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (FIELDS, AS_JSON),
        (Line(**FIELDS), AS_JSON),
        (Order(Line(**FIELDS), [Line(**FIELDS)]), {"first": AS_JSON, "rest": [AS_JSON]}),
        (Data(**FIELDS), AS_JSON),
        ([Model(**FIELDS)], [AS_JSON]),
        (OldModel(at=WHEN), {"at": AS_JSON["at"]}),
        (types.MappingProxyType(FIELDS), AS_JSON),
        ({ID: {WHEN.date(): Colour.RED}}, {str(ID): {"2024-05-06": "red"}}),
        (({1}, None), [[1], None]),
        ({"half": "\ud83d"}, {"half": "\ud83d"}),
    ],
)
def test_values_become_plain_json(value, expected):
    assert json.loads(encode(value).decode()) == expected


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(st.lists(st.dictionaries(st.text(), json_values, max_size=3), max_size=4))
def test_joined_events_split_back_at_line_ends(values):
    lines = b"".join(map(encode, values)).splitlines()
    assert [json.loads(line.decode()) for line in lines] == values


@pytest.mark.parametrize(
    "value", ["é", "é\n", "é\r\n", "é\n\n", "é".encode(), bytearray("é\n".encode())]
)
def test_text_ends_in_a_single_newline(value):
    assert encode(value) == "é\n".encode()


def cycle():
    value = ["secret"]
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("secret\nline", "line break"),
        ("secret\rline", "line break"),
        (b"secret\xff", "not UTF-8"),
        ("secret\ud83d", "UTF-8"),
        ({"secret": float("nan")}, "NaN"),
        ({"secret": b"bytes"}, "type bytes"),
        ({("secret",): 1}, "key"),
        ({ID: 1, str(ID): "secret"}, "same in JSON"),
        (Data, "type type"),
        (cycle(), "cycle"),
    ],
)
def test_a_rejection_says_why_without_quoting_the_value(value, words):
    with pytest.raises(RejectedValue, match=words) as caught:
        encode(value)
    assert "secret" not in str(caught.value)


def test_the_size_limit_counts_the_delimiter():
    assert len(encode(b"x" * 1_023_999)) == 1_024_000
    with pytest.raises(RejectedValue, match="1,024,001"):
        encode(b"x" * 1_024_000)


def test_other_delimiters():
    assert make_encoder(None, b"")(b"\xff\n\x00") == b"\xff\n\x00"
    hashes = make_encoder(None, b"##")
    assert [hashes(value) for value in ("a\nb", "a##", [1])] == [b"a\nb##", b"a##", b"[1]##"]
    for ambiguous in ({"a": "##"}, "a#"):
        with pytest.raises(RejectedValue, match="delimiter"):
            hashes(ambiguous)


def test_a_serializer_sees_every_value():
    assert make_encoder(repr, b"\n")("a") == b"'a'\n"
    with pytest.raises(RejectedValue, match="returned int"):
        make_encoder(len, b"\n")("a")
    with pytest.raises(RejectedValue, match="raised TypeError"):
        make_encoder(len, b"\n")(1)
