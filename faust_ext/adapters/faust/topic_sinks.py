"""Sends yielded values to the topics, channels and agents in an agent's ``sink=``."""

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any

from faust.types import AgentT, AppT, ChannelT, ModelT, TopicT

from faust_ext.adapters.faust.encoding import Encoder
from faust_ext.options import AgentOptions
from faust_ext.sinks.keyed import Keyed

log = logging.getLogger("faust_ext.agents.output")

Target = AgentT[Any] | ChannelT[Any]


def channel_behind(target: Target) -> ChannelT[Any]:
    return target.channel if isinstance(target, AgentT) else target


def key_for(target: Target, key: object) -> Any:
    """Faust's default codec passes numbers on as they are, which Kafka cannot take."""
    channel = channel_behind(target)
    if isinstance(key, bytes | str | ModelT | None) or not isinstance(channel, TopicT):
        return key
    return Encoder(channel.app, channel).key(key)


class TopicSinks:
    """One agent's. It warns, once for each sink, of values that cost a reader its order."""

    def __init__(self, agent: AgentT[Any]) -> None:
        self._agent = agent
        self._checked: set[int] = set()

    async def send(self, target: Target, value: Any) -> None:
        if isinstance(value, Keyed):
            headers: Any = None if value.headers is None else list(value.headers)
            await target.send(key=key_for(target, value.key), value=value.value, headers=headers)
            return
        if id(target) not in self._checked:
            self._warn_of_lost_order(target)
        await target.send(value=value)

    def check_at_start(self, sinks: Iterable[object]) -> None:
        """A body that names ``Keyed`` is given the benefit of the doubt until it yields."""
        if not _names_keyed(self._agent.fun):
            for sink in sinks:
                if isinstance(sink, AgentT | ChannelT):
                    self._warn_of_lost_order(sink)

    def _warn_of_lost_order(self, target: Target) -> None:
        self._checked.add(id(target))
        if isinstance(topic := channel_behind(target), TopicT):
            for reader in _key_ordered_readers(self._agent.app, topic):
                log.warning(
                    "%s yields into the topic %s, which %s reads in key order. A plain value goes "
                    "without a key, so it has no order there. Yield faust_ext.Keyed(key, value).",
                    *(self._agent.name, ", ".join(topic.topics), reader),
                )


def _names_keyed(body: Callable[..., object]) -> bool:
    code = getattr(inspect.unwrap(body), "__code__", None)
    return code is not None and Keyed.__name__ in (*code.co_names, *code.co_freevars)


def _key_ordered_readers(app: AppT, topic: TopicT) -> list[str]:
    return [
        name
        for name, agent in app.agents.items()
        if isinstance(options := getattr(agent, "options", None), AgentOptions)
        and options.ordering == "key"
        and isinstance(agent.channel, TopicT)
        and not set(agent.channel.topics).isdisjoint(topic.topics)
    ]
