"""Our fetch requests and replies against aiokafka's own, byte for byte."""

import io

import pytest
from aiokafka.protocol.fetch import FetchRequest, FetchResponse_v11
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.adapters.aiokafka.fetch_codec import QuickFetchRequest

INT, LONG = st.integers(-1, 2**31 - 1), st.integers(-1, 2**63 - 1)
CODE, NAME = st.integers(-1, 200), st.text(max_size=8)


def topics_of(partition):
    return st.lists(st.tuples(NAME, st.lists(partition, max_size=3)), max_size=3)


def prepared(kind, version, *fields):
    return kind(*fields).prepare({FetchRequest.API_KEY: (0, version)})


@pytest.mark.parametrize("version", [10, 17])
@given(st.tuples(INT, INT, INT, st.integers(0, 1), topics_of(st.tuples(INT, LONG, INT)), NAME), INT)
def test_a_request_has_the_same_bytes(version, fields, number):
    ours, theirs = (prepared(kind, version, *fields) for kind in (QuickFetchRequest, FetchRequest))
    assert ours.encode() == theirs.encode()
    headers = [each.build_request_header(number, "caf\xe9").encode() for each in (ours, theirs)]
    assert headers[0] == headers[1]


ABORTED = st.none() | st.lists(st.tuples(LONG, LONG), max_size=3)
ANSWER = st.tuples(INT, CODE, LONG, LONG, LONG, ABORTED, INT, st.none() | st.binary(max_size=20))


@given(st.tuples(INT, CODE, INT, topics_of(ANSWER)))
def test_a_reply_is_read_the_same(fields):
    request = prepared(QuickFetchRequest, 11, 1, 1, 1, 0, [])
    data = io.BytesIO(b"\0\0\0\7" + FetchResponse_v11(*fields).encode())
    assert request.parse_response_header(data).correlation_id == 7
    assert request.RESPONSE_TYPE.decode(data) == FetchResponse_v11(*fields)
