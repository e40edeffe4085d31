"""Play seeded schedules of faults on the in-memory ports. The exit code is 1 if one fails."""

import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.schedules.schedule import Schedule

_COMMAND = "python -m tests.schedules"
_MAX_FAILURES = 20


def _play(seed):
    schedule = Schedule(seed)
    with tempfile.TemporaryDirectory() as directory:
        try:
            schedule.play(Path(directory))
        except Exception as error:
            return schedule, "".join(traceback.format_exception_only(error)).strip()
    return schedule, None


def main():
    parser = argparse.ArgumentParser(prog=_COMMAND, description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--processes", type=int, help="default: one for each CPU")
    parser.add_argument("--replay", type=int, metavar="SEED", help="show one, with its log")
    options = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":
        # The order of a set of partitions follows the hash of their topic's name.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
    if options.replay is not None:
        print(schedule := Schedule(options.replay), flush=True)
        with tempfile.TemporaryDirectory() as directory:
            print("Passed. These started, so many times:", schedule.play(Path(directory)))
        return

    seeds = range(options.first, options.first + options.count)
    worlds, steps, failures = Counter(), Counter(), 0
    # Staged writes hide from the garbage collector, so a group that ends with some is never freed.
    with multiprocessing.Pool(options.processes, logging.disable, maxtasksperchild=50) as pool:
        for schedule, error in pool.imap(_play, seeds, chunksize=20):
            worlds[schedule.name] += 1
            steps.update(name for name, *_ in schedule.steps)
            if error:
                print(f"{error:.400}\n  To replay: {_COMMAND} --replay {schedule.seed}", flush=True)
                if (failures := failures + 1) == _MAX_FAILURES:
                    break
    for title, counts in (("schedules", worlds), ("steps", steps)):
        print(f"{title}: {counts.total():,}")
        print(*(f"  {name}: {count:,}" for name, count in counts.most_common()), sep="\n")
    print(f"{failures} FAILED" if failures else "PASSED")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
