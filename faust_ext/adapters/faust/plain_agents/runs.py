"""One run of a plain ``@app.agent``'s body, from its start until it ends or Faust restarts it."""

import asyncio
import gc
import inspect
import time
from collections.abc import Callable
from itertools import compress
from types import AsyncGeneratorType
from typing import Any

import faust.streams
from faust.exceptions import Skip

from faust_ext.adapters.faust.plain_agents.reader import PlainMessage
from faust_ext.common.frames import waits_of
from faust_ext.worker.scope import Completion, TrackedOutput

#: Turns of the loop within which asyncio closes an abandoned chain of generators.
_CLOSING_TURNS = 20
_GATE_POLL_SECONDS = 0.01


def has_taker(stream: Any) -> bool:
    return any(getattr(each, "__name__", "") == "add_to_buffer" for each in stream._processors)


def _open_takes(stream: object) -> "list[AsyncGeneratorType[object, None]]":
    """The stream's suspended ``take()``s. Faust keeps no list of them, so this walks the heap."""
    return [
        each
        for each in gc.get_objects()
        if type(each) is AsyncGeneratorType
        and (frame := each.ag_frame) is not None
        and frame.f_globals is vars(faust.streams)
        and "add_to_buffer" in frame.f_locals
        and frame.f_locals["self"] is stream
        and not each.ag_running
    ]


class _Gate:
    """A stream's processor that holds a record back until some ``take()`` is there to have it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __call__(self, value: Any) -> Any:
        while not (has_taker(self._stream) or self._stream.should_stop):
            await asyncio.sleep(_GATE_POLL_SECONDS)
        event = self._stream.current_event
        if event and isinstance(event.message, PlainMessage) and event.message.reader.closed:
            raise Skip  # it is being read again, here or by its next owner
        return value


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
        self._stream_known = False
        self.actor = actor
        self.agent: str = actor.agent.name
        self.task: asyncio.Task[Any] = actor.actor_task
        self.began = time.monotonic()
        self.output_waits = 0
        self.found_full_at = 0.0
        #: It ended in a way that Faust's restart deals with, so its last acks count.
        self.excused = False
        self._cancelled = False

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
        self._cancelled = True

    def note_ended(self) -> None:
        self.excused = not self._cancelled

    @property
    def leaves_records_behind(self) -> bool:
        """Whether a crash now loses what ``take()`` has buffered. A drain rereads that anyway."""
        return self.batching and not self._cancelled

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
    def batching(self) -> bool:
        """Whether ``take()`` or one of its kind reads the stream, in a task of its own."""
        return bool(self.stream._passive)

    @property
    def discarding(self) -> bool:
        """When the body leaves ``take()``, that task goes on, and acks records that nobody sees."""
        return self.batching and not has_taker(self.stream)

    @property
    def has_backlog(self) -> bool:
        queue = getattr(self.stream.channel, "queue", None)
        return queue is not None and not queue.empty()

    @property
    def awaited_batch_size(self) -> int:
        """The size of the ``take()`` that the body waits in with nothing queued, or else 0."""
        if self.batching and not self.has_backlog:
            for wait in waits_of(self.task):
                if wait.for_value and wait.frame.f_globals is vars(faust.streams):
                    return int(wait.frame.f_locals.get("max_", 0))
        return 0

    async def prepare_for_restart(self) -> None:
        """Leave the stream so that it neither blocks nor drops records until Faust restarts us."""
        stream, body = self.stream, self.actor.it
        if inspect.isasyncgen(body):
            await body.aclose()  # the traceback would keep it, and the record in its hands, alive
        if not self.batching:
            return
        if not any(isinstance(processor, _Gate) for processor in stream._processors):
            stream._processors.append(_Gate(stream))
        in_hand = stream.current_event
        for _ in range(_CLOSING_TURNS):
            if self.discarding:
                break
            await asyncio.sleep(0)
        else:
            # Something still refers to it. Closed later, it would upset the next run's take().
            for take in _open_takes(stream):
                await take.aclose()
        if self.discarding:
            # Or the next record would be acked on its way into a batch.
            stream.enable_acks = False
        # Until the reading task has let go of its record, it would hand that to the next take().
        for _ in range(_CLOSING_TURNS):
            if in_hand is None or stream.current_event is not in_hand:
                break
            await asyncio.sleep(0)

    def empty_unfilled_batch(self) -> bool:
        """Drop Kafka's records from the batch that it waits for. False if that is about to run."""
        for wait in waits_of(self.task):
            if wait.for_value and wait.frame.f_globals is vars(faust.streams):
                take = wait.frame.f_locals
                if "max_" in take:
                    values, events = take["buffer"], take["events"]
                    if len(values) >= take["max_"]:
                        return False
                    others = [not isinstance(event.message, PlainMessage) for event in events]
                    values[:] = compress(values, others)
                    events[:] = compress(events, others)
        return True

    @property
    def asking(self) -> bool:
        """Whether the body is waiting for its next record or batch."""
        if not self.batching and self.stream.current_event is not None:
            return False
        return any(
            wait.for_value and wait.frame.f_globals is vars(faust.streams)
            for wait in waits_of(self.task)
        )
