"""A worker's state as plain data, which any thread may read once it is made.

Its size and cost follow the agents, their actors and the partitions, never the records waiting.
"""

import os
import socket
import time
from collections import Counter
from itertools import islice

from faust.types import AgentT, AppT, ChannelT, TopicT

from faust_ext.adapters.faust.agents.ports import channel_of
from faust_ext.adapters.faust.app_parts import sinks_of
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.consumer.partition import Partition, Reader
from faust_ext.core.offsets.checkpoint import reader_id
from faust_ext.engine.engine import Engine
from faust_ext.engine.partition_reader import PartitionReader
from faust_ext.engine.setbacks import Kind
from faust_ext.engine.stage import Stage
from faust_ext.monitoring.status import (
    VERSION,
    AgentStatus,
    FlowStatus,
    Node,
    PartitionStatus,
    ReaderCounts,
    SetbackCounts,
    Snapshot,
    StageStatus,
    Status,
)
from faust_ext.monitoring.stuck_keys import MAX_ROWS, describe_key, hide_details, stuck_keys
from faust_ext.options import DeadLetter
from faust_ext.sinks.base import BufferedSink, SinkHost


def take_snapshot(app: AppT, engine: Engine, sinks: SinkHost) -> Snapshot:
    """Call it on the event loop's thread."""
    controls = engine.controls
    consumer = started_consumer(app)
    partitions = consumer.assignments.partitions if consumer else {}
    full = consumer.fetching.full if consumer else ()
    deleted = consumer.fetching.deleted if consumer else Counter()
    running: Counter[object] = Counter()
    for stage in engine.stages:
        for actor in stage.running():
            running.update(job.origin for job in actor.jobs)
    agents = {reader_id(stage.name): stage.agent for stage in engine.stages}
    return {
        "version": VERSION,
        "app": app.conf.id,
        "worker": f"{socket.gethostname()}, pid {os.getpid()}",
        "time": time.time(),
        "details": True,
        "flowing": bool(consumer and consumer.assignments.flowing),
        "exactly_once": engine.referee is not None,
        "agents": [_agent(engine.stages, name, agent) for name, agent in app.agents.items()],
        "partitions": [
            _partition(partitions[tp], agents, running, fetching=tp not in full)
            for tp in sorted(partitions)
        ],
        # These outlast the partition's ownership, since a metric counts them.
        "deleted": [
            {"topic": tp.topic, "partition": tp.partition, "records": deleted[tp]}
            for tp in sorted({*partitions, *deleted})
        ],
        "keys": [row for stage in engine.stages for row in stuck_keys(stage)],
        "controls": {
            "paused_count": len(controls.paused),
            "paused": [describe_key(key) for key in islice(controls.paused, MAX_ROWS)],
            "skip_count": len(controls.skipped),
        },
        "sinks": [
            {"name": sink.name, "trouble": sink.trouble(), "stats": dict(sink.stats())}
            for sink in sinks.sinks
        ],
        "spill": {"bytes": engine.spill.size, "limit": settings_of(app).ext_max_spill_bytes},
    }


def without_details(status: Status) -> Status:
    """For someone who may not see keys and error texts."""
    return {
        **status,
        "details": False,
        "keys": [hide_details(row) for row in status["keys"]],
        "controls": {**status["controls"], "paused": []},
    }


def _agent(all_stages: list[Stage], name: str, agent: AgentT[object]) -> AgentStatus:
    stages = [stage for stage in all_stages if stage.agent == name]
    sources = [channel_of(stage) for stage in stages] or [agent.channel]
    flow = [_node(source) for source in sources]
    flow[1:] = [Node(kind="repartition", name=node["name"]) for node in flow[1:]]
    policy = stages[-1].options.on_failure if stages else None
    return {
        "name": name,
        "sources": flow,
        "sinks": [_node(sink) for sink in sinks_of(agent)],
        "dead_letters": policy.topic_name if isinstance(policy, DeadLetter) else None,
        "stages": [_stage(stage) for stage in stages],
    }


def _node(part: object) -> Node:
    if isinstance(part, BufferedSink):
        return {"kind": "firehose", "name": part.name}
    if isinstance(part, AgentT):
        return {"kind": "agent", "name": part.name}
    if isinstance(part, TopicT):
        return {"kind": "topic", "name": ", ".join(part.topics)}
    if isinstance(part, ChannelT):
        return {"kind": "channel", "name": "in memory"}
    return {"kind": "function", "name": getattr(part, "__name__", type(part).__name__)}


def _stage(stage: Stage) -> StageStatus:
    failures = stage.failures
    return {
        "name": stage.name,
        "concurrency": stage.options.concurrency,
        "running": sum(len(actor.jobs) for actor in stage.running()),
        "unfinished": sum(reader.tracker.unfinished for reader in stage.readers.values()),
        "parked": stage.count_parked(),
        "retrying": stage.count_retrying(),
        "quarantined": len(stage.quarantine.quarantined()),
        "paused": len(stage.paused),
        "causal": len(stage.causality.index.waiting) if stage.causality else 0,
        "broken_chains": len(stage.causality.broken) if stage.causality else 0,
        "flow": _flow(stage),
        "outcomes": {
            "succeeded": stage.counters.successes,
            "failed": failures.counts["failed"],
            "skipped": failures.counts["skipped"],
            "dead_lettered": failures.counts["dead_lettered"],
        },
        "runtimes": list(stage.counters.runtimes),
        "runtime_total": stage.counters.runtime_total,
        "conflicts": stage.counters.conflicts,
    }


def _flow(stage: Stage) -> FlowStatus:
    flow, setbacks, now = stage.flow, stage.setbacks, time.monotonic()
    return {
        "paused": flow.paused,
        "outage": flow.outage.is_open,
        "outage_seconds": round(setbacks.outage_seconds(now) or 0.0, 1),
        "throttled_rate": None if flow.throttle is None else round(flow.throttle.rate(now), 2),
        "waiting": _by_kind(setbacks.waiting + Counter({"delayed": stage.shelf.count("delayed")})),
        "attempts": _by_kind(setbacks.totals),
    }


def _by_kind(counts: Counter[Kind]) -> SetbackCounts:
    return {
        "outage": counts["outage"],
        "throttled": counts["throttled"],
        "delayed": counts["delayed"],
    }


def _partition(
    partition: Partition, agents: dict[bytes, str], running: Counter[object], *, fetching: bool
) -> PartitionStatus:
    committed, end, oldest = partition.committed, partition.highwater, partition.oldest_timestamp
    return {
        "topic": partition.tp.topic,
        "partition": partition.tp.partition,
        "committed": committed.offset if committed else None,
        "end": end,
        "unfetched": max(0, (end or 0) - (partition.position or 0)),
        "fetching": fetching,
        "oldest_age": round(max(0, time.time() - oldest), 1) if oldest else None,
        "checkpoint_chars": len(committed.metadata) if committed else 0,
        # The plain agents of a topic share one reader, which has no name.
        "readers": [
            {"agent": agents.get(name), **_counts(partition.readers.get(name), running)}
            for name in partition.openers
        ],
    }


def _counts(reader: Reader | None, running: Counter[object]) -> ReaderCounts:
    if reader is None:  # a new group has none until its first fetch
        return {"done": 0, "running": 0, "delivering": 0, "waiting": 0}
    delivering = reader.ran - reader.finished if isinstance(reader, PartitionReader) else 0
    return {
        "done": reader.finished,
        "running": running[reader],
        "delivering": delivering,
        "waiting": max(0, reader.tracker.unfinished - running[reader] - delivering),
    }
