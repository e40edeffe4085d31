"""Each of the checker's rules, on a small history that breaks it and on one that does not."""

import subprocess
import sys

import pytest

from benchmarks.chaos.facts import BY_ACCOUNT, DEAD_LETTERS, RECEIPTS, TABLES, forwarded_id
from benchmarks.chaos.feed import generate
from benchmarks.chaos.plan import Plan, deal
from tests.benchmarks.chaos.history import History
from tests.support.paths import ROOT


@pytest.fixture
def history(tmp_path):
    return History(tmp_path)


@pytest.fixture
def sound(history):
    history.run(1, 1, 0, 1)
    history.run(2, 2, 2)
    return history


def test_a_sound_history_passes(sound):
    assert sound.broken() == set()


@pytest.mark.parametrize("how", [{"ends": "failed"}, {"arrives": ()}])
def test_a_committed_record_must_be_done_and_delivered(history, how):
    history.run(1, 1, 0, 1)
    history.run(2, 2, 2, **how)
    assert history.broken() == {"lost", "early commit"}


def test_everything_must_be_committed_in_the_end(sound):
    assert sound.broken(last_commit=1) == {"unfinished"}


def test_a_run_that_gave_up_on_a_fault_fails_even_if_its_workers_caught_up(sound):
    sound.observe(3, "undealt", kind="kill")
    assert sound.broken() == {"unfinished"}


@pytest.mark.parametrize("time", [1.05, 1.15])
def test_an_early_commit_is_caught_even_if_the_record_finishes_later(sound, time):
    sound.commit(time, 0, 1)
    assert sound.broken() == {"early commit"}


def test_a_commit_may_not_go_back(sound):
    sound.commit(3, 0, 2)
    sound.commit(4, 0, 1)
    assert sound.broken() == {"backward commit"}


@pytest.mark.parametrize(("records", "seconds"), [((1, 0), 0.1), ((0, 1), 0.5)])
def test_a_lane_may_not_swap_or_overlap(history, records, seconds):
    history.run(1, 1, *records, seconds=seconds)
    history.run(5, 2, 2)
    assert history.broken() == {"lane order"}


def test_a_rerun_must_take_the_rest_of_its_lane_along(sound):
    sound.kill(2, 1)
    sound.assign(8, 2, 2, 0, 1)
    sound.run(9, 2, 0)
    assert sound.broken() == {"lane order"}


@pytest.mark.parametrize("time", [1, 3])
def test_a_dependency_must_be_done_and_delivered_first(history, time):
    history.run(1, 1, 0, 1, arrives=(4,))
    history.run(time, 2, 2)
    assert history.broken() == {"causal order"}


@pytest.mark.parametrize(
    ("killed", "at", "explained"), [(1, 2, True), (1, 15, False), (None, None, False)]
)
def test_only_a_fault_that_stopped_a_commit_explains_a_rerun(sound, killed, at, explained):
    if killed:
        sound.kill(at, killed)
    sound.fault("freeze", 2, 10, pid=2)
    sound.assign(20, 2, 2, 0, 1)
    sound.run(21, 2, 0, 1)
    report = sound.check()
    assert report.reruns == ({"kill": 2} if explained else {})
    assert report.violations == ({} if explained else {"unexplained duplicate": 2})


@pytest.mark.parametrize(("commits", "broken"), [([5], set()), ([2, 3], {"unexplained duplicate"})])
def test_a_slow_commit_lets_a_later_kill_explain_a_rerun(sound, commits, broken):
    for time in commits:
        sound.commit(time, 0, 0)
    sound.kill(6, 1)
    sound.assign(20, 2, 2, 0, 1)
    sound.run(21, 2, 0, 1)
    assert sound.broken() == broken


def test_a_join_explains_no_rerun(sound):
    sound.fault("join", 4, 5)
    sound.assign(5, 2, 2, 0, 1)
    sound.run(6, 2, 0, 1)
    assert sound.broken() == {"unexplained duplicate"}


@pytest.mark.parametrize(("began", "broken"), [(2, set()), (10, {"unexplained duplicate"})])
def test_only_a_lost_reply_explains_a_resend(history, began, broken):
    history.run(1, 1, 0, 1)
    history.run(2, 2, 2, arrives=(0.2, 3))
    history.fault("lost reply", began, began + 1)
    assert history.broken() == broken


@pytest.mark.parametrize(
    ("frozen", "time", "broken"),
    [
        (True, 12, set()),
        (True, 20, {"zombie"}),
        (False, 12, {"wrong owner", "unexplained duplicate"}),
    ],
)
def test_a_former_owner_is_excused_only_just_after_it_wakes(history, frozen, time, broken):
    if frozen:
        history.fault("freeze", 1, 12, pid=1)
    history.assign(7, 2, 2, 0, 1)
    history.run(8, 2, 0, 1, 2)
    history.run(time, 1, 0)
    report = history.check()
    assert set(report.violations) == broken
    assert report.figures["runs begun by a former owner"] == 1


