"""The pacer, on a simulated clock, against simulated quotas."""

import heapq
import itertools
import math
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from faust_ext.sinks.firehose.pacing import Pacer, backoff

RECORD = 200
SECONDS = 30


class Bucket:
    def __init__(self, quota):
        self.quota = self.left = quota
        self.at = 0

    def refill(self, now):
        self.left = min(self.quota, self.left + (now - self.at) * self.quota)
        self.at = now


class WholeSeconds(Bucket):
    def refill(self, now):
        if int(now) > self.at:
            self.left, self.at = self.quota, int(now)


def simulate(limiter, latency, starts):
    """Bytes (sent, accepted) in the last 20 seconds, by workers that never run out of input."""
    pacers = [Pacer(random.Random(0)) for _ in starts]
    free = [8] * len(starts)
    sent, accepted = [0] * len(starts), [0] * len(starts)
    answers = []
    for tick in range(SECONDS * 100):
        now = tick / 100
        limiter.refill(now)
        while answers and answers[0][0] <= now:
            _, worker, taken, throttled = heapq.heappop(answers)
            pacers[worker].answered(taken, throttled, now)
            free[worker] += 1
        for worker, pacer in enumerate(pacers):
            while now >= starts[worker] and free[worker] and pacer.not_before <= now:
                size = max(1, int(min(500, pacer.budget(now) / RECORD))) * RECORD
                pacer.sent(size, now)
                free[worker] -= 1
                taken = min(size, int(limiter.left // RECORD) * RECORD)
                limiter.left -= taken
                heapq.heappush(answers, (now + latency, worker, taken, taken < size))
                if now >= SECONDS - 20:
                    sent[worker] += size
                    accepted[worker] += taken
    return sent, accepted


@settings(max_examples=60)
@given(
    kind=st.sampled_from([Bucket, WholeSeconds]),
    quota=st.integers(100_000, 5 * 2**20),
    latency=st.floats(0.01, 0.1),
    starts=st.lists(st.integers(0, 5), min_size=1, max_size=3),
)
def test_throughput_settles_near_the_quota_with_little_sent_in_vain(kind, quota, latency, starts):
    sent, accepted = simulate(kind(quota), latency, starts)
    assert sum(accepted) >= 0.95 * quota * 20
    assert sum(sent) <= 1.5 * sum(accepted)
    assert min(accepted) > 0


def test_pacing_ends_when_throttling_does():
    pacer = Pacer(random.Random(0))
    assert pacer.rate(0) == math.inf
    pacer.answered(1000, True, 0)
    rates = [pacer.rate(second) for second in range(5)]
    assert all(earlier < later for earlier, later in itertools.pairwise(rates))
    assert rates[-1] == math.inf


def test_an_outage_is_probed_seldom_and_one_answer_ends_the_pause():
    pacer = Pacer(random.Random(0))
    now = calls = 0
    while now < 600:
        pacer.sent(100_000, now)
        pacer.failed(False, now)
        calls += 1
        now, before = pacer.not_before, now
        assert now - before <= 5
    assert calls < 600 / 2.5
    pacer.answered(100_000, False, before)
    assert pacer.not_before <= before


@given(st.integers(1, 10**6))
def test_backoff_is_bounded_and_jittered(failures):
    rng = random.Random(0)
    waits = {backoff(failures, rng) for _ in range(10)}
    assert len(waits) == 10
    assert all(0.025 * min(failures, 100) <= wait <= 5 for wait in waits)
