"""How long a broker is allowed to keep a fetch."""

from types import SimpleNamespace

import pytest

from faust_ext.consumer.fetch_pacing import FetchPacing
from faust_ext.settings import SETTINGS


def pacing_with(**settings):
    defaults = {name: setting.default for name, setting in SETTINGS.items()}
    return FetchPacing(SimpleNamespace(**defaults | settings), now=0)


def after_records(pacing, gap, partitions=4):
    pacing.terms(0, partitions, all_read=True)
    pacing.answered(gap, news=True, records=True)
    return pacing.terms(gap, partitions, all_read=True)


def test_records_that_come_close_together_are_gathered_until_none_come():
    pacing = pacing_with()
    assert after_records(pacing, 0.001) == (0.004, 16 * 1024)
    pacing.answered(0.006, news=True, records=True)
    assert pacing.terms(0.006, 4, all_read=True).wait == 0.004
    pacing.answered(0.01, news=False, records=False)
    assert pacing.terms(0.01, 4, all_read=True) == (0.1, 1)


@pytest.mark.parametrize(("linger", "gap"), [(0.004, 0.01), (0, 0.0001)])
def test_other_records_are_sent_at_once(linger, gap):
    assert after_records(pacing_with(ext_fetch_linger=linger), gap).least_bytes == 1


@pytest.mark.parametrize(("partitions", "wait"), [(100, 0.004), (1000, 0.04), (10_000, 0.1)])
def test_costlier_fetches_linger_longer(partitions, wait):
    assert after_records(pacing_with(), 0.001, partitions).wait == pytest.approx(wait)


@pytest.mark.parametrize(
    ("settings", "all_read", "wait"),
    [({}, True, 0.75), ({}, False, 0.1), ({"ext_slow_record_timeout": 4}, True, 0.2)],
)
def test_an_idle_fetch_is_long_unless_that_would_hold_something_up(settings, all_read, wait):
    assert pacing_with(**settings).terms(3600, 4, all_read=all_read) == (wait, 1)
