"""Whether the worker is alive, ready and well, and if not, why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.runtime import Runtime
from faust_ext.supervision.agent_health import agent_troubles
from faust_ext.supervision.partition_health import partition_troubles
from faust_ext.supervision.stall import Busy


@dataclass(frozen=True)
class Health:
    """The reasons name agents, partitions and offsets, never a record's key or value."""

    live: bool
    ready: bool
    status: Literal["ok", "degraded", "failed"]
    reasons: tuple[str, ...] = ()


def why_not_ready(runtime: Runtime, consumer: Consumer | None) -> str | None:
    """Any thread may call it."""
    app = runtime.app
    if runtime.ending:
        return "the app is stopping"
    if app.client_only or app.producer_only:
        return None
    if consumer is None:
        return "connecting to the broker"
    assignments = consumer.assignments
    if assignments.halted:
        return "joining the group"
    return None if assignments.flowing else "recovering state"


def troubles(runtime: Runtime, consumer: Consumer | None, busy: Sequence[Busy]) -> Iterator[str]:
    """Reasons for degraded health. Call it on the event loop's thread."""
    conf = runtime.app.conf
    yield from runtime.notices.values()
    for sink in runtime.sinks.sinks:
        if trouble := sink.trouble():
            yield trouble
    if runtime.spill.trouble:
        yield f"fetching may pause: {runtime.spill.trouble}"
    slow = min(conf.ext_slow_record_timeout, conf.ext_stall_timeout)
    yield from runtime.output_troubles
    yield from runtime.waits.overdue(slow)
    yield from agent_troubles(runtime, busy, slow)
    if consumer is not None:
        if not runtime.ending and (trouble := consumer.idleness.trouble(slow)):
            yield trouble
        yield from partition_troubles(runtime, consumer, slow)
