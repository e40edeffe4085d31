"""Gathers a stream's records for ``take()``, and keeps them from one ``take()`` to the next.

Faust's own buffer goes with its ``take()``. When a body leaves that by a crash, a ``break`` or a
``try``, Faust drops what it had gathered and acks what it reads next, unseen.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from faust.agents import current_agent
from faust.types import EventT, StreamT

from faust_ext.adapters.faust.conf import settings_of
from faust_ext.adapters.faust.plain_agents.reader import PlainMessage

log = logging.getLogger("faust_ext.transport.plain")

_POLL_SECONDS = 0.1


class Entry(NamedTuple):
    """A value, and its event unless the stream reads something other than a channel."""

    value: object
    event: EventT[object] | None

    @property
    def message(self) -> PlainMessage | None:
        """None unless it is from Kafka."""
        message = None if self.event is None else self.event.message
        return message if isinstance(message, PlainMessage) else None

    @property
    def is_stale(self) -> bool:
        """Whether its partition is being read again, here or by its next owner."""
        return (message := self.message) is not None and message.reader.closed


def _has_other_readers(app: Any, message: PlainMessage) -> bool:
    by_agent = any(message.topic in agent.get_topic_names() for agent in app.agents.values())
    return by_agent or len(app.topics._tp_index.get(message.tp, ())) > 1


class Batcher:
    """One stream's. A task reads the stream, so that a time-out never interrupts a read."""

    def __init__(self, stream: StreamT[object]) -> None:
        self._stream = stream
        self._reading: asyncio.Task[None] | None = None
        self._room = asyncio.Event()
        self._ready: asyncio.Future[None] | None = None
        #: Read, and not yet given to the body.
        self.gathered: list[Entry] = []
        self._last_read: EventT[object] | None = None
        #: The batch that the body has, and whether it acks that itself.
        self.given: list[Entry] = []
        self._acked_by_body = False
        #: The size of the batch that the body waits for, or 0.
        self.wanted = 0
        #: How often the body has asked for a batch.
        self.requests = 0
        self._left_at = time.monotonic()
        self._outside_agents = current_agent() is None
        self._warned = False

    def read_from(self, values: AsyncIterator[object]) -> None:
        self._reading = asyncio.create_task(self._read(values), name="faust_ext take()")
        self._reading.add_done_callback(lambda _: self._wake())

    @property
    def has_reader(self) -> bool:
        return self._reading is not None

    @property
    def not_yet_given(self) -> set[object]:
        """The messages that it has gathered, and one that a processor has or has raised for."""
        messages: set[object] = {entry.message for entry in self.gathered}
        # The stream's current event stays the last one read until the next is asked for.
        if (event := self._stream.current_event) is not None and event is not self._last_read:
            messages.add(event.message)
        return messages

    def stop(self) -> None:
        if self._reading is not None and self._reading is not asyncio.current_task():
            self._reading.cancel()

    async def _read(self, values: AsyncIterator[object]) -> None:
        async for value in values:
            self._last_read = self._stream.current_event
            self.gathered.append(entry := Entry(value, self._last_read))
            while len(self.gathered) >= self.wanted:
                self._wake()
                self._room.clear()
                if self.wanted or self.given or not self._outside_agents:
                    await self._room.wait()
                elif self._is_abandoned(entry.message):
                    await self._discard()
                    break
                else:
                    with contextlib.suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(self._room.wait(), _POLL_SECONDS)

    def _is_abandoned(self, message: PlainMessage | None) -> bool:
        """Nothing says whether a task will call ``take()`` again, and others cannot wait long."""
        app = self._stream.app
        if time.monotonic() - self._left_at < settings_of(app).ext_drain_timeout:
            return False
        return message is None or _has_other_readers(app, message)

    async def _discard(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "A task has left take() of %s for longer than ext_drain_timeout. So that other "
                "readers can go on, that stream passes over its records until the next take().",
                self._stream.channel,
            )
        entries, self.gathered = self.gathered, []
        await self._ack(entries)

    def _wake(self) -> None:
        if self._ready is not None and not self._ready.done():
            self._ready.set_result(None)

    async def next_batch(self, size: int, seconds: float | None, *, acks: bool) -> list[Entry]:
        """Empty once the stream has ended. An error in reading comes after what was read."""
        self.requests += 1
        await self.finish(self.given)
        await self._drop_stale()
        while True:
            await self._fill(size, seconds)
            await self._drop_stale()
            if self.gathered:
                self.given, self._acked_by_body = self.gathered[:size], not acks
                del self.gathered[:size]
                return self.given
            if self._reading is None or self._stream.should_stop:
                return []
            if self._reading.done():
                reading, self._reading = self._reading, None
                reading.result()

    async def _fill(self, size: int, seconds: float | None) -> None:
        if len(self.gathered) < size and self._reading is not None and not self._reading.done():
            self._ready, self.wanted = asyncio.get_running_loop().create_future(), size
            self._room.set()
            try:
                await asyncio.wait([self._ready], timeout=seconds)
            finally:
                self.wanted = 0
                self._note_left()

    async def finish(self, batch: list[Entry]) -> None:
        """The body is done with it. A ``take()`` that is closed late may say so a second time."""
        if batch is self.given:
            self.given = []
            self._note_left()
            if not self._acked_by_body:
                await self._ack(batch)

    def _note_left(self) -> None:
        self._left_at = time.monotonic()
        if self._outside_agents:
            self._room.set()

    async def _drop_stale(self) -> None:
        if stale := [entry for entry in self.gathered if entry.is_stale]:
            self.gathered = [entry for entry in self.gathered if not entry.is_stale]
            await self._ack(stale)  # which counts for nothing, but takes them off our hands

    def drop_kafka_records(self) -> None:
        """They will be read again."""
        self.gathered = [entry for entry in self.gathered if entry.message is None]
        self._room.set()

    async def _ack(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.event is not None:
                await self._stream.ack(entry.event)
