"""Prometheus metrics, read from the worker's snapshots. No label holds a record's key."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from faust_ext.engine.stage import RUNTIME_BOUNDS
from faust_ext.errors import ConfigurationError
from faust_ext.sinks.stats import COUNTERS, GAUGES

PREFIX = "faust_ext_"

Source = Callable[[], dict[str, Any] | None]


class Metric(NamedTuple):
    kind: str
    #: Every metric has the label ``app`` too.
    labels: tuple[str, ...]
    help: str


_STAGE, _PARTITION = ("agent", "stage"), ("topic", "partition")

METRICS = {
    "live": Metric("gauge", (), "1 unless the worker has failed."),
    "ready": Metric("gauge", (), "1 while the worker is in its group and running records."),
    "health": Metric("gauge", ("status",), "1 for the present status: ok, degraded or failed."),
    "snapshot_age_seconds": Metric("gauge", (), "Age of the figures below; normally under 1."),
    "records_total": Metric(
        "counter",
        (*_STAGE, "outcome"),
        "Records that succeeded, were skipped or dead_lettered, and attempts that failed.",
    ),
    "handler_seconds": Metric("histogram", _STAGE, "Time of each successful attempt."),
    "running_records": Metric("gauge", _STAGE, "Records that the body has in hand."),
    "unfinished_records": Metric("gauge", _STAGE, "Records fetched and not done, on disk too."),
    "parked_keys": Metric("gauge", _STAGE, "Keys whose first record is out of attempts."),
    "retrying_keys": Metric("gauge", _STAGE, "Keys whose first record has attempts left."),
    "paused_keys": Metric("gauge", _STAGE, "Paused keys that have a record waiting."),
    "causal_waiting_records": Metric("gauge", _STAGE, "Records waiting for a causal position."),
    "broken_chains": Metric("gauge", _STAGE, "Causal chains held by a record that was given up."),
    "lag_records": Metric("gauge", _PARTITION, "True lag: unfinished and unfetched records."),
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

_STAGE_GAUGES = {
    "running_records": "running",
    "unfinished_records": "unfinished",
    "parked_keys": "parked",
    "retrying_keys": "retrying",
    "paused_keys": "paused",
    "causal_waiting_records": "causal",
    "broken_chains": "broken_chains",
}


def _samples(status: dict[str, Any]) -> Iterator[tuple[str, tuple[str, ...], Any]]:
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
            yield "handler_seconds", labels, stage
            for outcome, count in stage["outcomes"].items():
                yield "records_total", (*labels, outcome), count
            for name, field in _STAGE_GAUGES.items():
                yield name, labels, stage[field]
    for partition in status["partitions"]:
        labels = partition["topic"], str(partition["partition"])
        held = [r["running"] + r["delivering"] + r["waiting"] for r in partition["readers"]]
        yield "lag_records", labels, max(held, default=0) + partition["unfetched"]
        yield "oldest_unfinished_seconds", labels, partition["oldest_age"] or 0
        yield "checkpoint_chars", labels, partition["checkpoint_chars"]
        yield "fetching_paused", labels, not partition["fetching"]
    for loss in status["deleted"]:
        yield "deleted_records_total", (loss["topic"], str(loss["partition"])), loss["records"]
    # Two sinks may feed one stream, and Prometheus refuses a series that comes twice.
    sinks: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for sink in status["sinks"]:
        sinks[sink["name"]].update(sink["stats"])
    for sink_name, stats in sinks.items():
        yield from ((f"sink_{name}_total", (sink_name,), stats[name]) for name in COUNTERS)
        yield from ((f"sink_{name}", (sink_name,), stats[name]) for name in GAUGES)


def _prometheus() -> Any:
    try:
        import prometheus_client.core
    except ImportError as error:
        raise ConfigurationError(
            "Metrics need prometheus_client. Install faust_ext with its 'prometheus' extra."
        ) from error
    return prometheus_client


class Collector:
    """Any thread may collect."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._core = _prometheus().core

    def collect(self) -> list[Any]:
        if (status := self._source()) is None:
            return []
        kinds = {
            "counter": self._core.CounterMetricFamily,
            "gauge": self._core.GaugeMetricFamily,
            "histogram": self._core.HistogramMetricFamily,
        }
        families = {
            name: kinds[metric.kind](PREFIX + name, metric.help, labels=("app", *metric.labels))
            for name, metric in METRICS.items()
        }
        bounds = [*map(str, RUNTIME_BOUNDS), "+Inf"]
        for name, labels, value in _samples(status):
            if METRICS[name].kind == "histogram":
                buckets = list(zip(bounds, accumulate(value["runtimes"]), strict=True))
                families[name].add_metric((status["app"], *labels), buckets, value["runtime_total"])
            else:
                families[name].add_metric((status["app"], *labels), float(value))
        return list(families.values())


def register(source: Source, registry: Any = None) -> None:
    (_prometheus().REGISTRY if registry is None else registry).register(Collector(source))


def exposition(source: Source) -> tuple[bytes, str]:
    """The body and content type of a scrape."""
    body: bytes = _prometheus().generate_latest(Collector(source))
    return body, "text/plain; version=0.0.4; charset=utf-8"
