"""Prometheus metrics, read from the worker's snapshots. No label holds a record's key."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from faust_ext.engine.counters import RUNTIME_BOUNDS
from faust_ext.errors import ConfigurationError
from faust_ext.monitoring.status import FlowStatus, Status, true_lag
from faust_ext.sinks.stats import COUNTERS, GAUGES

# prometheus_client is an optional extra, so it is imported only where it is used.
if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry
    from prometheus_client.core import Metric as MetricFamily

PREFIX = "faust_ext_"

Source = Callable[[], Status | None]


class Metric(NamedTuple):
    """What Prometheus is told about one metric."""

    kind: str
    #: Every metric has the label ``app`` too.
    labels: tuple[str, ...]
    help: str


_STAGE, _PARTITION = ("agent", "stage"), ("topic", "partition")

METRICS = {
    "live": Metric("gauge", (), "1 unless the worker has failed."),
    "ready": Metric("gauge", (), "1 while the worker is in its group and running records."),
    "health": Metric("gauge", ("status",), "1 for the present status: ok, degraded or failed."),
    "snapshot_age_seconds": Metric("gauge", (), "Age of all other metrics; normally under 1."),
    "records_total": Metric(
        "counter",
        (*_STAGE, "outcome"),
        "Records that succeeded, were skipped or dead_lettered, and attempts that failed.",
    ),
    "conflicts_total": Metric(
        "counter", _STAGE, "Under exactly-once, attempts that lost a table key to another record."
    ),
    "handler_seconds": Metric("histogram", _STAGE, "Time of each successful attempt."),
    "running_records": Metric("gauge", _STAGE, "Records that the body has in hand."),
    "unfinished_records": Metric("gauge", _STAGE, "Records fetched and not done, on disk too."),
    "parked_keys": Metric("gauge", _STAGE, "Keys whose first record is out of attempts."),
    "retrying_keys": Metric("gauge", _STAGE, "Keys whose first record has attempts left."),
    "quarantined_records": Metric(
        "gauge", _STAGE, "Records that have ended `max_crashes` workers and are not done."
    ),
    "paused_keys": Metric("gauge", _STAGE, "Paused keys that have a record waiting."),
    "causal_waiting_records": Metric("gauge", _STAGE, "Records waiting for a causal position."),
    "broken_chains": Metric("gauge", _STAGE, "Causal chains held by a record that was given up."),
    "agent_paused": Metric("gauge", _STAGE, "1 while an operator has paused the agent."),
    "outage": Metric("gauge", _STAGE, "1 while a dependency is down and only probes start."),
    "outage_seconds": Metric(
        "gauge", _STAGE, "Length of that outage or else of the oldest key's own. 0 with neither."
    ),
    "throttled_rate": Metric(
        "gauge", _STAGE, "Starts a second that `Throttled` has led to. +Inf while it sets none."
    ),
    "postponed_keys": Metric(
        "gauge", (*_STAGE, "reason"), "Keys that wait, by reason: outage, throttled or delayed."
    ),
    "postponed_attempts_total": Metric(
        "counter", (*_STAGE, "reason"), "Attempts that ended for those reasons, and did not count."
    ),
    "lag_records": Metric("gauge", _PARTITION, "True lag: unfinished and unfetched records."),
    "blocked_records": Metric(
        "gauge", _PARTITION, "The true lag that waits behind stuck keys, a stopped agent or a sink."
    ),
    "runnable_records": Metric(
        "gauge", _PARTITION, "The rest of the true lag. Scale on this, not on the lag."
    ),
    "oldest_unfinished_seconds": Metric(
        "gauge", _PARTITION, "Age of the record at the committed offset, or 0 if all is done."
    ),
    "deleted_records_total": Metric(
        "counter",
        _PARTITION,
        "Records that Kafka deleted before they ran. Gaps among their offsets count too, and "
        "after a restart some of a backlog on disk may be missed.",
    ),
    "checkpoint_chars": Metric("gauge", _PARTITION, "Length of the last commit's metadata."),
    "fetching_paused": Metric("gauge", _PARTITION, "1 while the buffer limits hold fetching."),
    "spill_bytes": Metric("gauge", (), "Disk in use for records that wait."),
    "spill_limit_bytes": Metric("gauge", (), "The setting `ext_max_spill_bytes`."),
    **{f"sink_{n}_total": Metric("counter", ("sink",), text) for n, text in COUNTERS.items()},
    **{f"sink_{n}": Metric("gauge", ("sink",), text) for n, text in GAUGES.items()},
}


def _samples(status: Status) -> Iterator[tuple[str, tuple[str, ...], float]]:
    """The name, labels and value of every counter and gauge."""
    health = status["health"]
    yield "live", (), health["live"]
    yield "ready", (), health["ready"]
    for name in ("ok", "degraded", "failed"):
        yield "health", (name,), health["status"] == name
    yield "snapshot_age_seconds", (), status["age"]
    yield "spill_bytes", (), status["spill"]["bytes"]
    yield "spill_limit_bytes", (), status["spill"]["limit"]
    for agent in status["agents"]:
        for stage in agent["stages"]:
            labels = agent["name"], stage["name"]
            outcomes = stage["outcomes"]
            yield "records_total", (*labels, "succeeded"), outcomes["succeeded"]
            yield "records_total", (*labels, "failed"), outcomes["failed"]
            yield "records_total", (*labels, "skipped"), outcomes["skipped"]
            yield "records_total", (*labels, "dead_lettered"), outcomes["dead_lettered"]
            yield "conflicts_total", labels, stage["conflicts"]
            yield "running_records", labels, stage["running"]
            yield "unfinished_records", labels, stage["unfinished"]
            yield "parked_keys", labels, stage["parked"]
            yield "retrying_keys", labels, stage["retrying"]
            yield "quarantined_records", labels, stage["quarantined"]
            yield "paused_keys", labels, stage["paused"]
            yield "causal_waiting_records", labels, stage["causal"]
            yield "broken_chains", labels, stage["broken_chains"]
            yield from _flow_samples(stage["flow"], labels)
    for partition in status["partitions"]:
        labels = partition["topic"], str(partition["partition"])
        lag, blocked = true_lag(partition), partition["blocked"]
        yield "lag_records", labels, lag
        yield "blocked_records", labels, blocked
        yield "runnable_records", labels, lag - blocked
        yield "oldest_unfinished_seconds", labels, partition["oldest_age"] or 0
        yield "checkpoint_chars", labels, partition["checkpoint_chars"]
        yield "fetching_paused", labels, not partition["fetching"]
    for loss in status["deleted"]:
        yield "deleted_records_total", (loss["topic"], str(loss["partition"])), loss["records"]
    # Two sinks may write to one stream, and Prometheus refuses a series that comes twice.
    sinks: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for sink in status["sinks"]:
        sinks[sink["name"]].update(sink["stats"])
    for sink_name, stats in sinks.items():
        yield from ((f"sink_{name}_total", (sink_name,), stats[name]) for name in COUNTERS)
        yield from ((f"sink_{name}", (sink_name,), stats[name]) for name in GAUGES)


def _flow_samples(
    flow: FlowStatus, labels: tuple[str, ...]
) -> Iterator[tuple[str, tuple[str, ...], float]]:
    yield "agent_paused", labels, flow["paused"]
    yield "outage", labels, flow["outage"]
    yield "outage_seconds", labels, flow["outage_seconds"]
    rate = flow["throttled_rate"]
    yield "throttled_rate", labels, math.inf if rate is None else rate
    for reason in ("outage", "throttled", "delayed"):
        yield "postponed_keys", (*labels, reason), flow["waiting"][reason]
        yield "postponed_attempts_total", (*labels, reason), flow["attempts"][reason]


def _handler_times(
    status: Status,
) -> Iterator[tuple[tuple[str, ...], list[tuple[str, int]], float]]:
    """The labels, cumulative buckets and sum of each stage's ``handler_seconds``."""
    bounds = [*map(str, RUNTIME_BOUNDS), "+Inf"]
    for agent in status["agents"]:
        for stage in agent["stages"]:
            buckets = list(zip(bounds, accumulate(stage["runtimes"]), strict=True))
            yield (agent["name"], stage["name"]), buckets, stage["runtime_total"]


