"""The compacted topic that holds the details of large checkpoints. It is made on first need."""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import errors
from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Admin, Span
from faust_ext.adapters.aiokafka.batch_sender import BatchSender
from faust_ext.adapters.aiokafka.connections import UNANSWERED, detached
from faust_ext.adapters.aiokafka.group import connection_options
from faust_ext.adapters.aiokafka.write_queue import Entry
from faust_ext.adapters.faust.compacted import prepare_compacted
from faust_ext.consumer.ports import TopicUnavailable
from faust_ext.worker.waits import Waits

#: How long a topic that could not be made is not asked for again.
_RETRY_SECONDS = 60.0
#: How long a partition's opening waits out Kafka's trouble with this topic.
_READ_SECONDS, _READ_RETRY_SECONDS = 30.0, 0.5


def checkpoint_topic_name(app_id: str) -> str:
    return f"{app_id}-ext-checkpoints"


class _Answers:
    """Gathers the offsets of one call's records, which Kafka answers for in order."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._offsets: list[int] = []
        self.outcome: asyncio.Future[list[int]] = asyncio.Future()

    def written(self, tp: TP, offset: int) -> None:
        if offset < 0:
            self.refused(errors.DuplicateSequenceNumber("Kafka did not give a record's offset"))
        self._offsets.append(offset)
        if len(self._offsets) == self._count and not self.outcome.done():
            self.outcome.set_result(self._offsets)

    def refused(self, error: BaseException) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(TopicUnavailable(repr(error)))


class KafkaCheckpointTopic:
    """The ``CheckpointTopic`` port. All its records are in partition 0."""

    def __init__(self, app: Any, waits: Waits) -> None:
        self._app = app
        self._waits = waits
        self.name = checkpoint_topic_name(app.conf.id)
        self._preparing: asyncio.Task[str | None] | None = None
        self._prepare_again_at = 0.0
        self._sender: BatchSender | None = None

    async def write(self, records: Sequence[tuple[bytes, bytes | None]]) -> list[int]:
        await self.prepare()
        # Its own queue, so that a write can be given up and holds up no flush of real output.
        self._sender = sender = self._sender or self._app.producer.record_writer.sender.sibling()
        answers = _Answers(len(records))
        for key, value in records:
            size = len(key) + len(value or b"")
            sender.add(self.name, 0, Entry(key, value, (), None, size, answers, fenced=True))
        try:
            return await answers.outcome
        except BaseException:
            self.close()
            raise

    async def prepare(self) -> None:
        task = self._preparing
        if task is None or (
            task.done() and task.result() and time.monotonic() >= self._prepare_again_at
        ):
            self._prepare_again_at = time.monotonic() + _RETRY_SECONDS
            self._preparing = task = detached(self._create())
        if (obstacle := await asyncio.shield(task)) is not None:
            raise TopicUnavailable(obstacle)

    async def _create(self) -> str | None:
        """Says why not, if the topic cannot be had."""
        app = self._app
        try:
            exists = await app.producer.record_writer.topics.count_partitions(self.name)
            if not (exists or app.conf.topic_allow_declare):
                return "it does not exist, and topic_allow_declare is off"
            await prepare_compacted(app, self.name)
        except Exception as error:  # whatever the cause, the worker can do without
            return repr(error)
        return None

    def close(self) -> None:
        """Give up what has not been written."""
        if self._sender is not None:
            self._sender.close()
            self._sender = None

    async def read(self, wanted: Mapping[bytes, range]) -> dict[bytes, bytes]:
        deadline = time.monotonic() + _READ_SECONDS
        with self._waits.on(f"the checkpoints in {self.name}") as wait:
            while True:
                try:
                    return await self._read(wanted)
                except UNANSWERED as error:
                    forbidden = isinstance(error, errors.TopicAuthorizationFailedError)
                    if forbidden or time.monotonic() >= deadline:
                        raise TopicUnavailable(repr(error)) from error
                    wait.note_error(type(error).__name__)
                await asyncio.sleep(_READ_RETRY_SECONDS)

    async def _read(self, wanted: Mapping[bytes, range]) -> dict[bytes, bytes]:
        values: dict[bytes, bytes] = {}
        tp, position = TP(self.name, 0), 0
        async with contextlib.AsyncExitStack() as stack:
            admin = await stack.enter_async_context(Admin(connection_options(self._app)))
            if self.name not in await admin.topics():
                raise TopicUnavailable("it does not exist, or this app may not describe it")
            if await admin.stable_end(tp) < max(offsets.stop for offsets in wanted.values()):
                ends = await admin.spans([tp])
                if await admin.stable_end(tp) < ends[tp].end:
                    raise errors.KafkaTimeoutError("an open transaction lies before them")
            for offsets in sorted(set(wanted.values()), key=lambda each: each.start):
                async for records in admin.read(
                    tp, Span(max(position, offsets.start), offsets.stop)
                ):
                    for record in records:
                        if record.value and record.offset in wanted.get(record.key, ()):
                            values[record.key] = record.value
                position = max(position, offsets.stop)
        return values
