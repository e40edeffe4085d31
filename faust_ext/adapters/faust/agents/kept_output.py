"""Under ``test_context()``, keeps what an agent gives its sinks, as they would send it."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from faust.types import AgentT, ChannelT, TopicT

from faust_ext.adapters.faust.agent_base import AgentBase
from faust_ext.adapters.faust.agents.output import Output
from faust_ext.adapters.faust.topic_sinks import Target, channel_behind, key_for
from faust_ext.engine.actor import Actor
from faust_ext.sinks.base import BufferedSink, Serialized
from faust_ext.sinks.keyed import Keyed, header_list, without_key


class SentRecord(NamedTuple):
    """What a topic sink was given, as Kafka would get it."""

    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes | None]

    def json(self) -> Any:
        return None if self.value is None else json.loads(self.value)


class KeptOutput(Output):
    """Buffered sinks deliver nothing. Topic sinks do if ``uses_broker``, as in Faust."""

    def __init__(
        self,
        agent: AgentBase,
        sinks: Sequence[Any],
        on_yield: Callable[[object], None],
        *,
        uses_broker: bool,
    ) -> None:
        super().__init__(agent, sinks)
        self._on_yield = on_yield
        self._uses_broker = uses_broker
        self._kept: defaultdict[Hashable, list[Serialized]] = defaultdict(list)

    def set_sinks(self, sinks: Sequence[Any]) -> None:
        super().set_sinks([sink for sink in sinks if not isinstance(sink, BufferedSink)])
        self._left_out = [sink for sink in sinks if isinstance(sink, BufferedSink)]

    async def emit(self, actor: Actor, value: Any) -> None:
        for sink in self._left_out:
            self.keep(sink, without_key(value))
        if (waiting := super().emit(actor, value)) is not None:
            await waiting
        self._on_yield(value)

    def keep(self, sink: BufferedSink, value: object) -> None:
        if (serialized := sink.serialize(value)) is not None:
            self._kept[sink].append(serialized)

    async def _pass_on(self, target: Target, value: Any) -> None:
        is_topic = isinstance(channel_behind(target), TopicT)
        if is_topic:
            topic: Any = channel_behind(target)
            keyed = value if isinstance(value, Keyed) else Keyed(None, value)
            headers: Any = header_list(keyed.headers or ())
            key, headers = topic.prepare_key(key_for(topic, keyed.key), None, None, headers)
            data, headers = topic.prepare_value(keyed.value, None, None, headers)
            record = SentRecord(key, data, dict(headers))
            self._kept[topic.get_topic_name()].append(Serialized(record))
        if self._uses_broker or not is_topic:
            await super()._pass_on(target, value)

    def sent_to(self, sink: object, stream: str | None) -> list[Any]:
        if isinstance(sink, AgentT | ChannelT) and isinstance(
            topic := channel_behind(sink), TopicT
        ):
            sink = topic.get_topic_name()
        elif not isinstance(sink, BufferedSink):
            raise TypeError(
                f"Nothing is kept for {sink!r}. Give a sink of faust_ext's, or a topic."
            )
        return [each.data for each in self._kept[sink] if stream in (None, each.stream)]
