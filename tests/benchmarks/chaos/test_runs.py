"""Short chaos runs: faust_ext passes, and the same checker fails what deserves to fail."""

import pytest

from benchmarks.chaos.checker import check
from benchmarks.chaos.plan import Fault, Plan, deal, kinds_for
from benchmarks.chaos.run import WORKERS, run

# Each run starts brokers of its own, which is slow on a busy machine.
pytestmark = [pytest.mark.usefixtures("needs_kafka"), pytest.mark.timeout(900)]

#: Between them, the two runs have every kind of fault.
EXACTLY_ONCE = ["kill", "freeze", "broker killed", "cut off", "poison", "outage", "lost reply"]
ONLY_EXACTLY_ONCE = {"broker killed", "poison"}
KINDS = {
    "exactly_once": EXACTLY_ONCE,
    "at_least_once": [k for k in kinds_for("at_least_once") if k not in ONLY_EXACTLY_ONCE],
}


def judge(plan, directory):
    run(plan, directory)
    report = check(directory)
    print(report)
    for log in sorted(directory.glob("worker-*/worker.log")):
        for line in log.read_text(errors="replace").splitlines():
            if "[CRITICAL]" in line or "Exiting with code" in line:
                print(log.parent.name, line)
    return report


@pytest.mark.parametrize("guarantee", KINDS)
def test_every_promise_holds_under_every_kind_of_fault(guarantee, tmp_path):
    kinds = KINDS[guarantee]
    seconds = 2 * len(kinds)
    faults = deal(1, len(kinds), seconds, kinds)
    report = judge(Plan("real", 1, 300 * seconds, seconds, faults, guarantee), tmp_path)
    assert not report.violations
    assert report.faults.keys() == set(kinds)
    assert report.figures["workers that spilled"] > 0
    assert report.figures["dependencies across partitions"] > 10
    assert report.figures["table rows"] > 500
    assert {path.name[:7] for path in tmp_path.glob("worker-*/data/*/tables/*.db")} == {"on-disk"}
    assert report.figures["dead letters"] == ("poison" in kinds)


def test_the_checker_catches_stock_faust(tmp_path):
    faults = [Fault(0, "failing key", 3, "keyed"), Fault(1, "malformed", 2, "object")]
    report = judge(Plan("stock", 1, 3000, 4, faults, brokers=1, patience=10), tmp_path)
    assert {"lost", "early commit", "lane order"} <= report.violations.keys()


def test_the_checker_catches_deliberate_bugs(tmp_path):
    stuck = Fault(0, "failing key", 8, "keyed", after_failure=True)
    faults = [stuck, *[Fault(0, "term", 3, after_failure=True)] * WORKERS]
    report = judge(Plan("broken", 1, 3000, 3, faults, brokers=1), tmp_path)
    assert {"lost", "early commit", "lane order", "low total"} <= report.violations.keys()
