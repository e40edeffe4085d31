"""Each of the checker's rules, on a small history that breaks it and on one that does not."""

import json
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from benchmarks.chaos.checker import check
from benchmarks.chaos.feed import generate
from benchmarks.chaos.plan import deal
from tests.support.paths import ROOT

#: Offsets 0 and 1 of one lane, and a record on another partition that needs the second.
INPUT = [
    [0, "ledger", 0, "a", None, 0],
    [1, "ledger", 0, "a", None, 1],
    [2, "ledger", 1, "b", 1, 0],
]


class History:
    """Worker 1 holds partition 0 and worker 2 holds partition 1, from time 0."""

    def __init__(self, directory):
        self.directory = directory
        self.observed = []
        self.journals = defaultdict(list)
        self.output = []
        self.runs = Counter()
        for pid in (1, 2):
            self.observe(0, "started", pid=pid, log=f"worker-{pid}")
            self.assign(0, pid, 1, pid - 1)

    def observe(self, time, event, **fields):
        self.observed.append({"event": event, "time": time, **fields})

    def fault(self, kind, began, ended, **fields):
        self.observe(ended, "fault", kind=kind, began=began, **fields)

    def kill(self, time, pid):
        self.fault("kill", time, time, pid=pid)
        self.observe(time, "exited", pid=pid, code=-9)

    def assign(self, time, pid, generation, *partitions):
        names = " ".join(f"ledger:{number}" for number in partitions)
        self.journals[pid].append(f"assigned {time} {generation} {names}")

    def run(self, time, pid, *records, seconds=0.1, ends="done", arrives=(0.2,)):
        for record in records:
            number = self.runs[pid]
            self.runs[pid] += 1
            self.journals[pid].append(f"start {time} {number} causal {record}")
            self.journals[pid].append(f"{ends} {time + seconds} {number}")
            self.output += [(time + lag, f"{pid} {number} causal {record}\n") for lag in arrives]
            time += 0.3

    def size(self, time):
        return sum(len(line) for arrived, line in self.output if arrived <= time)

    def commit(self, time, partition, offset):
        place = {"topic": "ledger", "partition": partition, "offset": offset}
        self.observe(time, "commit", **place, delivered=self.size(time))

    def check(self, *, seconds=30, soak=False, members=2, last_commit=2):
        self.commit(seconds, 0, last_commit)
        self.commit(seconds, 1, 1)
        for tick in range(seconds * 10):
            self.observe(tick / 10, "firehose", asked=tick / 10, size=self.size(tick / 10))
        self.observe(0, "began", soak=soak)
        self.observe(seconds, "fed")
        self.observe(seconds, "ended", workers=2, members=members)
        files = {
            "input.jsonl": map(json.dumps, INPUT),
            "observed.jsonl": map(json.dumps, self.observed),
            "firehose/chaos.jsonl": [line.strip() for _, line in sorted(self.output)],
            **{f"journal/{pid}.log": lines for pid, lines in self.journals.items()},
        }
        for name, lines in files.items():
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text("".join(f"{line}\n" for line in lines))
        return check(self.directory)

    def broken(self, **options):
        return set(self.check(**options).violations)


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


@pytest.mark.parametrize("options", [{"seconds": 60}, {"members": 1}])
def test_a_worker_that_idles_or_stays_out_of_the_group_is_a_zombie(sound, options):
    assert sound.broken(**options) == {"zombie"}


@pytest.mark.parametrize("leaking", [None, 0, 1, 2, 3])
def test_a_soak_catches_a_leak_of_any_kind(sound, leaking):
    for second in range(30):
        gauges = [100 + second * (column == leaking) for column in range(4)]
        for journal in sound.journals.values():
            journal.append(f"gauges {second} {' '.join(map(str, gauges))}")
    assert sound.broken(soak=True) == (set() if leaking is None else {"growth"})


def test_the_checker_imports_nothing_of_what_it_judges():
    code = "import sys, benchmarks.chaos.checker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "benchmarks.chaos.checker.order" in modules
    assert not {"faust", "faust_ext", "aiokafka"} & set(modules)


def test_the_seed_decides_the_input_and_the_faults():
    def drawn(seed):
        return list(generate(seed, 500)), deal(seed, 30, 60)

    assert drawn(1) == drawn(1)
    assert all(one != other for one, other in zip(drawn(1), drawn(2), strict=True))
