"""Each suite is a function from a Rig to a list of Sections."""

from functools import partial

from benchmarks.suites import (
    batch_sink,
    calling,
    caught_up,
    causal,
    crowd,
    deploy,
    exactly_once,
    firehose,
    search,
    stuck,
    takeover,
    throughput,
)

SUITES = {
    "search": search.search,
    "empty": throughput.empty,
    "sleep-1000": throughput.sleep_1000,
    "sleep-10000": throughput.sleep_10000,
    "sleep-100": throughput.sleep_100,
    "zipf": throughput.zipf,
    "caught-up": caught_up.caught_up,
    "idle": caught_up.idle,
    "plain": throughput.plain,
    "word-count": throughput.word_count,
    "exactly-once": exactly_once.exactly_once,
    "processes": calling.processes,
    "dependency": calling.dependency,
    "batch-sink": batch_sink.batch_sink,
    "firehose": firehose.firehose,
    "firehose-one-core": firehose.one_core,
    "firehose-quota": firehose.quota,
    "causal": causal.causal,
    "causal-scheduler": causal.scheduler,
    "sensor": throughput.sensor,
    "takeover": takeover.takeover,
    "scale": throughput.scale,
    "stuck": stuck.stuck,
    "restart": stuck.restart,
    "crowd": crowd.crowd,
    "deploy": deploy.deploy,
}
OPTIONAL = {name: partial(throughput.variant, name) for name in ("orjson", "uvloop")}
