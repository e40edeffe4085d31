"""Rate limits that are known, rate limits that must be found, and records that are not due."""

import asyncio
import gc
import random
import tracemalloc
from collections import deque
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext import ConfigurationError, RateLimit, Retry, RetryAfter, Throttled
from faust_ext.core.scheduling.pacing import KeyPacer
from tests.engine.flow.rig import Agent, Dependency, now, simulated

#: Had a refusal used an attempt, its record would be dropped at once.
STRICT = {"retry": Retry(attempts=1), "on_failure": "skip"}
#: A start that is this late does not delay the next.
LATENESS = 0.0051


def gaps(times):
    return [after - before for before, after in pairwise(times)]


@given(
    arrivals=st.lists(st.tuples(st.sampled_from([0, 0.03, 2]), st.integers(0, 4)), max_size=40),
    burst=st.integers(1, 4),
    scope=st.sampled_from(["worker", "key"]),
    ordering=st.sampled_from(["key", "none"]),
)
@simulated
async def test_no_stretch_of_time_has_more_starts_than_the_limit_allows(
    arrivals, burst, scope, ordering
):
    limit = RateLimit(10, burst=burst, scope=scope)
    agent = Agent(Dependency(), rate_limit=limit, ordering=ordering)
    for pause, key in arrivals:
        await asyncio.sleep(pause)
        agent.produce([key])
    await agent.finish(0.1 * len(arrivals) + 0.2)
    for key in agent.done if scope == "key" else [None]:
        starts = agent.starts(key=key)
        for first, began in enumerate(starts):
            for count, time in enumerate(starts[first:], 1):
                assert count <= burst + (time - began + LATENESS) * 10


@pytest.mark.parametrize("rate", [0.5, 50, 5000])
@simulated
async def test_starts_are_evenly_paced_at_the_full_rate(rate):
    agent = Agent(Dependency(), rate_limit=RateLimit(rate * 60, per=60))
    agent.produce(range(count := int(rate * 4)))
    await agent.finish(5)
    starts = agent.starts()
    assert starts[-1] - starts[0] == pytest.approx((count - 1) / rate, rel=0.01)
    assert max(gaps(starts)) <= 1 / rate + LATENESS


@simulated
async def test_retries_count_as_starts():
    agent = Agent(Dependency(down=True), rate_limit=RateLimit(10), retry=Retry(initial=0))
    agent.produce(range(5))
    await asyncio.sleep(2)
    assert len(agent.starts()) in (20, 21)


@simulated
async def test_a_worker_takes_its_share_of_a_groups_limit():
    agent = Agent(Dependency(), rate_limit=RateLimit(100, scope="group"))
    agent.produce(range(2000))
    for share in (0.25, 1.0, 0.5):
        agent.host.share = share
        agent.stage.resume()
        await asyncio.sleep(5)
        assert len(agent.starts(now() - 4)) == pytest.approx(400 * share, abs=2)


@simulated
async def test_a_waiting_record_holds_no_actor_and_no_timer():
    agent = Agent(Dependency(0), rate_limit=RateLimit(1, per=60, scope="key"), concurrency=2)
    agent.produce(n % 1000 for n in range(2000))
    await asyncio.sleep(1)
    assert len(asyncio.get_running_loop()._scheduled) < 5
    agent.produce(["new"])
    await asyncio.sleep(0.1)
    assert len(agent.attempts) == 1001
    await agent.finish(60)


def test_idle_keys_are_forgotten():
    pacer = KeyPacer(1.0, 1, lambda job: [job])
    tracemalloc.start()
    try:
        for second in range(100):
            pacer.start(range(second * 1000, second * 1000 + 1000), second)
            pacer.forget_idle(second)
        pacer.forget_idle(200)
        gc.collect()
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert left < 50_000 < peak < 1_500_000


