"""A chain's state, and the format in which workers share it."""

from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.core.scheduling.chain_records import decode_chain_state, encode_chain_state
from faust_ext.core.scheduling.chains import MAX_FAILED, BrokenChain, ChainState

FROZEN_KEY = b'["ledger.post",["acct",7]]'
FROZEN_VALUE = (
    b'{"version":1,"number":41,"topic":"legs","partition":3,"offset":1207,"failed":[42,44]}'
)
FROZEN = "ledger.post", ("acct", 7), ChainState(41, "legs", 3, 1207, (42, 44))

numbers = st.integers(-3, 12)
outcomes = st.one_of(
    st.builds(lambda number, at: ChainState(number, "t", 0, at), numbers, st.integers(0, 20)),
    numbers.map(lambda number: ChainState(failed=(number,))),
)


def test_the_first_version_of_the_format_is_still_read_and_written():
    assert decode_chain_state(FROZEN_KEY, FROZEN_VALUE) == FROZEN
    assert encode_chain_state(*FROZEN) == (FROZEN_KEY, FROZEN_VALUE)
    assert decode_chain_state(FROZEN_KEY, None) == (*FROZEN[:2], None)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, FROZEN_VALUE) for key in (b"", b"\xff", b'"ab"', b'{"a":1,"b":2}', b'["a",1.5]')),
        (b"[" * 100_000, FROZEN_VALUE),
        *((FROZEN_KEY, value) for value in (b"", b"7", b"[]", b'{"version":1}')),
        (FROZEN_KEY, FROZEN_VALUE.replace(b'"version":1', b'"version":2')),
        (FROZEN_KEY, FROZEN_VALUE.replace(b"41", b'"41"')),
        (FROZEN_KEY, FROZEN_VALUE.replace(b"42", b"null")),
    ],
    ids=lambda data: repr(data[:24]),
)
def test_foreign_records_are_not_taken_for_progress(key, value):
    with pytest.raises(ValueError):
        decode_chain_state(key, value)


@given(st.lists(outcomes, min_size=1), st.randoms())
def test_a_state_is_the_same_in_whatever_order_and_however_often_news_arrives(news, rng):
    successes = [each for each in news if each.number is not None]
    number = max((each.number for each in successes), default=None)
    failed = {n for each in news for n in each.failed if number is None or n > number}
    news *= 2
    rng.shuffle(news)
    state = reduce(ChainState.merged, news, ChainState())
    assert (state.number, state.failed) == (number, tuple(sorted(failed)))
    assert state.offset == max((each.offset for each in successes), default=-1)


def test_a_long_broken_chain_stays_small_and_broken_until_its_last_failure_has_run():
    state = reduce(ChainState.merged, (ChainState(failed=(n,)) for n in range(1, 1001)))
    assert len(state.failed) == MAX_FAILED
    for number in range(1, 1001):
        with pytest.raises(BrokenChain):
            state.check_unbroken(1001)
        state.check_unbroken(number)
        state = state.merged(ChainState(number, "t", 0, number))
    assert not state.failed
