"""Judges a run by the files that it left. It uses the standard library and nothing else."""

from benchmarks.chaos.checker.delivery import check_commits, check_nothing_lost
from benchmarks.chaos.checker.duplicates import explain_duplicates
from benchmarks.chaos.checker.evidence import Evidence
from benchmarks.chaos.checker.growth import check_flat
from benchmarks.chaos.checker.health import check_health, check_idleness
from benchmarks.chaos.checker.order import check_causal_order, check_lane_order
from benchmarks.chaos.checker.output import check_once, check_stale_output
from benchmarks.chaos.checker.report import Report
from benchmarks.chaos.checker.tables import check_totals
from benchmarks.chaos.checker.workers import check_exits, check_owners

_CHECKS = (
    check_nothing_lost,
    check_commits,
    check_lane_order,
    check_causal_order,
    check_stale_output,
    check_once,
    check_totals,
    check_owners,
    check_exits,
    check_health,
    check_idleness,
    explain_duplicates,
)


def check(directory):
    evidence = Evidence(directory)
    report = Report(evidence)
    for each in _CHECKS:
        each(evidence, report)
    if evidence.soak:
        check_flat(evidence, report)
    return report
