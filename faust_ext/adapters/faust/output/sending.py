"""A message on its way from a call of ``send`` to our writer, or to its attempt."""

import asyncio
import functools
import logging
from collections.abc import Generator
from contextvars import ContextVar
from typing import Any

from aiokafka.structs import RecordMetadata, TopicPartition
from faust.exceptions import ProducerSendError
from faust.types import TP

from faust_ext.adapters.aiokafka.write_queue import Entry, WriteQueue
from faust_ext.adapters.faust.output.fencing import has_lost_its_record, is_fenced
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.adapters.faust.output.trace_headers import trace_headers
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.actor import Actor
from faust_ext.engine.exactly_once.current import own_attempt
from faust_ext.worker.kafka import Headers, OutputDropped
from faust_ext.worker.scope import Scope, current_scope, waiting_for_output

log = logging.getLogger("faust_ext.transport.producer")

_CREATE_TIME, _LOG_APPEND_TIME = 0, 1
#: As a count of drops it matches none, so the send is refused.
_ALREADY_DROPPED = -1


class Answer(asyncio.Future[RecordMetadata]):
    """Kafka's answer to a send. Waiting for it does not count towards a record's time-out."""

    def __await__(self) -> Generator[Any, None, RecordMetadata]:
        with waiting_for_output():
            return (yield from super().__await__())


class Send:
    """One message, from the call that sends it until Kafka answers. It holds its record open."""

    __slots__ = (
        "_answer",
        "_completion",
        "_drops",
        "_queue",
        "_scope",
        "_timestamp",
        "_writer",
        "trace",
    )

    def __init__(self, record_writer: RecordWriter, scope: Scope | None) -> None:
        self._writer = record_writer
        #: Taken now, since ``send_soon`` goes on in another task.
        self.trace = trace_headers(record_writer)
        self._scope = scope
        self._completion = None if scope is None else scope.completion
        self._queue: WriteQueue | None = None
        #: For a fenced send that is not yet queued, the writer's ``drops`` when it began.
        self._drops = record_writer.drops if is_fenced(scope) else None
        if has_lost_its_record(scope):
            self._drops = _ALREADY_DROPPED
        if self._drops is not None:
            record_writer.expect_fenced()
        if self._completion is not None:
            self._completion.hold()

    @property
    def has_record(self) -> bool:
        return self._completion is not None

    @property
    def queued(self) -> bool:
        return self._queue is not None

    def enqueue(
        self, tp: TP, key: bytes | None, value: bytes | None, headers: Headers, timestamp: int
    ) -> Answer:
        record_writer, fenced = self._writer, self._drops is not None
        self._answer = Answer()
        if fenced and self._drops != record_writer.drops:
            self.refused(OutputDropped())
            return self._answer
        size = len(key or b"") + len(value or b"") + sum(len(h or b"") for _, h in headers)
        entry = Entry(key, value, headers, timestamp, size, self, fenced)
        self._queue = record_writer.sender.add(*tp, entry)
        self._stop_expecting()
        self._timestamp = timestamp
        return self._answer

    def _stop_expecting(self) -> None:
        if self._drops is not None:
            self._writer.stop_expecting()
            self._drops = None

    def abandon(self, error: BaseException | None = None) -> None:
        """Let go of the record, as this will not be written. Pass an error to fail the record."""
        self._stop_expecting()
        completion, self._completion = self._completion, None
        if completion is None or self._scope is None:
            return
        if error is None or isinstance(error, OutputDropped):
            completion.release()
        else:
            self._scope.output_failed(completion, error)

    def written(self, tp: TP, offset: int) -> None:
        queue = self._queue
        assert queue is not None
        if not self._answer.done():  # a caller that stops waiting cancels it, but not the write
            stamp = self._timestamp, _CREATE_TIME
            if queue.append_time != -1:
                stamp = queue.append_time, _LOG_APPEND_TIME
            place = *tp, TopicPartition(*tp), offset
            self._answer.set_result(RecordMetadata(*place, *stamp, queue.log_start))
        if self._completion is not None:
            self._completion.release()

    def refused(self, error: BaseException) -> None:
        if not self._answer.done():
            self._answer.set_exception(error)
        self.abandon(error)


class StagedSend(Send):
    """Under exactly-once, a message that goes to its attempt. Its answer comes at once."""

    __slots__ = ("_attempt", "_expected", "_staged")

    def __init__(self, record_writer: RecordWriter, attempt: Attempt) -> None:
        self._writer = record_writer
        self.trace = trace_headers(record_writer)
        self._attempt = attempt
        self._staged = False
        self._expected = True
        # Hot path: the attempt's count is changed here and in ``abandon``.
        attempt.expected += 1

    @property
    def has_record(self) -> bool:
        return True

    @property
    def queued(self) -> bool:
        return self._staged

    def enqueue(
        self, tp: TP, key: bytes | None, value: bytes | None, headers: Headers, timestamp: int
    ) -> Answer:
        answer = Answer()
        if self._attempt.open:
            size = self._writer.measure(key, value, headers)
            self._attempt.send(Write(*tp, key, value, headers, timestamp, size))
            # It has no offset until it is committed, which waits for the body to end.
            place = *tp, TopicPartition(*tp), -1
            answer.set_result(RecordMetadata(*place, timestamp, _CREATE_TIME, -1))
        else:
            answer.set_exception(
                ProducerSendError("The attempt that made this send has failed, so it is dropped.")
            )
        self._staged = True
        self.abandon()
        return answer

    def abandon(self, error: BaseException | None = None) -> None:
        if self._expected:
            self._expected = False
            self._attempt.expected -= 1
        if error is not None:
            self._attempt.fail(error)


def begin_send(record_writer: RecordWriter) -> Send:
    """For the running code."""
    if not record_writer.stages_output:
        return Send(record_writer, current_scope.get())
    attempt = own_attempt()
    if attempt is not None and not attempt.accepted:
        return StagedSend(record_writer, attempt)
    if isinstance(actor := current_scope.get(), Actor):
        _warn_of_unstaged_sends(actor.agent)
    return Send(record_writer, None)


@functools.cache
def _warn_of_unstaged_sends(agent: str) -> None:
    log.warning(
        "%s sends to Kafka outside any attempt: before its loop, or from a task that is not part "
        "of the record in hand. Such a send goes out at once, and exactly-once does not cover it. "
        "Await it inside the loop.",
        agent,
    )


#: Carries a send through aiokafka's and Faust's code, which have no argument for it.
current_send: ContextVar[Send | None] = ContextVar("faust_ext_send", default=None)
