"""Turns the acks of plain ``@app.agent``s into done records.

An ack is not tied to the output made for its record (think of ``take()``). So acks and output
are gathered in rounds, and a round's acks count once its output, and all before it, is safe.

Faust also acks a record whose agent raised, and does so before anyone can know whether the error
is fatal. So an ack made while an exception unwinds is in doubt until its agent has gone on to the
next record, or has ended in a way that is no fault.
"""

import asyncio
import logging
import sys
import time
from collections import Counter, deque
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple
from weakref import WeakSet

from faust import Sensor, current_event
from faust.types import TP

from faust_ext.adapters.asyncio.waiters import body_waited_for
from faust_ext.adapters.faust.plain_agents.output import PlainOutput
from faust_ext.adapters.faust.plain_agents.reader import PlainMessage, PlainReader
from faust_ext.adapters.faust.plain_agents.runs import PlainRun, has_taker
from faust_ext.common.faults import Fault
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.scope import Completion, current_scope
from faust_ext.worker.state import Worker


class _Round:
    """Acks made at about one time, and the completion that holds them until output is safe."""

    def __init__(self) -> None:
        self.holds = 0
        self.acks: list[tuple[PlainReader, int]] = []

    def hold(self) -> None:
        self.holds += 1

    def release(self) -> None:
        self.holds -= 1


class _Doubt(NamedTuple):
    """An ack made while an exception unwound, which counts only if that proves harmless."""

    message: PlainMessage
    #: None if the stream is not an agent's own. Then only time can tell.
    run: PlainRun | None
    steps: int
    since: float


