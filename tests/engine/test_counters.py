"""Runtimes that are tallied in bulk land where they would one by one."""

from bisect import bisect_left

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.engine.counters import RUNTIME_BOUNDS, StageCounters

RUNTIME = st.floats(0, 100) | st.floats(0, 0.002) | st.sampled_from(RUNTIME_BOUNDS)


@given(st.lists(st.lists(RUNTIME, max_size=8), max_size=4))
def test_buckets_and_totals(ticks):
    counters, buckets, seen = StageCounters(), [0] * (len(RUNTIME_BOUNDS) + 1), []
    for runtimes in ticks:
        counters.recent += runtimes
        seen += runtimes
        for runtime in runtimes:
            buckets[bisect_left(RUNTIME_BOUNDS, runtime)] += 1
        assert counters.successes == len(seen)
        counters.tally()
        assert (counters.runtimes, counters.successes) == (buckets, len(seen))
        assert counters.runtime_total == pytest.approx(sum(seen))
