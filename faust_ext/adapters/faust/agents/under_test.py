"""``agent.test_context()``: the real stages on an in-memory channel, with no Kafka."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from faust.types.tuples import Message

from faust_ext.adapters.faust.agents.kept_output import KeptOutput
from faust_ext.adapters.faust.agents.staged_agent import StagedAgent
from faust_ext.adapters.faust.agents.stream import KeyedStream
from faust_ext.adapters.faust.repointing import (
    close_producer,
    follow_running_loop,
    has_started_producer,
)
from faust_ext.common.faults import Fault, causes_of, is_always_fatal
from faust_ext.engine.engine import Engine
from faust_ext.errors import RetryAfter, Throttled
from faust_ext.options import Retry
from faust_ext.sinks.base import SinkHost, kept_for_test
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker

_POLL_SECONDS = 0.001


def _ends_the_test(error: BaseException) -> bool:
    """A worker would wait after these two, perhaps for ever."""
    waits = any(isinstance(cause, Throttled | RetryAfter) for cause in causes_of(error))
    return waits or is_always_fatal(error)


class AgentUnderTest(StagedAgent):
    """``results`` has what the body yielded or, if it never yields, each value that was put.

    A record gets one attempt, whose error ``put`` raises. The rate limit is left out. What sinks
    are given is serialized and kept for ``sent_to``. Only topic sinks also send it, and not with
    ``broker=False``.
    """

    logger = logging.getLogger("faust_ext.agents.under_test")
    in_test = True

    def __init__(
        self, agent: StagedAgent, channel: Any, *, broker: bool = True, **changes: Any
    ) -> None:
        app = agent.app
        app.flow_control.resume()
        self.results: dict[int, Any] = {}
        self.sent_offset = 0
        self._topic = next(iter(agent.get_topic_names()), "<internal>")
        self._fault: Fault | None = None
        self._yields = True
        self._owns_producer = False
        worker, faults = Worker(), FaultHandler(self._note_fault, _ends_the_test)
        super().__init__(
            agent.fun,
            engine=Engine(lambda: app.conf, worker, faults, Lease()),
            worker=worker,
            faults=faults,
            sink_host=SinkHost(lambda cause, error: faults.fail(Fault(cause, error))),
            options=replace(
                agent.options, retry=Retry(attempts=1), rate_limit=None, on_failure="crash"
            ),
            app=app,
            name=agent.name,
            channel=app.channel() if channel is None else channel,
            sink=list(changes.get("sink", agent.sinks)),
            use_reply_headers=True,
        )
        self._kept = KeptOutput(self, self.sinks, self._note_result, uses_broker=broker)
        self._output = self._kept

    def sent_to(self, sink: object, stream: str | None = None) -> list[Any]:
        """What the sink has been given, in order. ``stream`` picks one of a Firehose sink's."""
        return self._kept.sent_to(sink, stream)

    def _note_fault(self, fault: Fault) -> None:
        self._fault = self._fault or fault

    def _note_result(self, value: Any) -> None:
        self.results[len(self.results)] = value

    def _raise_fault(self) -> None:
        if self._fault is not None:
            raise self._fault.error or RuntimeError(self._fault.cause)

    def run_body(self, stream: KeyedStream[object]) -> Any:
        kept_for_test.set(self._kept.keep)
        running = super().run_body(stream)
        self._yields = inspect.isasyncgen(running)
        return running

    async def _wait_for_the_end(self) -> None:
        """A refusal is raised to the test instead."""

    async def on_start(self) -> None:
        # pytest-asyncio gives each test a new loop, on which an old producer would never answer.
        follow_running_loop(self.app)
        self._owns_producer = not has_started_producer(self.app)
        await super().on_start()
        if self._fault is not None:
            await self.on_stop()
            self._raise_fault()

    async def on_stop(self) -> None:
        await super().on_stop()
        if self._owns_producer:
            await close_producer(self.app)

    async def put(
        self,
        value: Any = None,
        key: Any = None,
        partition: int | None = None,
        timestamp: float | None = None,
        headers: Any = None,
        key_serializer: Any = None,
        value_serializer: Any = None,
        *,
        wait: bool = True,
    ) -> Any:
        """Give the agent one record, and by default wait until it is done.

        As in Faust, the key and value reach the agent as they are, whatever the serializers.
        """
        place = self._topic, partition or 0, self.sent_offset
        message = Message(*place, timestamp or time.time(), 0, headers, key, value, b"")
        event = self.app.create_event(key, value, headers, message)
        self.sent_offset += 1
        pump = self._pump
        assert pump is not None
        offset = pump.put(event)
        if not self._yields:
            self._note_result(value)
        if wait:
            await self._wait_while(lambda: pump.is_pending(offset))
        return event

    async def put_many(self, records: Iterable[tuple[Any, Any]]) -> None:
        """Give the agent ``(key, value)`` pairs all at once, and ``wait_done``."""
        for key, value in records:
            await self.put(value, key, wait=False)
        await self.wait_done()

    async def wait_done(self) -> None:
        """Wait until all that was put is done. A part-filled batch runs at once."""
        (stage,) = self.stages
        stage.dispatcher.disable_linger(True)
        try:
            await self._wait_while(lambda: any(each.buffered for each in stage.readers.values()))
        finally:
            stage.dispatcher.disable_linger(False)

    async def _wait_while(self, busy: Callable[[], bool]) -> None:
        while busy():
            self._raise_fault()
            await asyncio.sleep(_POLL_SECONDS)