class AckTracker(Sensor):
    """Decides which of the plain agents' acks count, and when.

    It is a sensor so that Faust tells it which stream has which record in hand.
    """

    logger = logging.getLogger("faust_ext.transport.plain")

    def __init__(self, app: Any, worker: Worker, faults: FaultHandler) -> None:
        super().__init__()
        self._worker = worker
        self._faults = faults
        self.app = app
        self._round = _Round()
        self._closed_rounds: deque[_Round] = deque()
        self._doubts: list[_Doubt] = []
        self._may_batch: set[PlainRun] = set()
        #: By stream, the readers of what it holds. An entry goes whenever that changes.
        self._batch_readers: dict[object, set[PlainReader]] = {}
        #: The latest run of each actor. One that has crashed stays until Faust replaces it.
        self.runs: dict[Hashable, PlainRun] = {}
        #: Messages that streams have taken and not acked, oldest first, with those streams.
        self.in_hand: dict[Any, list[Any]] = {}
        #: Streams outside any agent whose ``take()`` has been given records from Kafka.
        self.outside_batchers: WeakSet[Any] = WeakSet()
        self.acks = 0
        #: While set, no ack counts: Faust acks a record whose agent was cancelled or has died.
        self.ignore_acks = False
        #: Where a ``take()`` that ended early has left records that Faust will not give out again.
        self._topics_to_redeliver: set[str] = set()

    @property
    def completion(self) -> Completion | None:
        return self._round

    def output_failed(self, completion: Completion, error: BaseException) -> None:
        self._faults.fail(Fault("Kafka refused a record that a plain agent sent", error))

    def track_output(self) -> PlainOutput:
        """Only records in hand are sure to run again, so only their values may be dropped."""
        run, event = current_scope.get(), current_event()
        readers: Collection[PlainReader] = ()
        lane = None
        if isinstance(run, PlainRun) and run.batching:
            if asyncio.current_task() is run.task:
                readers = self._readers_of_batch(run)
        elif event and isinstance(message := event.message, PlainMessage) and not message.acked:
            readers, lane = (message.reader,), (message.tp, message.key)
        return PlainOutput(self.app, self._round, readers, lane, self._faults.fail)

    def _readers_of_batch(self, run: PlainRun) -> set[PlainReader]:
        """They are looked up once for a batch, not for each of its values."""
        if run.stream not in self._batch_readers:
            self._batch_readers[run.stream] = {message.reader for message in self.held_by(run)}
        return self._batch_readers[run.stream]

    def begin_run(self, slot: Hashable, actor: Any) -> PlainRun:
        self.forget_run(slot)
        run = self.runs[slot] = PlainRun(
            actor, lambda: self._round, self.output_failed, self.track_output
        )
        self._may_batch.add(run)
        return run

    def forget_run(self, slot: Hashable) -> None:
        if slot in self.runs:
            self._may_batch.discard(self.runs.pop(slot))
            self._batch_readers.clear()

    def awaited_batches(self) -> Counter[object]:
        """By empty queue, the total size of the batches that agents are waiting to fill from it."""
        sizes: Counter[object] = Counter()
        for run in self._may_batch:
            if size := run.awaited_batch_size:
                sizes[run.stream.channel.queue] += size
        return sizes

    def doubts(self, run: PlainRun) -> bool:
        return any(doubt.run is run for doubt in self._doubts)

    def holders(self) -> set[object]:
        """The streams that have a message in hand."""
        return {stream for streams in self.in_hand.values() for stream in streams}

    def held_by(self, run: PlainRun) -> list[PlainMessage]:
        """The records that it has not finished cleanly, oldest first."""
        stream = run.stream
        doubted = [doubt.message for doubt in self._doubts if doubt.run is run]
        held = [message for message, streams in self.in_hand.items() if stream in streams]
        return list(dict.fromkeys(doubted + held))

    def let_go(self, run: PlainRun) -> list[PlainMessage]:
        """Take off its hands what a crashed ``take()`` has not acked, and will not give again."""
        stream, to_come = run.stream, run.not_yet_given
        left = [m for m, streams in self.in_hand.items() if stream in streams and m not in to_come]
        for message in left:
            self._remove_holder(message, stream)
        return left

    def _remove_holder(self, message: PlainMessage, stream: object) -> None:
        streams = self.in_hand[message]
        streams.remove(stream)
        if self._batch_readers:
            self._batch_readers.pop(stream, None)
        if not streams:
            del self.in_hand[message]

    def on_stream_event_in(self, tp: TP, offset: int, stream: Any, event: Any) -> None:
        if isinstance(event.message, PlainMessage):
            self.in_hand.setdefault(event.message, []).append(stream)
            if self._batch_readers:
                self._batch_readers.pop(stream, None)
            if stream._passive:
                if isinstance(scope := current_scope.get(), OutsideAgents):
                    self.outside_batchers.add(stream)
                elif isinstance(scope, PlainRun) and scope.has_abandoned(stream):
                    event.message.add_doubt()  # for good, since no agent will see it

    def on_stream_event_out(
        self, tp: TP, offset: int, stream: Any, event: Any, state: Any = None
    ) -> None:
        # With several agents on a topic, the message is acked only when the last has finished.
        streams = self.in_hand.get(event.message)
        if streams and stream in streams:
            self.check_ack(event.message)
            self._remove_holder(event.message, stream)

    def check_ack(self, message: PlainMessage) -> None:
        unwinding = sys.exc_info()[1] is not None
        if not (unwinding or self._may_batch) or not self.counting:
            return
        # The tasks that read for take() and close an abandoned stream inherit the agent's context.
        run = current_scope.get()
        if not unwinding:
            if isinstance(run, PlainRun) and run.discarding:
                message.add_doubt()  # for good, since no agent has seen it
                self._topics_to_redeliver.add(message.topic)
            return
        if isinstance(run, PlainRun) and run.stream in self.in_hand.get(message, ()):
            self._doubts.append(_Doubt(message, run, run.steps, 0.0))
        else:
            self._doubts.append(_Doubt(message, None, 0, time.monotonic()))
        message.add_doubt()

    def acknowledge(self, message: PlainMessage) -> None:
        self.check_ack(message)
        for stream in self.in_hand.pop(message, ()):
            self._batch_readers.pop(stream, None)
        if self.counting and not message.doubts:
            self.acks += 1
            self._round.acks.append((message.reader, message.offset))

    def settle(self) -> None:
        if self._doubts and self.counting:
            self._resolve_doubts()
        rounds = self._closed_rounds
        if self._round.acks and not self._discarding():
            rounds.append(self._round)
            self._round = _Round()
        while rounds and not rounds[0].holds:
            for reader, offset in rounds.popleft().acks:
                reader.done(offset)

    def take_topics_to_redeliver(self) -> set[str]:
        """Each once its last acks have counted, and an agent is there to have its records."""
        if not self._topics_to_redeliver or self._discarding():
            return set()
        topics = self._topics_to_redeliver - {doubt.message.topic for doubt in self._doubts}
        self._topics_to_redeliver -= topics
        return topics

    @property
    def counting(self) -> bool:
        """Whether acks count. After a fatal fault none does, since Faust acks a failed record."""
        return not (self.ignore_acks or self._worker.surrendered)

    @property
    def surrendered(self) -> bool:
        return self._worker.surrendered

    def start_counting_acks(self) -> None:
        self.ignore_acks = False

    def note_missing_records(self, topics: Collection[str]) -> None:
        self._topics_to_redeliver.update(topics)

    def forget_records_in_hand(self) -> None:
        self.in_hand.clear()
        self._batch_readers.clear()

    def stop_counting_acks(self) -> None:
        """Count no more acks in this generation, nor those that are still in doubt."""
        self.settle()
        self.ignore_acks = True
        self._topics_to_redeliver.clear()
        self._doubts.clear()
        self._batch_readers.clear()
        self._round.acks.clear()

    def _resolve_doubts(self) -> None:
        long_ago = time.monotonic() - self.app.conf.ext_drain_timeout - 1
        asking = {run for run in {doubt.run for doubt in self._doubts} if run and run.asking}
        doubts, self._doubts = self._doubts, []
        for doubt in doubts:
            message, run = doubt.message, doubt.run
            if run is None:
                harmless = doubt.since < long_ago and not self._worker.ending
            else:
                went_on = (run in asking or run.steps > doubt.steps) and not run.discarding
                harmless = run.excused or went_on
            if not harmless:
                self._doubts.append(doubt)
                continue
            message.remove_doubt()
            self._batch_readers.clear()
            if message.acked and not message.doubts:
                self._round.acks.append((message.reader, message.offset))

    def _discarding(self) -> bool:
        self._may_batch = {run for run in self._may_batch if run.batching or not run.taken}
        return any(run.discarding for run in self._may_batch)

    @property
    def unsettled(self) -> bool:
        return bool(self._closed_rounds or self._round.acks)


