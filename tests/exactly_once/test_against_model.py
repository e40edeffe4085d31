"""Staging, conflicts, commits, aborts and restarts, in any order, against ``bank.py``'s model."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faust_ext.core.transactions.staging import Staging
from tests.consumer import simulated_time
from tests.consumer.simulated_time import simulated
from tests.consumer.strategies import OWNERS, PARTITIONS, PICK
from tests.exactly_once.bank import STEPS, TIMEOUT, CooperativeBank, EagerBank
from tests.exactly_once.steps import WAITS, CooperativeSteps, EagerSteps

SLOW = st.sets(st.sampled_from(sorted(WAITS)), max_size=2)
KEYS = st.lists(st.sampled_from([b"a", b"b", b"c", b"d"]), max_size=8)
WORK = st.one_of(
    st.tuples(st.just("produce"), PICK, KEYS),
    st.tuples(st.just("end_one"), PICK, st.booleans()),
    st.tuples(st.just("hold_back"), SLOW),
    st.tuples(st.just("hold_back"), st.sampled_from([{"output"}, {"end"}, {"answer"}])),
    st.tuples(st.just("one_is_slow"), PICK),
    st.tuples(st.just("lose"), st.sampled_from(STEPS)),
    st.tuples(st.just("pass_time"), st.sampled_from([0.02, 0.12, TIMEOUT])),
)
LIMITS = st.fixed_dictionaries(
    {
        "ext_max_buffered_records": st.sampled_from([6, 1000]),
        "ext_max_staged_bytes": st.sampled_from([1024, 10**6]),
    }
)


@contextlib.contextmanager
def filled(bank):
    for tp in bank.tps:
        for key in b"abacdabd":
            bank.produce(tp, bytes([key]))
    try:
        yield bank
    finally:
        for member in list(bank.members):
            member.kill()
    assert not bank.violations


async def play(do, steps):
    for name, *arguments in steps:
        await getattr(do, name)(*arguments)
        await asyncio.sleep(0.001)
        assert not do.cluster.violations


async def play_eagerly(directory, steps, limits):
    with filled(EagerBank(directory, PARTITIONS, concurrency=6, **limits)) as bank:
        bank.add_member(), bank.add_member()
        do = EagerSteps(bank)
        await play(do, [("rebalance", [0, 0, 1]), *steps, ("rebalance", [1, 0, 0])])
        for _ in range(60):
            if await bank.settle(lambda: bank.has_committed(bank.tps), seconds=1):
                break
            if any(member.wants_to_rejoin for member in bank.members):
                await do.rebalance([1, 0, 0])
        assert not bank.violations
        assert len(bank.output) == sum(map(len, bank.logs.values()))


@settings(max_examples=2 * settings().max_examples)
@given(
    steps=st.lists(
        WORK
        | st.one_of(
            st.tuples(st.just("rebalance"), OWNERS, SLOW),
            st.tuples(st.just("freeze"), st.integers(0, 1), SLOW),
            st.tuples(st.just("kill"), PICK),
        ),
        min_size=2,
        max_size=20,
    ),
    limits=LIMITS,
)
def test_every_commit_is_that_of_a_serial_run_through_kills_and_freezes(
    tmp_path_factory, steps, limits
):
    simulated_time.run(play_eagerly(tmp_path_factory.getbasetemp(), steps, limits))


@settings(max_examples=2 * settings().max_examples)
@given(
    steps=st.lists(
        WORK
        | st.one_of(
            st.tuples(st.just("join"), st.sampled_from(["cooperative", "cooperative", "eager"])),
            st.tuples(st.sampled_from(["die", "stop"]), PICK),
        ),
        min_size=2,
        max_size=20,
    ),
    limits=LIMITS,
)
def test_every_commit_is_that_of_a_serial_run_through_cooperative_rebalances(
    tmp_path_factory, steps, limits
):
    async def run():
        directory = tmp_path_factory.getbasetemp()
        with filled(CooperativeBank(directory, 4, concurrency=6, **limits)) as bank:
            bank.join()
            await play(CooperativeSteps(bank), [("hold_back", {"body"}), *steps])
            assert await bank.settle(lambda: bank.has_committed(bank.tps), seconds=60)
            assert len(bank.output) == sum(map(len, bank.logs.values()))

    simulated_time.run(run())


@pytest.mark.parametrize(
    ("method", "bug", "steps"),
    [
        ("stale_reads", lambda self, attempt: [], []),
        ("put_back", lambda self, t: setattr(self, "_sending", None), [("lose", "offsets")]),
        ("has_uncommitted", False, [("hold_back", {"write"}), ("freeze", 0, set())]),
    ],
)
def test_the_model_notices_a_bug(tmp_path, monkeypatch, method, bug, steps):
    monkeypatch.setattr(Staging, method, bug)
    monkeypatch.setattr(Staging, "origin_closed", lambda self, origin: None)
    with pytest.raises(AssertionError, match=r"read|cover"):
        simulated_time.run(play_eagerly(tmp_path, [*[("hold_back", {"body"})] * 2, *steps], {}))


@simulated
async def test_a_slow_record_is_not_starved_by_quick_ones_on_its_accounts(tmp_path):
    with filled(EagerBank(tmp_path, 1, concurrency=6)) as bank:
        (tp,), member = bank.tps, bank.add_member()
        bank.produce(tp, b"slow")
        slow, since = (tp, 8), {}
        bank.assign({tp: member})
        for step in range(400):
            bank.produce(tp, b"%d" % (step % 4))
            for each in bank.pending():
                if each.place != slow or step - since.setdefault(each, step) >= 50:
                    each.end()
            await asyncio.sleep(0.02)

        assert slow in dict(bank.output)
        assert 2 <= bank.started[slow] <= 3  # once for each of its accounts, at most
        assert await bank.settle(lambda: bank.has_committed(bank.tps), seconds=60)
        assert max(Counter(bank.started).values()) <= 3


@simulated
async def test_a_checkpoint_too_large_for_its_commit_is_exact_through_aborts_and_kills(tmp_path):
    limits = {"ext_max_checkpoint_chars": 300, "ext_max_buffered_records": 5000}
    with filled(EagerBank(tmp_path, 1, concurrency=6, **limits)) as bank:
        (tp,), rng = bank.tps, random.Random(1)
        bank.audit = lambda audit=bank.audit: bank.overflows % 7 == 1 and audit()  # it is slow

        async def run_all_but_one_key(seconds, lost=None):
            for _ in range(int(seconds / 0.005)):
                for each in bank.pending():
                    stuck = each.kind == "body" and bank.logs[tp][each.place[1]].key == b"stuck"
                    if not stuck:
                        each.end(succeeds=each.kind != lost)
                await asyncio.sleep(0.005)

        for lost in (None, "offsets", "answer", None):
            for key in rng.choices([b"stuck", b"healthy"], k=500):
                bank.produce(tp, key)
            bank.assign({tp: (member := bank.add_member())})
            await run_all_but_one_key(3)
            bank.produce(tp, b"healthy")
            await run_all_but_one_key(0.3, lost)
            member.kill()
        assert bank.overflows and bank.aborts

        bank.assign({tp: bank.add_member()})
        assert await bank.settle(lambda: bank.has_committed(bank.tps), seconds=300)
        type(bank).audit(bank)
