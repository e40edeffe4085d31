import base64
import contextlib
import random
import tracemalloc
import zlib
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.core.offsets.checkpoint import (
    UnusableCheckpoint,
    make_commit,
    read_checkpoint,
    reader_id,
)
from faust_ext.core.offsets.failure_mark import FailureMark
from faust_ext.core.offsets.progress import Progress
from faust_ext.core.offsets.tracker import OffsetTracker

AGENT = reader_id("orders.enrich")

# Written by format version 1. Every later release must read it the same way.
FROZEN_V1 = "fx1:8V1QD3vBzrTw3cSLS7c/6nvFyHCjbyMTJxMjA+NZIIO5ee2HZxwpC48/aOho3vWZZUbXF0YGIAAA"
FROZEN_V1_WITH_MARK = "fx1:9vQBUHvBzth8ZuL1xZ/f9J1gZOBiYmJkYGRj7GhoaBBgAAA="
FROZEN_V1_SURRENDERED = "fx1:FnIDl3vBzrjw3cSLS7c/6nvFyMDFxMTEwMjG2NXQ0CDA0AAFDgwA"


def ledger_with(pending, end, start=0):
    tracker = OffsetTracker(Progress(start, start))
    tracker.pending.update({offset: SimpleNamespace(key=key) for offset, key in pending.items()})
    tracker.advance(end)
    return tracker


def saved(tracker, limit=4096):
    commit = make_commit(lambda by_key: {AGENT: tracker.progress(by_key=by_key)}, limit)
    assert len(commit.metadata) <= limit
    nothing = Progress(commit.offset, commit.offset)
    return commit, read_checkpoint(commit.offset, commit.metadata).get(AGENT, nothing)


def sealed(payload):
    deflater = zlib.compressobj(wbits=-15)
    body = deflater.compress(payload) + deflater.flush()
    return "fx1:" + base64.b64encode(zlib.crc32(body).to_bytes(4, "big") + body).decode()


def test_the_frozen_version_1_sample_opens_whole():
    readers = read_checkpoint(1000, FROZEN_V1)
    assert readers == {
        AGENT: Progress(1000, 5_000_000, [1000, 1001, 4_999_990, 4_999_993], {2363233923: 1100}, 9),
        reader_id("plain:orders.audit"): Progress(4_000_000, 4_000_000, [], {}, 0),
    }
    assert not readers[AGENT].is_done(2000, b"x")
    assert readers[AGENT].is_done(2000, b"y")
    assert readers[AGENT].is_done(1099, b"x")


def test_the_frozen_failure_mark_opens_and_hides_no_record():
    (progress,) = read_checkpoint(1000, FROZEN_V1_WITH_MARK).values()
    assert FailureMark(progress).inherited == 1008
    assert [n for n in range(998, 1012) if not progress.is_done(n, b"k")] == [
        1000,
        1007,
        1010,
        1011,
    ]


def test_the_frozen_surrender_mark_opens_and_hides_no_record():
    (progress,) = read_checkpoint(1000, FROZEN_V1_SURRENDERED).values()
    assert (progress.surrendered, FailureMark(progress).inherited) == (True, 1010)
    assert [n for n in range(998, 1011) if not progress.is_done(n, b"k")] == [1000, 1007, 1010]


@given(st.sets(st.integers(0, 3000)), st.integers(60, 400), st.booleans())
def test_a_surrender_is_saved_however_much_else_fits(pending, limit, surrendered):
    tracker = ledger_with(dict.fromkeys(pending, b"k"), 3001)
    tracker.failure_mark = FailureMark(Progress(0, 0), lambda: surrendered)
    _, progress = saved(tracker, limit)
    assert progress.surrendered == surrendered
    assert not any(progress.is_done(offset, b"k") for offset in pending)


@given(st.sets(st.integers(0, 300)))
def test_what_fits_is_saved_exactly(pending):
    commit, progress = saved(ledger_with(dict.fromkeys(pending, b"k"), 301))
    assert commit.offset == min(pending, default=301)
    assert {n for n in range(400) if not progress.is_done(n, b"k")} == {*pending, *range(301, 400)}
    assert progress.unfinished + 301 - progress.end == len(pending)


