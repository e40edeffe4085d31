"""The control topic's records, and lag as it is read from a commit."""

import pytest
from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Span
from faust_ext.cli.lag import partition_lag
from faust_ext.core.offsets.checkpoint import Commit, make_commit, reader_id
from faust_ext.core.offsets.progress import Progress
from faust_ext.core.scheduling.control_records import Rerun, decode_control, encode_control

# Topics hold these for good: add samples, never change one.
FROZEN = [
    (b"key3", True, b'["pause","6b657933"]', b'{"version":1}'),
    (b"key3", False, b'["pause","6b657933"]', None),
    (("orders", 2, 41), True, b'["skip","orders",2,41]', b'{"version":1}'),
    (("orders", 2, 41), False, b'["skip","orders",2,41]', None),
    ("orders.enrich", True, b'["pause-agent","orders.enrich"]', b'{"version":1}'),
    ("orders.enrich", False, b'["pause-agent","orders.enrich"]', None),
    (Rerun(("orders", 2, 41), 3), True, b'["retry","orders",2,41,3]', b'{"version":1}'),
    (Rerun(("orders", 2, 41), 3), False, b'["retry","orders",2,41,3]', None),
]


@pytest.mark.parametrize(("control", "on", "key", "value"), FROZEN)
def test_control_records_keep_their_format(control, on, key, value):
    assert encode_control(control, on=on) == (key, value)
    assert decode_control(key, value) == (control, on)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        (b'["pause","61"]', b'{"version":2}', "another version"),
        (b'["pause","61"]', b"[]", "another shape"),
        (b'["pause","zz"]', None, "hexadecimal"),
        (b'["skip","orders","2",41]', None, "neither"),
        (b"[" * 100_000, None, "another shape"),
    ],
    ids=lambda part: str(part)[:20],
)
def test_other_records_are_no_controls(key, value, reason):
    with pytest.raises(ValueError, match=reason):
        decode_control(key, value)


TWO_READERS = make_commit(
    lambda by_key: {
        reader_id("ahead"): Progress(10, 90, [10, 13], unfinished=3),
        reader_id("behind"): Progress(20, 60, [20, 21], unfinished=1),
    },
    4096,
)


@pytest.mark.parametrize(
    ("span", "commit", "lags", "note"),
    [
        (Span(0, 100), TWO_READERS, (90, 41), ""),
        (Span(5, 100), None, (95, 95), ""),
        (Span(0, 100), Commit(10, "another program's"), (90, 90), "ignored"),
        (Span(0, 100), Commit(5, TWO_READERS.metadata), (95, 95), "ignored"),
        (Span(0, 50), TWO_READERS, (40, 40), "past the end"),
        (Span(30, 100), Commit(10, ""), (70, 70), "20 offsets were deleted"),
    ],
)
def test_true_lag_is_that_of_the_reader_with_most_left(span, commit, lags, note):
    row = partition_lag(TP("orders", 0), span, commit)
    assert (row["lag"], row["true_lag"]) == lags
    assert note in row["note"] if note else row["note"] is None
