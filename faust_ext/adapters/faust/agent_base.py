"""The parts of Faust's ``Agent`` that ours builds on."""

import logging
from typing import Any

import faust
import venusian  # type: ignore[import-untyped]
from faust.agents.agent import _current_agent
from faust.app.base import SCAN_AGENT

from faust_ext.engine.exactly_once.current import open_attempt
from faust_ext.errors import ConfigurationError


class AgentBase(faust.Agent):
    """Keeps ``send``, ``cast``, ``ask``, ``map`` and ``join``; runs no actors of Faust's."""

    logger = logging.getLogger("faust_ext.transport.agent_base")

    @property
    def sinks(self) -> list[Any]:
        return self._sinks

    def register(self) -> None:
        if self.name in self.app.agents:
            raise ConfigurationError(
                f"There is already an agent named {self.name!r}, and this one would replace it. "
                "Give one of them name=."
            )
        self.app.agents[self.name] = self
        self.app.topics.beacon.add(self)
        venusian.attach(self, lambda *_: None, category=SCAN_AGENT)

    def become_current(self) -> None:
        """Make ``faust.current_agent()`` return this agent in the running task."""
        _current_agent.set(self)

    async def ask_nowait(self, *args: Any, **kwargs: Any) -> Any:
        """``ask``, ``map`` and ``join`` all begin here."""
        if open_attempt() is not None:
            raise ConfigurationError(
                f"A body asked {self.name} for a reply. Under exactly-once the request is sent "
                "only when the body has succeeded, so the reply would never come. Use send(), and "
                "go on in another agent"
            )
        return await super().ask_nowait(*args, **kwargs)

    async def reply(self, key: Any, value: Any, topic: str, correlation_id: str) -> None:
        await self._reply(key, value, topic, correlation_id)


def refuse_inexact_agent(name: str, agent: faust.Agent) -> None:
    """For a worker that is to give exactly-once."""
    if not isinstance(agent, AgentBase):
        raise ConfigurationError(
            f"{name} is a plain @app.agent, whose output cannot be traced to single records, so "
            'processing_guarantee="exactly_once" cannot hold. Make it an @ext.agent '
            '(ordering="partition" keeps Faust\'s order), or move it to another app.'
        )
    if not isinstance(agent.channel, faust.TopicT):
        raise ConfigurationError(
            f"{name} reads an in-memory channel, which no transaction can cover, so "
            'processing_guarantee="exactly_once" cannot hold. Give it a topic, or call its code '
            "from the body that sends to it."
        )