@pytest.mark.parametrize("limit", [0, 30, 100, 4096])
def test_metadata_stays_within_the_limit_when_records_finish_at_random(limit):
    chance = random.Random(1)
    pending = {n: b"%d" % n for n in range(200_000) if chance.random() < 0.5}
    _, progress = saved(ledger_with(pending, 200_000), limit)
    assert not any(progress.is_done(offset, key) for offset, key in pending.items())
    if limit == 4096:
        assert progress.end > 10_000


def test_a_stuck_key_costs_the_same_however_far_it_lags():
    sizes = []
    for lag in (100_000, 10_000_000):
        tracker = ledger_with(dict.fromkeys(range(0, lag, 100), b"stuck"), lag)
        for offset in range(100, lag, 100):
            tracker.spill("backlog", offset)
        commit, progress = saved(tracker)
        assert progress.is_done(lag - 1, b"healthy")
        assert not progress.is_done(lag - 100, b"stuck")
        assert progress.unfinished == lag // 100
        sizes.append(len(commit.metadata))
    assert sizes[1] <= sizes[0] + 4 < 64


def test_old_backlogs_in_memory_are_named_by_key_when_offsets_do_not_fit():
    chance = random.Random(2)
    pending = {n: b"key%d" % (n % 7) for n in sorted(chance.sample(range(5_000_000), 15_000))}
    _, progress = saved(ledger_with(pending, 5_000_001))
    assert progress.is_done(5_000_000, b"healthy")
    assert not any(progress.is_done(offset, key) for offset, key in pending.items())


def test_a_backlog_with_too_many_keys_to_name_runs_again():
    tracker = ledger_with({n: b"%d" % n for n in range(0, 1000, 2)}, 1000)
    for offset in range(2, 1000, 2):
        tracker.spill("backlog", offset)
    _, progress = saved(tracker)
    assert not any(progress.is_done(n, b"%d" % n) for n in range(0, 1000, 2))
    assert progress.is_done(1, b"1")


def test_a_reader_that_is_catching_up_carries_forward_what_it_inherited():
    _, inherited = saved(ledger_with({5: b"a"}, 1000))
    tracker = OffsetTracker(inherited)
    tracker.advance(500)
    assert saved(tracker)[1] == inherited
    tracker.advance(1000)
    assert saved(tracker)[0].offset == 1000


@pytest.mark.parametrize(
    ("offset", "metadata", "reason"),
    [
        (1001, FROZEN_V1, "written with offset 1000"),
        (1000, FROZEN_V1.replace("fx1", "fx2"), "newer version"),
        (1000, "bgAB", "another program"),
        (1000, FROZEN_V1[:-4], "damaged"),
        (1000, "fx1:é", "damaged"),
        (0, sealed(b"\0\x01\x05"), "cut short"),
    ],
)
def test_anything_else_is_refused_with_its_reason(offset, metadata, reason):
    with pytest.raises(UnusableCheckpoint, match=reason):
        read_checkpoint(offset, metadata)


@given(st.integers(4, len(FROZEN_V1) - 1), st.characters())
def test_a_changed_character_never_changes_the_meaning(index, character):
    damaged = FROZEN_V1[:index] + character + FROZEN_V1[index + 1 :]
    with contextlib.suppress(UnusableCheckpoint):
        assert read_checkpoint(1000, damaged) == read_checkpoint(1000, FROZEN_V1)


@given(
    st.text()
    | st.text().map("fx1:".__add__)
    | st.binary().map(sealed)
    | st.lists(st.integers(0, 3), max_size=20).map(lambda rest: sealed(bytes([0, 1, *rest])))
)
def test_any_string_is_a_checkpoint_or_is_refused(metadata):
    with contextlib.suppress(UnusableCheckpoint):
        for progress in read_checkpoint(0, metadata).values():
            assert not progress.is_done(progress.end, b"k")


@pytest.mark.parametrize(
    "payload",
    [bytes(20_000_000), b"\0" + b"\xff" * 8 + b"\x7f", b"\0\1\1\0\0\0" + b"\xff" * 8 + b"\x7f\0"],
    ids=["inflates hugely", "claims endless readers", "claims endless runs"],
)
def test_a_hostile_string_is_refused_in_bounded_memory(payload):
    metadata = sealed(payload)
    tracemalloc.start()
    try:
        with pytest.raises(UnusableCheckpoint):
            read_checkpoint(0, metadata)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