class OutsideAgents:
    """The scope of an app's other code, which may still iterate over a stream of its own."""

    has_failure_policy = True
    output_waits = 0
    found_full_at = 0.0

    def __init__(self, ack_tracker: AckTracker) -> None:
        self._ack_tracker = ack_tracker

    @property
    def completion(self) -> Completion | None:
        has_record = current_event() is not None or self.batching_stream() is not None
        return self._ack_tracker.completion if has_record else None

    def batching_stream(self) -> Any:
        """The one whose batch the running task works on. ``take()`` sets no current event."""
        if not self._ack_tracker.outside_batchers:
            return None
        try:
            task = asyncio.current_task()
        except RuntimeError:  # in a thread
            return None
        for stream in filter(has_taker, self._ack_tracker.outside_batchers):
            if task is not None and body_waited_for(task, [stream.task_owner].__contains__):
                return stream
        return None

    def output_failed(self, completion: Completion, error: BaseException) -> None:
        self._ack_tracker.output_failed(completion, error)

    def track_output(self) -> PlainOutput | None:
        return None if self.completion is None else self._ack_tracker.track_output()

    def begin_flush(self) -> bool:
        return self.completion is not None

    def raise_if_output_lost(self) -> None:
        """As for a plain agent, there is nothing to raise."""
