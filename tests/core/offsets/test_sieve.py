"""A sieve changes nothing but the time that catching up takes."""

from hypothesis import given
from hypothesis import strategies as st

from faust_ext.core.offsets import pages
from faust_ext.core.offsets.progress import Progress, key_hash
from faust_ext.core.offsets.tracker import OffsetTracker
from faust_ext.core.record import Record

# The last two have the same CRC-32, and so have the first two.
KEYS = [None, b"", b"a", b"b", b"c", b"plumless", b"buckeroo"]
COUNT = 30
#: So that the log crosses from one page of offsets to the next.
FIRST = pages.PAGE_OFFSETS - COUNT // 2
OFFSETS = st.integers(FIRST, FIRST + COUNT - 1)


def log_of(keys, first=FIRST):
    return [Record(first + n, 0, 0, key, b"", ()) for n, key in enumerate(keys)]


def own(start, log, stuck, fetch, batch, *, sifts):
    """Read the log in fetches of several batches. Gives what ran, and the checkpoint."""
    tracker, ran, blocked = OffsetTracker(start, keys_share_no_lane=sifts), [], set()
    log = [record for record in log if record.offset >= start.low]
    for fetched in (log[n : n + fetch] for n in range(0, len(log), fetch)):
        sieve, records = tracker.sieve(fetched[0].offset), []
        for part in (fetched[n : n + batch] for n in range(0, len(fetched), batch)):
            records += sieve.sift(part, part[0].offset, part[-1].offset + 1) if sieve else part
        for record in records:
            lanes = [] if record.key is None else [record.key]
            if tracker.was_done(record.offset, record.key, lanes):
                continue
            if record.offset in stuck or blocked.intersection(lanes):
                tracker.pending[record.offset] = record
                blocked.update(lanes)
            else:
                ran.append(record.offset)
        tracker.advance(fetched[-1].offset + 1)
    return ran, tracker.exact()


@given(
    keys=st.lists(st.sampled_from(KEYS), min_size=COUNT, max_size=COUNT),
    bounds=st.sets(OFFSETS, max_size=4),
    missing=st.sets(OFFSETS, max_size=3),
    frontiers=st.dictionaries(st.sampled_from(KEYS).map(key_hash), OFFSETS, max_size=2),
    end=st.integers(FIRST + COUNT - 5, FIRST + COUNT),
    owners=st.lists(st.tuples(st.integers(0, COUNT), st.sets(OFFSETS, max_size=3)), max_size=4),
    fetch=st.integers(1, COUNT),
    batch=st.integers(1, 8),
)
def test_the_same_records_run_through_any_owners(
    keys, bounds, missing, frontiers, end, owners, fetch, batch
):
    holes, bitmap, log = sorted(each for each in bounds if each < end), {}, log_of(keys)
    pages.add(bitmap, [each for each in missing if each < end])
    progress = Progress(FIRST, end, holes[: len(holes) // 2 * 2], frontiers, missing=bitmap)
    for read, stuck in (*owners, (COUNT, ())):
        expected = own(progress, log[:read], stuck, fetch, batch, sifts=False)
        assert own(progress, log[:read], stuck, fetch, batch, sifts=True) == expected
        progress = expected[1]


def passed(sieve, log):
    return [record.offset for record in sieve.sift(log, log[0].offset, log[-1].offset + 1)]


def behind(key, end=6):
    return OffsetTracker(Progress(0, end, frontiers={key_hash(key): 0}), keys_share_no_lane=True)


def test_it_drops_only_what_no_reader_needs():
    log = log_of([b"a", b"b", b"c"] * 2, first=0)
    sieve = behind(b"a").sieve(0)
    assert passed(sieve, log) == [0, 3]
    sieve.widen(OffsetTracker(Progress(6, 6)).sieve(0))
    assert passed(sieve, log) == [0, 3]
    sieve.widen(behind(b"b").sieve(0))
    assert passed(sieve, log) == [0, 1, 3, 4]
    sieve.widen(behind(b"b", end=5).sieve(0))
    assert passed(sieve, log) == list(range(6))


def test_there_is_none_where_keys_share_lanes_or_nothing_is_done():
    assert OffsetTracker(Progress(0, 6, [0, 1])).sieve(0) is None
    assert OffsetTracker(Progress(0, 0), keys_share_no_lane=True).sieve(0) is None


def test_there_is_none_once_too_many_keys_run_again():
    tracker = OffsetTracker(Progress(0, 50_000, [0, 30_000]), keys_share_no_lane=True)
    for offset in range(30_000):
        tracker.was_done(offset, b"%d" % offset, [offset])
    assert tracker.sieve(30_000) is None
