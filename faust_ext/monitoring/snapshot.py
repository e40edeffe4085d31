"""A worker's state as plain data, which any thread may read once it is made.

Its size and cost follow the agents, their actors and the partitions, never the records waiting.
Only ``blocked.py`` and ``stuck_keys.py`` look at records.
"""

import os
import socket
import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from faust.types import AgentT, AppT, ChannelT, TopicT

from faust_ext.adapters.faust.agents.ports import channel_of
from faust_ext.adapters.faust.app_parts import sinks_of
from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.adapters.faust.roster import own_member_id
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.common.text import name_of
from faust_ext.consumer.partition import Partition, Reader
from faust_ext.core.offsets.checkpoint import reader_id
from faust_ext.engine.engine import Engine
from faust_ext.engine.partition_reader import PartitionReader
from faust_ext.engine.setbacks import Kind
from faust_ext.engine.stage import Stage
from faust_ext.monitoring.blocked import blocked_records
from faust_ext.monitoring.sink_waits import held_up_agents, waiting_for_sink
from faust_ext.monitoring.status import (
    VERSION,
    AgentStatus,
    DeletedRecords,
    FlowStatus,
    Node,
    PartitionStatus,
    ReaderCounts,
    SetbackCounts,
    SinkStatus,
    Snapshot,
    StageStatus,
    Status,
    true_lag,
    unfinished,
)
from faust_ext.monitoring.stuck_keys import MAX_ROWS, describe_key, hide_details, stuck_keys
from faust_ext.options import DeadLetter
from faust_ext.sinks.base import BufferedSink, SinkHost


def take_snapshot(
    app: AppT, engine: Engine, sinks: SinkHost, same_partitions: Snapshot | None = None
) -> Snapshot:
    """Call it on the event loop's thread. ``same_partitions`` is one whose rows still hold."""
    controls = engine.controls
    consumer = started_consumer(app)
    if same_partitions is not None:
        partitions, deleted = same_partitions["partitions"], same_partitions["deleted"]
    elif consumer is not None:
        partitions, deleted = _partitions(app, engine, sinks, consumer), _deleted(consumer)
    else:
        partitions, deleted = [], []
    return {
        "version": VERSION,
        "app": app.conf.id,
        "worker": f"{socket.gethostname()}, pid {os.getpid()}",
        "member": own_member_id(app),
        "time": time.time(),
        "details": True,
        "flowing": bool(consumer and consumer.assignments.flowing),
        "exactly_once": engine.referee is not None,
        "agents": [_agent(engine.stages, name, agent) for name, agent in app.agents.items()],
        "partitions": partitions,
        "deleted": deleted,
        "keys": [row for stage in engine.stages for row in stuck_keys(stage)],
        "controls": {
            "paused_count": len(controls.paused),
            "paused": [describe_key(key) for key in islice(controls.paused, MAX_ROWS)],
            "skip_count": len(controls.skipped),
        },
        "sinks": [_sink(sink) for sink in sinks.sinks],
        "spill": {"bytes": engine.spill.size, "limit": settings_of(app).ext_max_spill_bytes},
    }


def _partitions(
    app: AppT, engine: Engine, sinks: SinkHost, consumer: Consumer
) -> list[PartitionStatus]:
    partitions, flowing = consumer.assignments.partitions, consumer.assignments.flowing
    running: Counter[object] = Counter()
    for stage in engine.stages:
        running.update([job.origin for actor in stage.running() for job in actor.jobs])
    blocked = _blocked_by_reader(app, engine, sinks, partitions.values())
    agents = {reader_id(stage.name): stage.agent for stage in engine.stages}
    full = consumer.fetching.full
    return [
        _partition(
            partitions[tp], agents, running, blocked, fetching=tp not in full, flowing=flowing
        )
        for tp in sorted(partitions)
    ]


def _deleted(consumer: Consumer) -> list[DeletedRecords]:
    """These outlast the partition's ownership, since a metric counts them."""
    deleted = consumer.fetching.deleted
    return [
        {"topic": tp.topic, "partition": tp.partition, "records": deleted[tp]}
        for tp in sorted({*consumer.assignments.partitions, *deleted})
    ]


def _blocked_by_reader(
    app: AppT, engine: Engine, sinks: SinkHost, partitions: Iterable[Partition]
) -> Counter[object]:
    blocked: Counter[object] = Counter()
    for stage in engine.stages:
        blocked.update(blocked_records(stage))
    # Only an agent's last stage runs its body, and so feeds its sinks.
    bodies = {stage.agent: stage for stage in engine.stages}
    plain_topics: set[str] = set()
    for name in held_up_agents(app.agents, sinks.sinks):
        if name not in bodies:
            plain_topics.update(app.agents[name].get_topic_names())
            continue
        for reader, count in waiting_for_sink(bodies[name]).items():
            blocked[reader] = min(blocked[reader] + count, reader.tracker.unfinished)
    for partition in partitions:
        for each in partition.readers.values() if partition.tp.topic in plain_topics else ():
            if not isinstance(each, PartitionReader):
                blocked[each] = each.tracker.unfinished
    return blocked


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
        return {"kind": part.kind, "name": part.name}
    if isinstance(part, AgentT):
        return {"kind": "agent", "name": part.name}
    if isinstance(part, TopicT):
        return {"kind": "topic", "name": ", ".join(part.topics)}
    if isinstance(part, ChannelT):
        return {"kind": "channel", "name": "in memory"}
    return {"kind": "function", "name": name_of(part)}


def _sink(sink: BufferedSink) -> SinkStatus:
    return {
        "name": sink.name,
        "kind": sink.kind,
        "streams": sink.streams(),
        "trouble": sink.trouble(),
        "stats": dict(sink.stats()),
    }


def _stage(stage: Stage) -> StageStatus:
    failures = stage.failures
    stage.counters.tally()
    return {
        "name": stage.name,
        "concurrency": stage.options.concurrency,
        "running": stage.count_running(),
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
    partition: Partition,
    agents: dict[bytes, str],
    running: Counter[object],
    blocked: Counter[object],
    *,
    fetching: bool,
    flowing: bool,
) -> PartitionStatus:
    committed, end, oldest = partition.committed, partition.highwater, partition.oldest_timestamp
    status: PartitionStatus = {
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
    behind_stuck = [blocked[partition.readers.get(name)] for name in partition.openers]
    status["blocked"] = _blocked(status, behind_stuck, fetches=fetching and flowing)
    return status


def _blocked(partition: PartitionStatus, behind_stuck: list[int], *, fetches: bool) -> int:
    """The true lag, less what some reader could run. ``behind_stuck`` goes with the readers."""
    pairs = list(zip(map(unfinished, partition["readers"]), behind_stuck, strict=True))
    runnable = max((held - stuck for held, stuck in pairs), default=0)
    # A buffer that is full of stuck records keeps the rest of the partition waiting too.
    if fetches or not any(0 < held <= stuck for held, stuck in pairs):
        runnable += partition["unfetched"]
    return true_lag(partition) - max(0, runnable)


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
