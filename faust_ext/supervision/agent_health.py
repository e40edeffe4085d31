"""Reasons for degraded health that concern one agent's records."""

import time
from collections.abc import Iterator, Sequence

from faust_ext.common.text import counted
from faust_ext.core.scheduling.graph import MAX_SPILLED, Graph
from faust_ext.engine.failure_policy import NOT_THE_HOST
from faust_ext.engine.stage import Stage
from faust_ext.supervision.stall import Busy

#: A few keys that meet an outage error for less than this are not worth a reason.
_BLIP_SECONDS = 3.0


def agent_reasons(stages: Sequence[Stage], busy: Sequence[Busy], slow: float) -> Iterator[str]:
    for agent in dict.fromkeys(stage.agent for stage in stages if stage.flow.paused):
        yield f"{agent} has been paused by an operator"
    for stage in stages:
        yield from _dependency_reasons(stage, slow)
        yield from _quarantine_reasons(stage)
        yield from _stage_reasons(stage, slow)
    for work in busy:
        if work.seconds >= slow:
            at = work.where
            if at.offset is None:
                yield f"{at.agent} has left its records waiting for {work.seconds:.0f} s"
            else:
                place = f"{at.topic}[{at.partition}] offset {at.offset}"
                yield f"{at.agent} has been running {place} for {work.seconds:.0f} s"


def _dependency_reasons(stage: Stage, slow: float) -> Iterator[str]:
    agent, outage, setbacks = stage.agent, stage.flow.outage, stage.setbacks
    now = time.monotonic()
    if (seconds := setbacks.outage_seconds(now)) is not None:
        lasted = f"an outage ({setbacks.outage_error}) for {seconds:.0f} s"
        if outage.is_open:
            yield f"{agent} has been waiting out {lasted}, and starts only a probe now and then"
        elif not outage.waiting:
            yield f"{agent} has been waiting out {lasted}, which its body meets before its loop"
        elif seconds >= min(slow, _BLIP_SECONDS):
            keys, first = counted(len(outage.waiting), "key"), next(iter(outage.waiting))
            yield f"{agent} has {keys} waiting out {lasted}, first at {first.place}"
    if (seconds := setbacks.throttled_seconds(now)) >= slow:
        keys = counted(setbacks.waiting["throttled"], "key")
        yield f"{agent} has {keys} that a dependency throttles, the first for {seconds:.0f} s"
    if stage.failures.fails_as_last_owner_did:
        yield f"{agent} {NOT_THE_HOST}"


def _quarantine_reasons(stage: Stage) -> Iterator[str]:
    if jobs := stage.quarantine.quarantined():
        yield (
            f"{stage.agent} has {counted(len(jobs), 'record')} in quarantine for ending workers, "
            f"first at {jobs[0].place}"
        )
    if suspects := stage.quarantine.suspects():
        yield (
            f"{stage.agent} has {counted(len(suspects), 'record')} that may have ended a worker, "
            f"to be run alone, first at {suspects[0].place}"
        )


def _stage_reasons(stage: Stage, slow: float) -> Iterator[str]:
    agent, causality = stage.agent, stage.causality
    for kind, count, in_memory in (
        ("parked key", stage.count_parked(), stage.failures.parked),
        ("paused key", len(stage.paused), stage.paused),
    ):
        if count:
            where = f"first at {next(iter(in_memory)).place}" if in_memory else "on disk"
            yield f"{agent} has {counted(count, kind)}, {where}"
    if oldest := next(iter(stage.lingering), None):
        yield (
            f"{agent} has {counted(len(stage.lingering), 'attempt')} whose key is held by a "
            f"thread or process that is still running in an executor; {oldest.jobs[0].place} has "
            f"waited {time.monotonic() - oldest.since:.0f} s"
        )
    if isinstance(stage.lanes, Graph) and stage.lanes.spilled >= MAX_SPILLED:
        yield f"fetching may pause: {agent} has {stage.lanes.spilled} records waiting"
    if causality is None or stage.options.causal is None:
        return
    if causality.broken:
        chains = counted(len(causality.broken), "causal chain")
        yield f"{agent} has {chains} broken by a skipped or dead-lettered record"
    if waiting := causality.index.waiting:
        job, since = next(iter(waiting.items()))
        waited = time.monotonic() - since
        if job.after and waited >= min(slow, stage.options.causal.timeout or slow):
            yield (
                f"{agent} has {counted(len(waiting), 'record')} waiting for causal positions; "
                f"{job.place} has waited {waited:.0f} s for position {job.after[-1][1]} "
                "of a chain that the status page names"
            )