def _require_prometheus() -> None:
    try:
        import prometheus_client.core  # noqa: F401
    except ImportError as error:
        raise ConfigurationError(
            "Metrics need prometheus_client. Install faust_ext with its 'prometheus' extra."
        ) from error


class Collector:
    """Turns the latest status into Prometheus's metric families. Any thread may collect."""

    def __init__(self, source: Source) -> None:
        _require_prometheus()
        self._source = source

    def collect(self) -> list["MetricFamily"]:
        from prometheus_client import core

        if (status := self._source()) is None:
            return []
        families: list[MetricFamily] = []
        samples = defaultdict(list)
        for name, labels, value in _samples(status):
            samples[name].append(((status["app"], *labels), float(value)))
        for name, metric in METRICS.items():
            label_names = ("app", *metric.labels)
            if metric.kind == "histogram":
                times = core.HistogramMetricFamily(PREFIX + name, metric.help, labels=label_names)
                for labels, buckets, total in _handler_times(status):
                    times.add_metric((status["app"], *labels), buckets, total)
                families.append(times)
            else:
                kind = (
                    core.GaugeMetricFamily if metric.kind == "gauge" else core.CounterMetricFamily
                )
                family = kind(PREFIX + name, metric.help, labels=label_names)
                for labels, value in samples[name]:
                    family.add_metric(labels, value)
                families.append(family)
        return families


def register(source: Source, registry: "CollectorRegistry | None" = None) -> None:
    collector = Collector(source)
    from prometheus_client import REGISTRY

    (REGISTRY if registry is None else registry).register(collector)


def exposition(source: Source) -> tuple[bytes, str]:
    """The body and content type of a scrape."""
    collector = Collector(source)
    from prometheus_client import generate_latest

    return generate_latest(collector), "text/plain; version=0.0.4; charset=utf-8"
