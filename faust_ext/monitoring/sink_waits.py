"""Counts the records that wait for a sink which is held up. More workers would not finish them."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

from faust.types import AgentT

from faust_ext.adapters.faust.app_parts import sinks_of
from faust_ext.adapters.faust.tables.discovery import values_reached_from
from faust_ext.engine.partition_reader import PartitionReader
from faust_ext.engine.stage import Stage
from faust_ext.sinks.base import BufferedSink


def held_up_agents(agents: Mapping[str, AgentT[object]], sinks: Sequence[BufferedSink]) -> set[str]:
    """The names of those that feed a sink which is held up."""
    names: set[str] = set()
    for sink in sinks:
        if sink.trouble():
            feeders = {name for name, agent in agents.items() if _feeds(agent, sink)}
            # Any body may have put values into a sink that none of them is seen to use.
            names |= feeders or agents.keys()
    return names


def _feeds(agent: AgentT[object], sink: BufferedSink) -> bool:
    return any(each is sink for each in (*sinks_of(agent), *_sinks_named_in(agent.fun)))


@functools.lru_cache(maxsize=256)
def _sinks_named_in(body: Callable[..., object]) -> Collection[BufferedSink]:
    return [value for value in values_reached_from(body) if isinstance(value, BufferedSink)]


def waiting_for_sink(stage: Stage) -> dict[PartitionReader, int]:
    """The records that have run and, once every running one waits for the sink, the rest too."""
    waits = [actor.output_waits for actor in stage.running()]
    stalled = bool(waits) and all(waits)
    return {
        reader: reader.tracker.unfinished if stalled else reader.ran - reader.finished
        for reader in stage.readers.values()
    }
