"""The agent that ``@ext.agent`` makes."""

import inspect
from collections.abc import Callable
from typing import Any

from faust.types import ChannelT, TopicT

from faust_ext.adapters.faust.agents.staged_agent import StagedAgent
from faust_ext.adapters.faust.agents.under_test import AgentUnderTest
from faust_ext.errors import ConfigurationError
from faust_ext.options import DeadLetter


class KeyParallelAgent(StagedAgent):
    """Adds the checks of an agent's definition, and ``test_context()``."""

    def check(self) -> None:
        """Refuse what could not be kept safe."""
        source, policy = self.channel, self.options.on_failure
        if not callable(self.fun) or _is_plain_function(self.fun):
            self._refuse("is not an async function", "Define it with async def")
        if self.sinks and inspect.iscoroutinefunction(self.fun):
            self._refuse("has sink= but never yields", "Yield values, or call sink.put(value)")
        for sink in self.sinks:
            if not callable(sink) and not isinstance(sink, ChannelT):
                self._refuse(f"has {sink!r} in sink=", "Give a sink, topic, agent or function")
        if not isinstance(source, TopicT):
            if isinstance(policy, DeadLetter):
                self._refuse("has DeadLetter() on an in-memory channel", 'Use "park" or "skip"')
            if (limit := self.options.rate_limit) and limit.scope == "group":
                problem = 'has RateLimit(scope="group") on an in-memory channel'
                self._refuse(problem, 'It has no partitions to share by, so use scope="worker"')
        elif source.pattern or not source.topics:
            self._refuse("reads a pattern, to which Faust never subscribes", "List the topics")
        elif not source.acks:
            self._refuse("reads a topic with acks=False", "Remove that, or use @app.agent")
        elif isinstance(policy, DeadLetter) and policy.topic_name in source.topics:
            self._refuse("would read its own dead letters", "Give DeadLetter() another topic")

    def _refuse(self, problem: str, remedy: str) -> None:
        raise ConfigurationError(f"The agent {self.name} {problem}. {remedy}.")

    def test_context(self, channel: Any = None, *args: Any, **kwargs: Any) -> Any:
        return AgentUnderTest(self, channel, **kwargs)


def _is_plain_function(fun: Callable[..., Any]) -> bool:
    inner = inspect.unwrap(fun)
    return inspect.isfunction(inner) and not any(
        is_async(each)
        for each in (fun, inner)
        for is_async in (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    )
