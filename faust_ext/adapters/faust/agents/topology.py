"""The topics that an agent's records pass through on their way to its body.

Every actor's body builds its stream with the same calls. The first to make each
``group_by`` or ``through`` call defines that step; the others only follow it.
"""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from faust.types import AppT, ChannelT, TopicT
from faust.types.models import FieldDescriptorT

from faust_ext.adapters.aiokafka.abandoned import REPARTITION_SUFFIX
from faust_ext.adapters.faust.agents.steps import Step, makes_values
from faust_ext.common.checks import check_count
from faust_ext.errors import ConfigurationError


@dataclass(frozen=True)
class RepartitionStep:
    """One ``group_by`` or ``through``, with the stream's steps that came before it."""

    source: TopicT
    steps: list[Step]
    #: None keeps each record's key.
    key: Callable[[Any], Any] | None
    target: TopicT
    #: The steps run first and make new values. Otherwise the bytes go on as they came, and the
    #: steps run on the far side.
    new_values: bool


def _uncompacted(source: TopicT) -> dict[str, Any]:
    """Different records share a key after ``group_by``, so compaction would delete some."""
    config = {k: v for k, v in (source.config or {}).items() if k != "cleanup.policy"}
    return {"compacting": False, "config": config}


class Topology:
    """One agent's repartition steps, and the counts that its actors' streams share."""

    def __init__(self, app: AppT, agent: str, source: ChannelT[Any], *, in_test: bool) -> None:
        self._app = app
        self._source = source
        self._in_test = in_test
        self.agent = agent
        self.repartitions: list[RepartitionStep] = []
        #: Set once the repartition steps are known, before the worker subscribes to their topics.
        self.settled = asyncio.Event()
        self.numbers = itertools.count()
        #: What a body has added to ``events_total`` by setting it.
        self.count_correction = 0

    def source_after(self, repartitions: int) -> ChannelT[Any]:
        return self.repartitions[repartitions - 1].target if repartitions else self._source

    def _topic_after(self, repartitions: int) -> TopicT:
        source = self.source_after(repartitions)
        assert isinstance(source, TopicT)
        return source

    def correct_count(self, change: int) -> None:
        self.count_correction += change

    def settle(self, repartitions: int) -> None:
        if repartitions != len(self.repartitions):
            raise self._inconsistent()
        self.settled.set()

    def _inconsistent(self) -> ConfigurationError:
        return ConfigurationError(
            f"{self.agent} calls group_by() or through() too late, or not on every start. Make "
            "those calls first in its body, before any slow set-up and outside any condition."
        )

    def named(self, channel: str | ChannelT[Any], repartitions: int) -> ChannelT[Any]:
        if not isinstance(channel, str):
            return channel
        source = self.source_after(repartitions)
        if isinstance(source, TopicT):
            return source.derive(topics=[channel])
        return self._app.topic(channel)

    def group_by(
        self,
        index: int,
        steps: list[Step],
        key: Any,
        *,
        name: str | None,
        topic: TopicT | str | None,
        partitions: int | None,
    ) -> bool:
        """Whether the stream now continues from another topic."""
        if isinstance(key, FieldDescriptorT):
            name, key = name or key.ident, key.getattr
        if not callable(key) or not (name or topic):
            raise ConfigurationError(
                f"group_by() in {self.agent} needs a model's field, or a function and name=, "
                "which becomes part of the repartition topic's name."
            )
        if partitions is not None:
            check_count("group_by(partitions=)", partitions)
        if self._is_new(index, "group_by"):
            target: ChannelT[Any]
            if topic is None:
                target = self._repartition_topic(index, steps, str(name), partitions)
            elif isinstance(topic, str):
                source = self._topic_after(index)
                target = source.derive(topics=[topic], **_uncompacted(source))
            else:
                target = topic
            self._add(index, steps, key, target)
        return not self._in_test

    def through(self, index: int, steps: list[Step], channel: str | ChannelT[Any]) -> bool:
        if self._is_new(index, "through"):
            if isinstance(channel, str) and makes_values(steps):
                channel = self._app.topic(channel, value_serializer="json")
            self._add(index, steps, None, self.named(channel, index))
        return not self._in_test

    def _is_new(self, index: int, call: str) -> bool:
        if self._in_test or index < len(self.repartitions):
            return False
        if self.settled.is_set():
            raise self._inconsistent()
        if not isinstance(self.source_after(index), TopicT):
            raise ConfigurationError(
                f"{self.agent} calls {call}() on an in-memory channel, which has no partitions. "
                "Use key= on the agent to order its items by key."
            )
        return True

    def _repartition_topic(
        self, index: int, steps: list[Step], name: str, partitions: int | None
    ) -> TopicT:
        """Named as stock Faust names it, so that moving an agent over strands no records."""
        source = self._topic_after(index)
        prefix = "" if source.has_prefix else f"{self.agent}-"
        target = source.derive(
            topics=["-".join(source.topics)],
            prefix=prefix,
            suffix=f"-{name}{REPARTITION_SUFFIX}",
            partitions=partitions or self._app.conf.topic_partitions,
            internal=True,
            **_uncompacted(source),
        )
        assert isinstance(target, TopicT)
        if not makes_values(steps):
            return target
        # The source's types do not describe the new values.
        return self._app.topic(
            target.get_topic_name(),
            key_serializer="raw",
            value_serializer="json",
            partitions=target.partitions,
            retention=source.retention,
            internal=True,
            has_prefix=True,
        )

    def _add(self, index: int, steps: list[Step], key: Any, target: ChannelT[Any]) -> None:
        source = self._topic_after(index)
        if not isinstance(target, TopicT) or len(target.topics) != 1:
            raise ConfigurationError(
                f"{self.agent} repartitions through {target}, where records would not outlast a "
                "crash or have one place to go. Give a single Kafka topic."
            )
        if target.topics[0] in source.topics:
            raise ConfigurationError(
                f"{self.agent} sends {source} back into itself, without end. Name another topic."
            )
        self.repartitions.append(
            RepartitionStep(source, list(steps), key, target, makes_values(steps))
        )
