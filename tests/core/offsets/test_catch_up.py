"""What an owner keeps if it stops before it has read to the end of an inherited checkpoint."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from faust_ext.core.offsets.progress import Progress
from faust_ext.core.offsets.tracker import OffsetTracker


def own(start, lanes, read_to, unfinished=()):
    """Read so far, and run what may run. Returns the offsets that finished, and the checkpoint."""
    tracker, finished, blocked = OffsetTracker(start), [], set()
    for offset in range(start.low, read_to):
        lane = lanes[offset]
        if tracker.was_done(offset, b"key", [lane]):
            continue
        if offset in unfinished or lane in blocked:
            tracker.pending[offset] = SimpleNamespace(key=b"key")
            blocked.add(lane)
        else:
            finished.append(offset)
    tracker.advance(read_to)
    return finished, tracker.exact()


def test_what_it_finished_does_not_run_again():
    lanes = "abcdef"
    _, first = own(Progress(0, 0), lanes, 6, unfinished={0, 2, 4})
    ran, second = own(first, lanes, 3, unfinished={0})
    assert ran == [2]
    assert own(second, lanes, 6)[0] == [0, 4]


def test_the_rest_of_a_lane_that_it_ran_again_still_follows():
    """The later record's output had arrived and the earlier one's had not."""
    lanes, first = "abab", Progress(0, 4, [0, 1], unfinished=1)
    ran, second = own(first, lanes, 2)
    assert ran == [0]
    assert own(second, lanes, 4)[0] == [2]


OFFSETS = st.sets(st.integers(0, 19), max_size=6)


@given(
    lanes=st.text("abcd", min_size=20, max_size=20),
    holes=OFFSETS,
    owners=st.lists(st.tuples(st.integers(0, 20), OFFSETS), max_size=5),
)
def test_through_any_owners_each_lane_runs_once_from_its_first_hole_on(lanes, holes, owners):
    first = {lane: min((n for n in holes if lanes[n] == lane), default=20) for lane in lanes}
    progress, ran = Progress(0, 20, missing={0: sum(1 << n for n in holes)} if holes else {}), []
    for read_to, unfinished in (*owners, (20, ())):
        finished, progress = own(progress, lanes, read_to, unfinished)
        ran += finished
    for lane, start in first.items():
        expected = [n for n in range(start, 20) if lanes[n] == lane]
        assert [n for n in ran if lanes[n] == lane] == expected
