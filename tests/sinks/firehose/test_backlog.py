"""Batching and packing, against a naive model."""

import math

from hypothesis import given
from hypothesis import strategies as st

from faust_ext.sinks.firehose.backlog import Backlog

sizes = st.integers(0, 300) | st.sampled_from([5119, 5120, 5121, 400_000, 976_000, 1_024_000])
steps = st.one_of(
    st.tuples(st.just("add"), sizes, st.sampled_from([1, 4, 520])),
    st.tuples(st.just("take"), st.sampled_from([0, 6000, math.inf]), st.none()),
    st.tuples(st.just("answer"), st.integers(0, 5), st.integers(1, 3)),
    st.tuples(st.just("tick"), st.none(), st.none()),
)


def billed(size):
    return math.ceil(size / 5120) * 5120


@given(st.lists(steps, max_size=25), st.booleans())
def test_each_event_is_delivered_once_whole_and_within_the_limits(script, pack):
    backlog = Backlog(pack=pack, max_events=1000, max_bytes=5_000_000)
    waiting = {}  # an event's number serves as its completion
    calls = []
    added = now = 0

    def take(budget):
        batch = backlog.take(budget)
        total = sum(len(entry.data) for entry in batch)
        assert 1 <= len(batch) <= 500
        assert total <= min(budget, 4_000_000) or len(batch) == 1
        if backlog.queue and len(batch) < 500:
            assert total + len(backlog.queue[0].data) > min(budget, 4_000_000)
        calls.append([(entry, bytes(entry.data)) for entry in batch])

    def accept(sent):
        for entry, data in sent:
            assert len(data) <= 1_024_000
            assert len(entry.completions) <= (500 if pack else 1)
            assert data == b"".join(waiting.pop(number) for number in entry.completions)
        backlog.settle([entry for entry, _ in sent])

    for step, first, second in script:
        if step == "add":
            for _ in range(second if first < 6000 else min(second, 4)):
                added += 1
                waiting[added] = bytes([added % 251]) * first
                before = (bool(backlog.queue), backlog.has_batch, backlog.full)
                woke = backlog.add(waiting[added], added)
                assert woke or before == (True, backlog.has_batch, backlog.full)
        elif step == "take" and backlog.queue:
            take(first)
        elif step == "answer" and calls:
            sent = calls.pop(first % len(calls))
            accept(sent[::second])
            if failed := [entry for at, (entry, _) in enumerate(sent) if at % second]:
                backlog.defer(failed, now + second)
        elif step == "tick":
            now += 1
            backlog.requeue(now)
            assert backlog.next_due > now
        size = sum(map(len, waiting.values()))
        assert (backlog.events, backlog.bytes) == (len(waiting), size)
        if len(waiting) >= 1000 or size >= 5_000_000:
            assert backlog.full
        if len(waiting) <= 750 and size <= 3_750_000:
            assert not backlog.full
        assert backlog.delivered_through(backlog.newest) == (not waiting)
        assert not waiting or min(waiting) in backlog.oldest.completions

    backlog.requeue(math.inf)
    while backlog.queue:
        take(math.inf)
    for sent in calls:
        accept(sent)
    assert not waiting


@given(st.lists(st.integers(11, 20_000), min_size=1, max_size=5))
def test_packed_records_fill_their_billing_steps(pattern):
    backlog = Backlog(pack=True, max_events=10**6, max_bytes=10**9)
    for size in pattern * 200:
        backlog.add(b"x" * size, None)
    for entry in list(backlog.queue)[:-1]:
        assert len(entry.data) >= 0.95 * billed(len(entry.data))


def test_packing_200_byte_events_bills_a_25th():
    backlog = Backlog(pack=True, max_events=10**6, max_bytes=10**9)
    for _ in range(1000):
        backlog.add(b"x" * 200, None)
    assert sum(billed(len(entry.data)) for entry in backlog.queue) == 1000 * 5120 / 25
