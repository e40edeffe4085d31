"""The stopwatch inside every measured process. It needs the standard library only."""

import json
import os
import resource
import time
from pathlib import Path

JOB = json.loads(os.environ["BENCH_JOB"])

_RECORDS_BETWEEN_LOOKS = 100


def report(name, **figures):
    """Hand figures to the benchmark, whole or not at all."""
    path = Path(JOB["directory"], f"{name}.json")
    path.with_suffix(".tmp").write_text(json.dumps({**figures, "pid": os.getpid()}))
    path.with_suffix(".tmp").replace(path)


def footprint():
    status = Path("/proc/self/status")
    if not status.exists():  # macOS, where ru_maxrss is in bytes
        return {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}
    # On Linux ru_maxrss starts at the parent's size.
    fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
    return {"memory": int(fields["VmHWM"].split()[0]) / 1024, "threads": int(fields["Threads"])}


class Stopwatch:
    """Runs from `start` or the first tick to the last record's tick, or to the time cap.

    With a `warm_up` in the job, it starts that many seconds after the first tick.
    `extra()` adds figures to the report, and `then()` is called once that is written.
    """

    def __init__(self, *, extra=dict, then=dict, stop_by_itself=True):
        self.count = self._checksum = self._untimed = self._out_of_order = 0
        self._next_of_key = [0] * JOB.get("keys", 0)
        self._warm_at = None
        self._look_at = 1 if stop_by_itself else None
        self._began = self._cpu_began = None
        self._extra, self._then = extra, then

    def start(self):
        if self._began is None:
            self._began, self._cpu_began = time.monotonic(), time.process_time()
            self._untimed = self.count

    def tick(self, n):
        """What every body calls, at the end of the record numbered n."""
        self.count += 1
        self._checksum += n
        if self.count == self._look_at:
            self._look()

    def tick_in_order(self, value):
        """`tick`, and a check that the record is the next of its key."""
        key, place = value["k"], value["i"]
        if self._next_of_key[key] != place:
            self._out_of_order += 1
        self._next_of_key[key] = place + 1
        self.count += 1
        self._checksum += value["n"]
        if self.count == self._look_at:
            self._look()

    def _look(self):
        now, records = time.monotonic(), JOB["records"]
        self._warm_at = self._warm_at or now + JOB.get("warm_up", 0)
        if now >= self._warm_at or self.count >= records // 2:
            self.start()
        if self.count < records and now - (self._began or now) < JOB["cap"]:
            self._look_at = min(self.count + _RECORDS_BETWEEN_LOOKS, records)
        else:
            self.stop()

    def stop(self):
        report(
            "run",
            began=self._began,
            seconds=time.monotonic() - self._began,
            cpu_seconds=time.process_time() - self._cpu_began,
            records=self.count,
            timed=self.count - self._untimed,
            checksum=self._checksum,
            out_of_order=self._out_of_order,
            **footprint(),
            **self._extra(),
        )
        self._then()
