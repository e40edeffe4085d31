"""A short run of ``python -m benchmarks.chaos.word_count``."""

import pytest

from benchmarks.chaos.word_count import count_through_faults


@pytest.mark.parametrize("store", ["memory://", "rocksdb://"])
def test_counts_are_exact_through_a_kill_a_freeze_and_a_join(kafka, workers, store):
    options = {"words": 45_000, "faults": 3, "store": store, "guarantee": "exactly_once"}
    assert count_through_faults(workers, **options) == ({}, {})
    assert workers.events("raised")


def test_the_same_check_fails_at_least_once(kafka, workers):
    options = {"words": 15_000, "faults": 1, "store": "memory://", "guarantee": "at_least_once"}
    too_high, _ = count_through_faults(workers, **options)
    assert too_high
