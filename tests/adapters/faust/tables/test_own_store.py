"""A table that names its own store."""

import faust
import pytest

from faust_ext.adapters.faust.tables.repairs import _warn_of_ignored_store


@pytest.mark.parametrize(
    ("store", "used", "warns"),
    [
        ("rocksdb://", "memory", True),
        ("rocksdb:totals", "rocksdb", False),
        ("memory://", "memory", False),
        (None, "memory", False),
    ],
)
def test_one_that_faust_ignores_is_warned_of(tmp_path, caplog, store, used, warns):
    table = faust.App("shop", datadir=tmp_path).Table("totals", store=store)
    _warn_of_ignored_store(table)
    assert table.data.url.scheme == used
    assert ("Write store='rocksdb:totals'" in caplog.text) == warns