class Service:
    """Allows `limit` calls a second, counted in one of the usual ways."""

    def __init__(self, kind, limit, retry_after=None):
        self.kind, self.limit, self.retry_after = kind, limit, retry_after
        self.accepted, self.refused = deque(), 0
        self._tokens, self._filled = 0, 0

    def _allows(self):
        if self.kind == "bucket":
            refill, self._filled = (now() - self._filled) * self.limit, now()
            self._tokens = min(self.limit / 10, self._tokens + refill)
            return self._tokens >= 1
        start = int(now()) if self.kind == "fixed window" else now() - 1
        return len(self.accepted) < self.limit or self.accepted[-self.limit] < start

    async def __call__(self, records):
        await asyncio.sleep(0.01)
        if not self._allows():
            self.refused += 1
            raise Throttled(self.retry_after)
        self._tokens -= 1
        self.accepted.append(now())


@pytest.mark.parametrize("retry_after", [None, 0.1])
@pytest.mark.parametrize("kind", ["bucket", "fixed window", "sliding window"])
@simulated
async def test_throttled_finds_an_unknown_limit_of_100_a_second(kind, retry_after):
    agent = Agent(service := Service(kind, 100, retry_after), **STRICT)
    agent.produce(n % 2000 for n in range(4000))
    await asyncio.sleep(30)
    assert len(service.accepted) >= 0.8 * 100 * 30
    assert service.refused < 0.2 * len(agent.attempts)
    await agent.finish(30)


@simulated
async def test_the_pace_follows_a_limit_that_changes_and_ends_once_it_is_lifted():
    agent = Agent(service := Service("sliding window", 100), **STRICT)
    agent.produce(range(25_000))
    for service.limit in (100, 20, 300):
        await asyncio.sleep(40)
        assert sum(time > now() - 10 for time in service.accepted) >= 7 * service.limit
    service.limit = 10**9
    await agent.finish(30)
    await asyncio.sleep(60)
    assert agent.stage.flow.throttle is None


@simulated
async def test_nothing_starts_until_retry_after_has_passed():
    refusals = [Throttled(retry_after="7")]

    async def call(records):
        if refusals and records[0].offset == 2:
            await asyncio.sleep(0.009)
            raise refusals.pop()
        await asyncio.sleep(0.01)

    agent = Agent(call, concurrency=5, **STRICT)
    agent.produce(range(50))
    began = now()
    await agent.finish(10)
    assert 7 <= agent.starts(began + 0.005)[0] - began < 7.1


@simulated
async def test_retry_after_delays_one_key_and_uses_no_attempt():
    due = now() + 100

    async def call(records):
        if records[0].offset == 0 and now() < due:
            raise RetryAfter(timedelta(seconds=min(30, due - now())))

    agent = Agent(call, concurrency=1, **STRICT)
    agent.produce(n % 10 for n in range(100))
    await asyncio.sleep(1)
    assert (len(agent.done), len(agent.attempts)) == (9, 91)
    await agent.finish(99.2)
    assert len(agent.attempts) == 104


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: RateLimit(0), "0"),
        (lambda: RateLimit("5"), "'5'"),
        (lambda: RateLimit(5, per=-1), "-1"),
        (lambda: RateLimit(5, burst=0), "burst"),
        (lambda: RateLimit(5, scope="fleet"), "'fleet'"),
        (lambda: Retry(outage="ConnectionError"), "'ConnectionError'"),
        (lambda: Retry(outage=asyncio.sleep), "not async"),
    ],
)
def test_a_bad_option_is_named(make, named):
    with pytest.raises(ConfigurationError, match=named):
        make()


@pytest.mark.parametrize("share", [0.02, 0.1])
@simulated
async def test_a_few_refusals_at_any_rate_do_not_bring_the_agent_to_a_crawl(share):
    async def call(records):
        await asyncio.sleep(0.01)
        if random.random() < share:
            raise Throttled

    agent = Agent(call, **STRICT)
    agent.produce(range(5000))
    await agent.finish(120)


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(2, 2), ("2", 2), (b"2", 2), (Decimal(2), 2), (-1, 0), (None, None), ("Wed, 21 Oct", None)],
)
def test_a_delay_is_a_number_or_the_text_of_a_header(given, seconds):
    assert Throttled(given).retry_after == seconds
    assert RetryAfter(given).seconds == (1 if seconds is None else seconds)