@pytest.mark.parametrize(("code", "broken"), [(70, set()), (0, {"wrong exit"}), (None, {"zombie"})])
def test_a_fatal_error_must_end_its_worker_with_code_70(sound, code, broken):
    sound.journals[1].append("fatal 3 MemoryError")
    if code is not None:
        sound.observe(4, "exited", pid=1, code=code)
    assert sound.broken() == broken


@pytest.mark.parametrize(
    ("note", "code", "broken"),
    [
        (None, 70, {"needless exit"}),
        (None, 0, {"needless exit"}),
        ("poisoned 3 raises", 70, set()),
        ("poisoned 3 kills", -9, set()),
    ],
)
def test_trouble_outside_the_worker_is_no_reason_to_exit(sound, note, code, broken):
    sound.fault("broker frozen", 2, 10)
    sound.fault("outage", 2, 10)
    sound.journals[1] += [note] if note else []
    sound.observe(4, "exited", pid=1, code=code)
    assert sound.broken() == broken


def test_a_worker_that_stays_out_of_the_group_is_a_zombie(sound):
    assert sound.broken(members=1) == {"zombie"}


@pytest.mark.parametrize(("outage", "broken"), [(0, {"zombie"}), (20, set())])
def test_a_worker_that_idles_while_a_record_waits_is_a_zombie(history, outage, broken):
    history.fault("outage", 10, 10 + outage)
    history.run(1, 1, 0, 1)
    history.run(55, 2, 2)
    assert history.broken(seconds=60) == broken


@pytest.mark.parametrize(("child_runs", "broken"), [(55, set()), (95, {"zombie"})])
def test_a_worker_does_not_idle_while_its_record_waits_for_a_parent(history, child_runs, broken):
    history.fault("outage", 0, 50, pid=1)
    history.run(50, 1, 0, 1)
    history.run(child_runs, 2, 2)
    assert history.broken(seconds=100) == broken


@pytest.mark.parametrize(
    ("assigned", "busy", "tried", "broken"),
    [
        (12, True, False, set()),
        (12, False, False, {"false health"}),
        (12, True, True, {"false health"}),
        (2, True, False, {"false health"}),
    ],
)
def test_just_after_a_rebalance_a_record_may_queue_behind_another_partitions(
    history, assigned, busy, tried, broken
):
    history.assign(assigned, 2, 2, 0, 1)
    history.assign(assigned, 1, 2)
    history.run(14 if busy else 21, 2, 0, 1)
    if tried:
        history.run(16, 2, 2, ends="failed", arrives=())
    history.run(25, 2, 2)
    history.observe(20, "health", pid=2, asked=20, status="ok")
    assert history.broken() == broken


@pytest.mark.parametrize(
    ("fed", "status", "excuse", "broken"),
    [
        (0, "ok", None, {"false health"}),
        (0, "degraded", None, set()),
        (15, "ok", None, set()),
        (0, "ok", "frozen", set()),
        (0, "ok", "recovering", set()),
    ],
)
def test_health_may_not_say_ok_while_a_record_waits_and_nothing_moves(
    history, fed, status, excuse, broken
):
    history.input[2][-1] = fed
    if excuse == "frozen":
        history.fault("freeze", 5, 15, pid=2)
    elif excuse == "recovering":
        history.journals[2].append("recovered 11 500")
    history.assign(12, 2, 2, 1)  # a rebalance resets no clock
    history.run(1, 1, 0, 1)
    history.run(25, 2, 2)
    history.observe(20, "health", pid=2, asked=20, status=status)
    history.observe(20, "health", pid=1, asked=20, status="ok")
    assert history.broken() == broken


def test_a_thread_holds_its_lane_until_it_ends(history):
    history.run(1, 1, 0, ends="failed", arrives=())
    history.journals[1].append("thread 4 0")
    history.run(3, 1, 0, 1)
    history.run(5, 2, 2)
    assert history.broken() == {"lane order"}


def test_a_thread_may_not_outlast_its_workers_hold_on_the_partition(history):
    history.run(1, 1, 0, ends="failed", arrives=())
    history.journals[1].append("thread 4 0")
    history.assign(3, 2, 2, 0, 1)
    history.run(3.5, 2, 0, 1, 2)
    assert history.broken() == {"wrong owner"}


