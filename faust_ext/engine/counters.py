"""A stage's running totals, for metrics, Faust's monitor and the check for stalls."""

from bisect import bisect_right

#: Upper bounds, in seconds, of the buckets of ``StageCounters.runtimes``. The last has none.
RUNTIME_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


class StageCounters:
    """Hot path: others add to ``started`` and ``recent`` directly, once for each record."""

    __slots__ = (
        "_tallied",
        "conflicts",
        "filtered",
        "last_runtime",
        "recent",
        "runtime_total",
        "runtimes",
        "started",
    )

    def __init__(self) -> None:
        #: Attempts, including those that failed.
        self.started = 0
        #: How long each success since the last ``tally`` took.
        self.recent: list[float] = []
        self._tallied = 0
        #: Successes for which a filter or ``flat_map`` gave the body no value.
        self.filtered = 0
        #: Under exactly-once, attempts that ran again because another changed their table keys.
        self.conflicts = 0
        #: As of the last ``tally``: how many successes took how long, by ``RUNTIME_BOUNDS``.
        self.runtimes = [0] * (len(RUNTIME_BOUNDS) + 1)
        self.runtime_total = 0.0
        self.last_runtime = 0.0

    @property
    def successes(self) -> int:
        return self._tallied + len(self.recent)

    @property
    def body_successes(self) -> int:
        """Successes that reached the body. Only these show that the agent works."""
        return self.successes - self.filtered

    def tally(self) -> None:
        """Move ``recent`` into the totals. Call it often."""
        if not (recent := self.recent):
            return
        self.recent, self.last_runtime = [], recent[-1]
        self._tallied += len(recent)
        self.runtime_total += sum(recent)
        if max(recent) > RUNTIME_BOUNDS[0]:  # otherwise all are in one bucket, in any order
            recent.sort()
        below = 0
        for bucket, bound in enumerate(RUNTIME_BOUNDS):
            within = bisect_right(recent, bound)
            self.runtimes[bucket] += within - below
            below = within
        self.runtimes[-1] += len(recent) - below

    def add_filtered(self, count: int) -> None:
        self.filtered += count

    def add_conflict(self) -> None:
        self.conflicts += 1
