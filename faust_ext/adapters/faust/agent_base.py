"""The parts of Faust's ``Agent`` that ours builds on."""

import logging
from typing import Any

import faust
import venusian  # type: ignore[import-untyped]
from faust.agents.agent import _current_agent
from faust.app.base import SCAN_AGENT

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

    async def reply(self, key: Any, value: Any, topic: str, correlation_id: str) -> None:
        await self._reply(key, value, topic, correlation_id)
