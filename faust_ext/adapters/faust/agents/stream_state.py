"""What one run of a body has read, shared by its stream and the streams derived from it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from faust_ext.adapters.faust.agents.stream_service import StreamService
from faust_ext.common.faults import Fault
from faust_ext.engine.actor import Actor
from faust_ext.engine.stage import Stage
from faust_ext.errors import ConfigurationError

T = TypeVar("T")


class LoopLeft(Exception):
    """The body began a loop while it still had a record from the last one."""


class StreamState:
    """Who loops over the stream, what is left of the record in hand, and the stream's service."""

    def __init__(self, stage: Stage, actor: Actor) -> None:
        self.stage = stage
        self.actor = actor
        #: Values made from the record in hand that the body has yet to see, the next one last.
        self.left: list[object] = []
        self.task: asyncio.Task[object] | None = None
        #: Whether this run of the body is over.
        self.ended = False
        self._service: StreamService | None = None

    def service(self, label: str) -> StreamService:
        if self._service is None:
            self._service = StreamService(label, self._crashed)
        return self._service

    def _crashed(self, error: BaseException) -> None:
        stage = self.stage
        stage.faults.fail(
            Fault(f"a stream crashed with {type(error).__name__}", error, stage.agent)
        )

    async def stop_service(self) -> None:
        if (service := self._service) is not None:
            await service.stop()
            self._service = None

    def end(self) -> asyncio.Task[None] | None:
        """Stop what the body has tied to its stream, in the task returned."""
        self.ended = True
        if self._service is None:
            return None
        return self.stage.faults.spawn("the end of a stream", self._service.stop())

    def begin_loop(self) -> None:
        actor, task = self.actor, asyncio.current_task()
        if self.task is not None and self.task is not task and not self.task.done():
            raise ConfigurationError(
                f"Two tasks of {actor.agent} read one stream, so one's record would count as "
                "done when the other asks for more. Use one loop, and raise concurrency= instead."
            )
        self.task = task
        actor.set_loop_task(task)
        self.left.clear()
        # Whether an exception or a break ended the last loop cannot be told from here.
        if actor.completion is not None and actor.error is None and not actor.interrupted:
            error = LoopLeft(
                "the agent left its loop with this record in hand, and began another. Let the "
                "exception out to see it here, or catch it inside the loop to pass over the record"
            )
            actor.fail(error)

    @contextmanager
    def refusals(self) -> Iterator[None]:
        """A mistake in the use of the stream ends the worker, even if the body catches it."""
        try:
            yield
        except ConfigurationError as error:
            stage = self.stage
            stage.faults.fail(Fault(str(error), error, stage.agent))
            raise


class Loop(Generic[T]):
    """An iterator that knows each time that an ``async for`` starts on it."""

    def __init__(self, begin: Callable[[], None], source: AsyncIterator[T]) -> None:
        self._begin = begin
        self._next = source.__anext__
        begin()

    def __aiter__(self) -> "Loop[T]":
        self._begin()
        return self

    def __anext__(self) -> Awaitable[T]:
        return self._next()
