"""One run of a plain ``@app.agent``'s body, from its start until it ends or Faust restarts it."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any

import faust.streams

from faust_ext.adapters.faust.plain_agents import foreign_take
from faust_ext.adapters.faust.plain_agents.batcher import Batcher
from faust_ext.adapters.faust.plain_agents.stream import Stream, batcher_of
from faust_ext.common.frames import waits_of
from faust_ext.worker.scope import Completion, TrackedOutput


def has_taker(stream: Any) -> bool:
    """Whether a body is in the stream's ``take()``, waiting for a batch or working on one."""
    if (batcher := batcher_of(stream)) is not None:
        return bool(batcher.wanted or batcher.given)
    return foreign_take.is_open(stream)


class PlainRun:
    """The scope of a plain agent's body, and what Faust's stream shows of its progress.

    It inspects the stream when asked, so that it costs nothing for each record.
    """

    has_failure_policy = False

    def __init__(
        self,
        actor: Any,
        completion: Callable[[], Completion],
        output_failed: Callable[[Completion, BaseException], None],
        track_output: Callable[[], TrackedOutput | None],
    ) -> None:
        self._track_output = track_output
        self._completion = completion
        self._output_failed = output_failed
        self._stream = self._first_stream = actor.stream.get_active_stream()
        self._taken_before: int = self._stream.events_total
        self._requests_before = batcher.requests if (batcher := batcher_of(self._stream)) else 0
        self._stream_known = False
        self.actor = actor
        self.agent: str = actor.agent.name
        self.task: asyncio.Task[Any] = actor.actor_task
        self.began = time.monotonic()
        self.output_waits = 0
        self.found_full_at = 0.0
        #: It ended in a way that Faust's restart deals with, so its last acks count.
        self.excused = False
        self.cancelled = False
        self.has_raised = False

    @property
    def completion(self) -> Completion | None:
        return self._completion()

    def output_failed(self, completion: Completion, error: BaseException) -> None:
        self._output_failed(completion, error)

    def track_output(self) -> TrackedOutput | None:
        return self._track_output()

    def begin_flush(self) -> bool:
        return True

    def raise_if_output_lost(self) -> None:
        """A rejection has ended the worker, and a dropped value's record is the next owner's."""

    def note_cancelled(self) -> None:
        """A drain or stop has cancelled it, so the record in its hands is not done."""
        self.cancelled = True

    def note_ended(self) -> None:
        self.excused = not self.cancelled

    def has_abandoned(self, stream: Any) -> bool:
        """Whether that is a stream that the body made, whose foreign ``take()`` goes on unseen."""
        if not self.has_raised or stream is self.stream:
            return False
        return batcher_of(stream) is None and stream._next is None and not has_taker(stream)

    @property
    def stream(self) -> Any:
        """What the body iterates over, after any ``noack()`` or ``group_by()``."""
        if not self._stream_known:
            self._stream = self.actor.stream.get_active_stream()
            self._stream_known = self._taken_from(self._stream) > 0
        return self._stream

    @property
    def taken(self) -> int:
        """Records that the stream has given out in this run."""
        return self._taken_from(self.stream)

    def _taken_from(self, stream: Any) -> int:
        total: int = stream.events_total
        return total - (self._taken_before if stream is self._first_stream else 0)

    @property
    def steps(self) -> int:
        """A count that rises only when the body goes on. ``take()`` reads ahead of the body."""
        if (batcher := self.batcher) is None:
            return self.taken
        before = self._requests_before if self.stream is self._first_stream else 0
        return batcher.requests - before

    def finished(self, held: int) -> int:
        """The records or batches that it has got past, given how many records it holds."""
        return max(0, self.steps - (1 if self.batcher else max(1, held)))

    @property
    def batcher(self) -> Batcher | None:
        return batcher_of(self.stream)

    @property
    def not_yet_given(self) -> set[object]:
        """The messages that its ``take()`` has read and is still to give to the body."""
        if (batcher := self.batcher) is not None:
            return batcher.not_yet_given
        event = self.stream.current_event
        return set() if event is None else {event.message}

    @property
    def batching(self) -> bool:
        """Whether ``take()`` or one of its kind reads the stream, in a task of its own."""
        return bool(self.stream._passive)

    @property
    def has_foreign_take(self) -> bool:
        return self.batching and self.batcher is None

    @property
    def discarding(self) -> bool:
        """When the body leaves a foreign ``take()``, its task goes on and acks what nobody sees."""
        return self.has_foreign_take and not has_taker(self.stream)

    @property
    def has_backlog(self) -> bool:
        queue = getattr(self.stream.channel, "queue", None)
        return queue is not None and not queue.empty()

    @property
    def awaited_batch_size(self) -> int:
        """The size of the ``take()`` that the body waits in with nothing queued, or else 0."""
        return self.batcher.wanted if self.batcher and not self.has_backlog else 0

    async def prepare_for_restart(self) -> None:
        """Let go of what the body had, which the traceback would otherwise keep in its hands."""
        self.has_raised = True
        if isinstance(self.actor.stream, Stream):
            self.actor.stream.expect_restart()
        if inspect.isasyncgen(body := self.actor.it):
            await body.aclose()
        if (batcher := self.batcher) is not None:
            await batcher.finish(batcher.given)
        elif self.batching:
            await foreign_take.hold_until_restart(self.stream)
        elif isinstance(self.stream, Stream):
            await self.stream.close_loops_of(self.task)

    @property
    def asking(self) -> bool:
        """Whether the body is waiting for its next record or batch."""
        if (batcher := self.batcher) is not None:
            return bool(batcher.wanted) and not self.task.done()
        if not self.batching and self.stream.current_event is not None:
            return False
        return any(
            wait.for_value and wait.frame.f_globals is vars(faust.streams)
            for wait in waits_of(self.task)
        )
