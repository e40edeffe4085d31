from hypothesis import given
from hypothesis import strategies as st

from faust_ext import Retry
from faust_ext.core.scheduling.backoffs import Backoffs


@given(st.integers(1, 10**6))
def test_the_delay_doubles_up_to_the_maximum_less_some_jitter(failures):
    full = [0.5, 1, 2, 3][min(failures, 4) - 1]
    assert 0.75 * full <= Retry(initial=0.5, maximum=3).delay(failures) <= full


@given(st.lists(st.integers(0, 50)), st.integers(0, 50))
def test_backoffs_give_exactly_what_is_due_earliest_first(dues, now):
    backoffs = Backoffs()
    for job, due in enumerate(dues):
        backoffs.add(job, due)
    recalled = backoffs.extract(lambda job: job % 5 == 0)
    assert sorted(recalled) == list(range(0, len(dues), 5))
    expected = sorted((due, job) for job, due in enumerate(dues) if due <= now and job % 5)
    assert list(backoffs.pop_due(now)) == [job for _, job in expected]