@pytest.mark.parametrize(
    ("order", "exactly_once", "broken"),
    [
        ("new 0, new 1", True, set()),
        ("old 0, new 0, new 1", False, set()),
        ("old 0, new 0, new 1", True, {"not once"}),
        ("new 0, new 1, old 0", False, {"stale output"}),
        ("new 1, new 0", False, {"stale output"}),
        ("new 0", False, {"lost"}),
    ],
)
def test_a_keys_output_in_kafka_must_end_on_its_newest(tmp_path, order, exactly_once, broken):
    history = History(tmp_path, "keyed")
    lines = {"old 0": history.run(1, 1, 0)[0]}
    history.kill(2, 1)
    history.assign(8, 2, 2, 0, 1)
    lines["new 0"], lines["new 1"], other = history.run(9, 2, 0, 1, 2)
    history.run(9, 2, 0, 1, 2, agent="plain")
    history.topics[RECEIPTS] = [(0, 0, None, line) for line in map(lines.get, order.split(", "))]
    history.topics[RECEIPTS].append((1, 0, "b", other))
    assert history.broken(exactly_once=exactly_once) == broken


@pytest.mark.parametrize(("fault", "broken"), [("freeze", set()), ("cut off", {"stale output"})])
def test_only_a_write_that_a_freeze_held_up_may_land_late_in_the_database(tmp_path, fault, broken):
    history = History(tmp_path, "batch")
    history.run(1, 1, 0, arrives=(11,))
    history.fault(fault, 1.1, 12, pid=1)
    history.assign(8, 2, 2, 0, 1)
    history.run(9, 2, (0, 1, 2))
    assert history.broken() == broken


@pytest.mark.parametrize(
    ("poison", "letters", "broken"),
    [(True, 1, set()), (True, 0, {"lost"}), (False, 1, {"needless dead letter"})],
)
def test_a_poison_record_and_no_other_must_be_dead_lettered(tmp_path, poison, letters, broken):
    history = History(tmp_path, "batch")
    history.run(1, 1, (0, 1))
    if poison:
        history.input[2][3]["poison"] = "kills"
    else:
        history.run(2, 2, 2)
    history.topics[DEAD_LETTERS] = [(0, 0, "b", {"id": 2})] * letters
    assert history.broken() == broken


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    ("row", "exactly_once", "broken"),
    [
        ([7, 7], True, set()),
        ([14, 7], False, set()),
        ([14, 7], True, {"high total"}),
        ([14, 14], False, {"high total"}),
        ([0, 0], False, {"low total"}),
        ([14, 0], False, {"low total"}),
    ],
)
def test_a_total_is_never_low_and_is_exact_under_exactly_once(
    sound, table, row, exactly_once, broken
):
    payment = {"id": 3, "key": "k", "amount": 7}
    sound.input.append(["payments", 0, None, payment, None, 0, 0])
    sound.topics[BY_ACCOUNT] = [(0, 0, "k", payment)]
    sound.journals[1].append(f"assigned 3 2 {BY_ACCOUNT}:0")
    sound.run(4, 1, forwarded_id(0, 0), agent="tally", arrives=())
    for topic in ("payments", BY_ACCOUNT):
        sound.commit(5, 0, 1, topic)
    for name in TABLES:
        sound.topics[name] = [
            (0, 0, '"k"', [1, 1]),
            (0, 1, '"k"', row if name == table else [7, 7]),
        ]
    assert sound.broken(exactly_once=exactly_once) == broken


@pytest.mark.parametrize("leaking", [None, 0, 1, 2, 3, 4])
def test_a_soak_catches_a_leak_of_any_kind(sound, leaking):
    for second in range(30):
        gauges = [100 + second * (column == leaking) for column in range(5)]
        for journal in sound.journals.values():
            journal.append(f"gauges {second} {' '.join(map(str, gauges))}")
    assert sound.broken(soak=True) == (set() if leaking is None else {"growth"})


@pytest.mark.parametrize(("leaked", "broken"), [(0, set()), (4, {"growth"})])
def test_a_soak_tells_leaked_handles_from_those_that_are_given_back(sound, leaked, broken):
    for second in range(30):
        handles = 60 if second < 10 else 60 + leaked + 14 * (second % 4 > 0)
        for journal in sound.journals.values():
            journal.append(f"gauges {second} 100 100 100 {handles} 100")
    assert sound.broken(soak=True) == broken


def test_the_checker_imports_nothing_of_what_it_judges():
    code = "import sys, benchmarks.chaos.checker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "benchmarks.chaos.checker.order" in modules
    assert not {"faust", "faust_ext", "aiokafka"} & set(modules)


def test_the_seed_decides_the_input_and_the_faults():
    def drawn(seed):
        faults = deal(seed, 30, 60)
        return list(generate(Plan("real", seed, 500, 60, faults))), faults

    assert drawn(1) == drawn(1)
    assert all(one != other for one, other in zip(drawn(1), drawn(2), strict=True))
