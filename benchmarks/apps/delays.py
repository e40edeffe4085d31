"""An empty body for records that trickle in, which notes how long ago each was produced."""

import statistics
import time

from benchmarks.apps.meter import Stopwatch, report

_delays = []


def _percentiles():
    cuts = statistics.quantiles(_delays, n=100)
    return {"p50": cuts[49] * 1000, "p99": cuts[98] * 1000}


_tick = Stopwatch(extra=_percentiles).tick


def note_delay(value):
    if value["n"] >= 0:
        _delays.append(time.monotonic() - value["sent"])
        _tick(value["n"])
    elif value["n"] == -1:
        report("ready")
