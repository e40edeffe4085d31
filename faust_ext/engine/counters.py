"""A stage's running totals, for metrics, Faust's monitor and the check for stalls."""

#: Upper bounds, in seconds, of the buckets of ``StageCounters.runtimes``. The last has none.
RUNTIME_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


class StageCounters:
    """``Actor.prepare`` and ``Dispatcher.succeed`` add to these directly, once for each record."""

    __slots__ = (
        "conflicts",
        "filtered",
        "last_runtime",
        "runtime_total",
        "runtimes",
        "started",
        "successes",
    )

    def __init__(self) -> None:
        #: Attempts, including those that failed.
        self.started = 0
        self.successes = 0
        #: Successes for which a filter or ``flat_map`` gave the body no value.
        self.filtered = 0
        #: Under exactly-once, attempts that ran again because another changed their table keys.
        self.conflicts = 0
        #: How many successes took how long, by ``RUNTIME_BOUNDS``.
        self.runtimes = [0] * (len(RUNTIME_BOUNDS) + 1)
        self.runtime_total = 0.0
        self.last_runtime = 0.0

    @property
    def body_successes(self) -> int:
        """Successes that reached the body. Only these show that the agent works."""
        return self.successes - self.filtered

    def add_filtered(self, count: int) -> None:
        self.filtered += count

    def add_conflict(self) -> None:
        self.conflicts += 1
