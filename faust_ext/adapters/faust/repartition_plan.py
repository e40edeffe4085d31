"""The topics that an agent's ``group_by`` and ``through`` calls would use, without running it."""

import inspect
from dataclasses import dataclass, field

from faust.types import AgentT, TopicT
from faust.types.models import FieldDescriptorT

from faust_ext.adapters.faust.agents.staged_agent import StagedAgent
from faust_ext.adapters.faust.agents.steps import Step
from faust_ext.adapters.faust.agents.topology import Topology
from faust_ext.adapters.faust.stream_calls import UNKNOWN, StreamCall, stream_calls
from faust_ext.adapters.faust.tables.discovery import values_reached_from
from faust_ext.errors import ConfigurationError

_METHODS = {"group_by", "through"}
_FLAT_MAP = Step("flat_map", list)


@dataclass
class RepartitionPlan:
    """What is known of one agent's repartitions."""

    #: In the order in which records pass through them.
    topics: list[TopicT] = field(default_factory=list)
    #: False if there may be more after those.
    complete: bool = True
    #: Among those that are unknown: one that is named after the agent, and one that the app names.
    may_derive_name: bool = False
    may_be_given_topic: bool = False
    #: Why a worker would refuse one of the calls.
    error: str | None = None


def repartition_plan(agent: AgentT[object]) -> RepartitionPlan:
    plan, source = RepartitionPlan(), agent.channel
    if not isinstance(source, TopicT):
        return plan
    found = stream_calls(agent.fun)
    if found.incomplete:  # the calls that could not be read may come before those that could
        mentioned = _names_reached_from(agent) & _METHODS
        return RepartitionPlan([], False, "group_by" in mentioned, bool(mentioned))
    # The worker's own class names the topics and judges the arguments.
    topology = Topology(agent.app, agent.name, source, in_test=False)
    # Faust gives a plain agent's repartition topic one name for each of its sources.
    plan.complete = isinstance(agent, StagedAgent) or len(source.topics) == 1
    steps: list[Step] = []
    for call in found.calls:
        if call.method == "flat_map":
            steps = [_FLAT_MAP]
        elif call.method in _METHODS:
            try:
                plan.complete = plan.complete and call.certain and _add(topology, steps, call)
            except ConfigurationError as error:
                plan.complete, plan.error = False, str(error)
            if not plan.complete:
                given = call.method == "through" or call.keywords.get("topic") is not None
                plan.may_be_given_topic |= given or None in call.keywords
                plan.may_derive_name |= not given
            steps = []
    plan.complete |= not any(call.method in _METHODS for call in found.calls)
    plan.topics = [step.target for step in topology.repartitions]
    return plan


def _add(topology: Topology, steps: list[Step], call: StreamCall) -> bool:
    """False if an argument that matters is unknown."""
    index, given = len(topology.repartitions), call.keywords
    first = call.args[0] if call.args else given.get("key", given.get("channel", UNKNOWN))
    if call.method == "through":
        return isinstance(first, str | TopicT) and topology.through(index, steps, first)
    name, topic, partitions = given.get("name"), given.get("topic"), given.get("partitions")
    if topic is not None:
        name = partitions = None  # the topic has its own
    if (
        None in given
        or not isinstance(name, str | None)
        or not isinstance(topic, str | TopicT | None)
        or not isinstance(partitions, int | None)
        or (first is UNKNOWN and not (name or topic))  # it may be a field, which has a name
    ):
        return False
    key = first if isinstance(first, FieldDescriptorT) else str
    return topology.group_by(index, steps, key, name=name, topic=topic, partitions=partitions)


def _names_reached_from(agent: AgentT[object]) -> set[str]:
    body = inspect.unwrap(agent.fun)
    functions = filter(inspect.isfunction, (body, *values_reached_from(body)))
    return {name for function in functions for name in function.__code__.co_names}
