"""Short chaos runs: faust_ext passes, and the same checker fails what deserves to fail."""

import pytest

from benchmarks.chaos.checker import check
from benchmarks.chaos.plan import KINDS, Fault, Plan, deal
from benchmarks.chaos.run import WORKERS, run

# Each run starts a broker of its own, which is slow on a busy machine.
pytestmark = [pytest.mark.usefixtures("needs_kafka"), pytest.mark.timeout(600)]


def judge(plan, directory):
    run(plan, directory)
    report = check(directory)
    print(report)
    for log in sorted(directory.glob("worker-*/worker.log")):
        for line in log.read_text(errors="replace").splitlines():
            if "[CRITICAL]" in line or "Exiting with code" in line:
                print(log.parent.name, line)
    return report


def test_every_promise_holds_under_every_kind_of_fault(tmp_path):
    report = judge(Plan("real", 1, 12_000, 36, deal(1, len(KINDS), 30)), tmp_path)
    assert not report.violations
    assert report.faults.keys() == KINDS.keys()
    assert report.figures["workers that spilled"] > 0
    assert report.figures["dependencies across partitions"] > 500


def test_the_checker_catches_stock_faust(tmp_path):
    faults = [Fault(0, "failing key", 3, "keyed"), Fault(1, "malformed", 2, "object")]
    report = judge(Plan("stock", 1, 3000, 4, faults, patience=10), tmp_path)
    assert {"lost", "early commit", "lane order"} <= report.violations.keys()


def test_the_checker_catches_a_ledger_that_overlooks_one_record(tmp_path):
    stuck = Fault(0, "failing key", 8, "keyed", after_failure=True)
    faults = [stuck, *[Fault(0, "term", 3, after_failure=True)] * WORKERS]
    report = judge(Plan("ledger_bug", 1, 1000, 3, faults), tmp_path)
    assert {"lost", "early commit", "lane order"} <= report.violations.keys()
