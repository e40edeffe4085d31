"""The short cuts for JSON give the values and errors that Faust's own codec does."""

import functools
import json
from decimal import Decimal

import faust
import pytest
from faust.serializers import codecs
from faust.types import TP
from faust.utils import json as faust_json
from hypothesis import example, given
from hypothesis import strategies as st

from faust_ext.adapters.faust.decoding import TopicDecoder
from faust_ext.core.record import Record
from tests.e2e.apps import HEAD


class Payment(faust.Record, validation=True):
    amount: int
    note: str = ""


class Refund(Payment):
    pass


APP = faust.App("decoding")
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["amount", "note", "__faust", "\ud800"]), inner)
    ),
    max_leaves=6,
)
TEXTS = st.builds(json.dumps, VALUES, ensure_ascii=st.booleans())
NUMBERS = st.from_regex(r"-?[0-9]{1,30}(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)
NOISE = st.text('{}[]",:\\u0189dDeE-. \t\n\0\x7f\ufeff', max_size=12)
DATA = (TEXTS | NUMBERS | NOISE).map(lambda text: text.encode(errors="surrogatepass"))


def outcome(decode):
    try:
        return repr(decode())
    except Exception as error:
        return type(error), str(error), type(error.__cause__)


@pytest.mark.parametrize("value_type", [None, Payment])
@given(data=DATA)
@example(data=b"")
@example(data=b"-0")
@example(data=b"[1e999, NaN, -Infinity]")
@example(data=b'{"amount": 1, "amount": 18446744073709551616} ')
@example(data=b'{"amount": "1"}')
@example(data=b'"\xff"')
@example(data=b"9" * 5000)
@example(data=b"[" * 100_000)
@example(data=Refund(5).dumps(serializer="json"))
def test_any_bytes_decode_as_in_faust(value_type, data):
    decoder = TopicDecoder(APP, APP.topic("t", value_type=value_type), TP("t", 0))
    ours = outcome(lambda: decoder.value(Record(0, 0, 0, b"key", data, ())))
    assert ours == outcome(lambda: APP.serializers.loads_value(value_type, data))


@pytest.mark.parametrize("value_type", [None, Payment])
def test_a_tombstone_is_none(value_type):
    decoder = TopicDecoder(APP, APP.topic("t", value_type=value_type), TP("t", 0))
    assert decoder.value(Record(0, 0, 0, b"key", None, ())) is None


@functools.wraps(faust_json.loads)
def with_decimals(*arguments):
    return json.loads(arguments[-1], parse_float=Decimal)


@pytest.mark.parametrize(
    ("owner", "step"), [(faust_json, "loads"), (codecs.json, "_loads"), (codecs.json, "loads")]
)
def test_a_step_that_the_app_has_replaced_is_taken(owner, step, monkeypatch):
    monkeypatch.setattr(owner, step, with_decimals)
    decoder = TopicDecoder(APP, APP.topic("t"), TP("t", 0))
    assert decoder.value(Record(0, 0, 0, b"key", b"0.1", ())) == Decimal("0.1")


def test_the_short_cut_is_taken_if_the_codec_was_fausts_at_the_start(monkeypatch):
    decoder = TopicDecoder(APP, APP.topic("t"), TP("t", 0))
    monkeypatch.setattr(faust_json, "loads", with_decimals)
    assert type(decoder.value(Record(0, 0, 0, b"key", b"0.1", ()))) is float


CHAINED = (
    """
from faust.serializers import codecs
codecs.register("json", codecs.json() | codecs.binary())
"""
    + HEAD
    + """
@ext.agent(topic)
async def work(stream):
    async for value in stream:
        note("got", value=value)
"""
)


def test_a_worker_joins_and_reads_with_a_chain_of_codecs_in_place_of_json(broker, workers):
    topic = broker.create_topic(partitions=1)
    broker.produce(topic, [("k", (codecs.json() | codecs.binary()).dumps(1234))])
    workers.start(CHAINED, topic=topic)
    workers.wait_committed(topic)
    assert [event["value"] for event in workers.events("got")] == [1234]
