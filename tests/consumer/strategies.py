"""What Hypothesis draws in several tests of the in-memory group."""

from hypothesis import strategies as st

PARTITIONS = 3
PICK = st.integers(0, 11)
OWNERS = st.lists(st.integers(0, 1), min_size=PARTITIONS, max_size=PARTITIONS)
