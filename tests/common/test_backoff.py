import random

from faust_ext.common.backoff import backoff_delay


def test_the_delay_doubles_up_to_the_longest():
    delays = [backoff_delay(n, first=0.1, longest=1.0) for n in (1, 2, 3, 4, 5, 10**6)]
    assert delays == [0.1, 0.2, 0.4, 0.8, 1.0, 1.0]


def test_jitter_takes_off_at_most_its_share():
    rng = random.Random(0)
    delays = [backoff_delay(3, first=1.0, jitter=0.25, rng=rng) for _ in range(200)]
    assert 3.0 <= min(delays) < 3.1
    assert 3.9 < max(delays) <= 4.0
