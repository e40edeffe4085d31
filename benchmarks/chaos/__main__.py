"""`python -m benchmarks.chaos`: run, check and report. The exit code is 1 if a check fails."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.checker import check
from benchmarks.chaos.plan import Plan, deal, kinds_for
from benchmarks.chaos.run import run
from tests.support.kafka import why_unavailable

_FULL = {"records": 1_000_000, "faults": 52, "seconds": 250}
_SOAK = {"records": 2_000_000, "faults": 120, "seconds": 3600}
_GUARANTEES = ("at_least_once", "exactly_once")
_APPS = ("real", "stock", "release", "ledger_bug", "broken")


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--app", choices=_APPS, default="real", help="all but real must fail")
    parser.add_argument("--guarantee", choices=_GUARANTEES, help="default: one run in each")
    parser.add_argument("--soak", action="store_true", help="keep workers alive and judge growth")
    for name in _FULL:
        sizes = f"of each run; default {_FULL[name]}, or {_SOAK[name]} in a soak"
        parser.add_argument(f"--{name}", type=_positive, help=sizes)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--keep", type=Path, metavar="DIR", help="a new directory for the evidence")
    where.add_argument("--check", type=Path, metavar="DIR", help="only check earlier runs")
    options = parser.parse_args()
    if options.app != "real" and options.guarantee == "exactly_once":
        parser.error(f"--app {options.app} runs only at least once. Leave --guarantee out.")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Give --keep a new directory.")
    if options.check and not _runs_in(options.check):
        parser.error(f"{options.check} holds no run. Give --check a directory that one has left.")
    return options


def _runs_in(directory):
    return sorted(path.parent for path in directory.glob("**/observed.jsonl"))


def _plans(options):
    defaults = _SOAK if options.soak else _FULL
    records, count, seconds = (getattr(options, name) or size for name, size in defaults.items())
    guarantees = _GUARANTEES if options.app == "real" else _GUARANTEES[:1]
    for guarantee in [options.guarantee] if options.guarantee else guarantees:
        faults = deal(options.seed, count, seconds, kinds_for(guarantee, soak=options.soak))
        yield Plan(
            options.app, options.seed, records, seconds, faults, guarantee, soak=options.soak
        )


def _passes(directory):
    report = check(directory)
    print(report, flush=True)
    return not report.violations


def main():
    options = _parse()
    if options.check:
        sys.exit(False in [_passes(each) for each in _runs_in(options.check)])
    if reason := why_unavailable():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = (options.keep or Path(tempfile.mkdtemp(prefix="faust-ext-chaos-"))).resolve()
    passed = True
    for plan in _plans(options):
        directory = root / plan.guarantee
        print(f"Seed {plan.seed}, {plan.seconds} s or more, evidence in {directory}", flush=True)
        run(plan, directory)
        passed &= _passes(directory)
    if not passed:
        sys.exit(1)
    if not options.keep:
        shutil.rmtree(root)


if __name__ == "__main__":
    main()
