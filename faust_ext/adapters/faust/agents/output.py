"""Where the values that a body yields go: replies to ``ask``, and the agent's sinks."""

from collections.abc import Awaitable, Sequence
from inspect import isawaitable
from typing import Any

from faust.types import AgentT, ChannelT

from faust_ext.adapters.faust.agent_base import AgentBase
from faust_ext.adapters.faust.topic_sinks import Target, TopicSinks
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.actor import Actor
from faust_ext.sinks.base import BufferedSink
from faust_ext.sinks.keyed import Keyed, without_key
from faust_ext.worker.scope import waiting_for_output


class Output:
    """Hands each yielded value on. Buffered sinks hold its record until they have delivered it."""

    def __init__(self, agent: AgentBase, sinks: Sequence[Any]) -> None:
        self._agent = agent
        self.topic_sinks = TopicSinks(agent)
        self.set_sinks(sinks)

    def set_sinks(self, sinks: Sequence[Any]) -> None:
        self._buffered = [sink for sink in sinks if isinstance(sink, BufferedSink)]
        self._others = [sink for sink in sinks if not isinstance(sink, BufferedSink)]

    def emit(self, actor: Actor, value: Any) -> Awaitable[None] | None:
        """With only buffered sinks that have room, this makes no coroutine."""
        job = actor.completion
        if isinstance(job, Job) and (job.record.headers or job.origin.decoder.saw_request):
            return self._emit_slowly(actor, value, job)  # it may have come from ask()
        if self._others or isinstance(value, Keyed):
            return self._emit_slowly(actor, value, None)
        for sink in self._buffered:
            if sink.full:
                return self._emit_slowly(actor, value, None)
        for sink in self._buffered:
            sink.offer(value, job)
        return None

    async def _emit_slowly(self, actor: Actor, yielded: Any, job: Job | None) -> None:
        value = without_key(yielded)
        if job is not None and (address := job.origin.decoder.reply_address(job.record)):
            await self._agent.reply(job().key, value, *address)
        for sink in self._buffered:
            if sink.full:
                with waiting_for_output(for_room=True):
                    await sink.wait_for_room()
            sink.offer(value, actor.completion)
        for other in self._others:
            if isinstance(other, AgentT | ChannelT):
                with waiting_for_output():
                    await self._pass_on(other, yielded)
            elif isawaitable(result := other(value)):
                await result

    def _pass_on(self, target: Target, value: Any) -> Awaitable[None]:
        return self.topic_sinks.send(target, value)
