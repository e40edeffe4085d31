"""Where the values that a body yields go: replies to ``ask``, and the agent's sinks."""

from collections.abc import Awaitable, Sequence
from inspect import isawaitable
from typing import Any

from faust.types import AgentT, ChannelT

from faust_ext.adapters.faust.agents.agent_base import AgentBase
from faust_ext.engine.actor import Actor
from faust_ext.sinks.base import BufferedSink
from faust_ext.worker.scope import waiting_for_output


class Output:
    def __init__(self, agent: AgentBase, sinks: Sequence[Any]) -> None:
        self._agent = agent
        self.set_sinks(sinks)

    def set_sinks(self, sinks: Sequence[Any]) -> None:
        self._buffered = [sink for sink in sinks if isinstance(sink, BufferedSink)]
        self._others = [sink for sink in sinks if not isinstance(sink, BufferedSink)]

    def emit(self, actor: Actor, value: Any) -> Awaitable[None] | None:
        """With only buffered sinks that have room, this makes no coroutine."""
        job = actor.completion
        single = job is not None and actor.batch is None
        may_be_asked = single and (job.record.headers or job.origin.decoder.saw_request)
        if may_be_asked or self._others:
            return self._emit_slowly(actor, value, job if may_be_asked else None)
        for sink in self._buffered:
            if sink.full:
                return self._emit_slowly(actor, value, None)
        for sink in self._buffered:
            sink.offer(value, job)
        return None

    async def _emit_slowly(self, actor: Actor, value: Any, job: Any) -> None:
        if job is not None and (address := job.origin.decoder.reply_address(job.record)):
            await self._agent.reply(job().key, value, *address)
        for sink in self._buffered:
            if sink.full:
                with waiting_for_output():
                    await sink.wait_for_room()
            sink.offer(value, actor.completion)
        for other in self._others:
            if isinstance(other, AgentT | ChannelT):
                with waiting_for_output():
                    await other.send(value=value)
            elif isawaitable(result := other(value)):
                await result
