"""Measure faust_ext beside its baselines on Apache Kafka."""

import argparse
import compileall
import contextlib
import os
import shlex
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import docs, tables
from benchmarks.results import Results
from benchmarks.rig import Rig, Unavailable
from benchmarks.suites import OPTIONAL, SUITES
from tests.support.client import KafkaClient
from tests.support.kafka import BROKER_VARIABLE, ApacheKafka, why_unavailable
from tests.support.paths import CHECKOUT

RESULTS = CHECKOUT / "benchmarks" / "results.json"


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"Suites: {', '.join(SUITES)}. Run only when named: {', '.join(OPTIONAL)}.",
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="default: all but the optional ones")
    add("--quick", action="store_true", help="tiny sizes and one round; the figures mean nothing")
    add("--rounds", type=int, help="default: 5")
    add("--only", action="append", default=[], metavar="ROW", help="run this contestant alone")
    add("--wrap", default="", metavar="COMMAND", help="run each process under, say, a profiler")
    add("--results", type=Path, metavar="FILE", help="default: benchmarks/results.json")
    add("--show", action="store_true", help="measure nothing; print the stored results")
    add("--docs", action="store_true", help="measure nothing; rewrite docs/performance.md")
    arguments = parser.parse_args()
    for name in arguments.suites:
        if name not in SUITES | OPTIONAL:
            parser.error(f"there is no suite {name!r}. {parser.epilog}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error(f"--rounds is {arguments.rounds}. Give 1 or more.")
    return arguments


def broker_address(stack):
    if address := os.environ.get(BROKER_VARIABLE):
        return address
    if reason := why_unavailable():
        sys.exit(reason)
    return stack.enter_context(ApacheKafka()).address


def run_suite(rig, name):
    print(f"\n## {name}\n", flush=True)
    began = time.monotonic()
    try:
        sections = (SUITES | OPTIONAL)[name](rig)
    except Unavailable as reason:
        print(f"Skipped: {reason}")
        return
    seconds = round(time.monotonic() - began)
    rig.results.store(name, sections, seconds=seconds)
    print("", *map(tables.render, sections), f"{name} took {seconds} s.", sep="\n\n", flush=True)


def show(results, names):
    for name, stored in results.suites.items():
        if not names or name in names:
            sections = map(tables.render, results.sections(name))
            print(f"## {name}", stored["machine"], *sections, "", sep="\n\n")


def main():
    arguments = parse_arguments()
    if arguments.show:
        show(Results(arguments.results or RESULTS), arguments.suites)
        return
    if arguments.docs:
        docs.rewrite(Results(arguments.results or RESULTS), CHECKOUT / "docs" / "performance.md")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # As pip does, and did for the baselines. Compiling at each start would cost time and memory.
    compileall.compile_dir(CHECKOUT / "faust_ext", quiet=1)
    failed = []
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="faust-ext-bench-")))
        # Trial runs stay out of the file that the docs are made from.
        trial = bool(arguments.quick or arguments.only or arguments.wrap)
        rig = Rig(
            stack.enter_context(KafkaClient(broker_address(stack))),
            scratch,
            Results(
                arguments.results or (scratch / "results.json" if trial else RESULTS), trial=trial
            ),
            quick=arguments.quick,
            rounds=arguments.rounds or (1 if arguments.quick else 5),
            only=arguments.only,
            wrap=shlex.split(arguments.wrap),
        )
        for name in arguments.suites or SUITES:
            try:
                run_suite(rig, name)
            except Exception:
                traceback.print_exc()
                failed.append(name)
    if failed:
        sys.exit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
