"""Hands fetched records to Faust's own conductor: plain agents, changelogs and replies."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from faust.types import TP
from faust.types.tuples import ConsumerMessage

from faust_ext.core.record import Record
from faust_ext.worker.fault_handler import FaultHandler

_SLICE = 256
_ROOM_POLL_SECONDS = 0.005

_Parcel = tuple[TP, Sequence[Record], Callable[..., Any]]


def _missing_timestamp(app: Any) -> float | None:
    """None, as in Faust, unless a windowed table would fail on that."""
    return time.time() if any(table.window for table in app.tables.values()) else None


def message_fields(app: Any, tp: TP, record: Record) -> tuple[Any, ...]:
    """The positional arguments of Faust's ``Message``."""
    timestamp = _missing_timestamp(app) if record.timestamp is None else record.timestamp / 1000
    return (
        tp.topic,
        tp.partition,
        record.offset,
        timestamp,
        record.timestamp_type,
        record.headers,
        record.key,
        record.value,
        None,
        # The sizes. aiokafka gives -1 for null, and Faust measures the others.
        -1 if record.key is None else None,
        -1 if record.value is None else None,
    )


class Relay:
    """One task for each topic, so that a full queue holds up neither fetching nor other topics."""

    def __init__(self, app: Any, faults: FaultHandler) -> None:
        self._app = app
        self._faults = faults
        self._inboxes: dict[str, asyncio.Queue[_Parcel]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        #: Records not yet handed over.
        self.waiting: Counter[TP] = Counter()

    def channels(self, tp: TP) -> set[Any]:
        channels: set[Any] = self._app.topics._tp_index.get(tp, set())
        return channels

    def send(
        self, tp: TP, records: Sequence[Record], make_message: Callable[..., Any] = ConsumerMessage
    ) -> None:
        inbox = self._inboxes.get(tp.topic)
        if inbox is None:
            inbox = self._inboxes[tp.topic] = asyncio.Queue()
            pump = self._pump(inbox)
            self._tasks[tp.topic] = self._faults.spawn(f"the relay of {tp.topic}", pump)
        for start in range(0, len(records), _SLICE):
            inbox.put_nowait((tp, records[start : start + _SLICE], make_message))
        self.waiting[tp] += len(records)

    async def _pump(self, inbox: "asyncio.Queue[_Parcel]") -> None:
        app = self._app
        deliver = app.topics.on_message
        generation = app.consumer_generation_id
        while True:
            tp, records, make_message = await inbox.get()
            # At a full queue Faust makes tasks for each record.
            while any(_is_nearly_full(channel.queue) for channel in self.channels(tp)):
                await asyncio.sleep(_ROOM_POLL_SECONDS)
            for record in records:
                fields = message_fields(app, tp, record)
                await deliver(make_message(*fields, tp=tp, generation_id=generation))
            self.waiting[tp] -= len(records)
            await asyncio.sleep(0)

    def sharing_queues(self, topics: Collection[str]) -> set[str]:
        """These topics, and all that are linked to them by agents that read several."""
        by_queue: defaultdict[object, set[str]] = defaultdict(set)
        for tp, channels in self._app.topics._tp_index.items():
            for channel in channels:
                by_queue[channel.queue].add(tp.topic)
        found = set(topics)
        while linked := [each for each in by_queue.values() if each & found and each - found]:
            found.update(*linked)
        return found

    def discard_all(self, keep: Collection[str] = ()) -> None:
        """Drop every record that no stream has started, except of the topics to keep."""
        for topic in self._inboxes.keys() - keep:
            self._tasks.pop(topic).cancel()
            del self._inboxes[topic]
        for tp, channels in self._app.topics._tp_index.items():
            if tp.topic not in keep:
                del self.waiting[tp]
                for channel in channels:
                    channel.queue.clear()


def _is_nearly_full(queue: "asyncio.Queue[Any]") -> bool:
    return queue.maxsize >= 4 * _SLICE and queue.qsize() + _SLICE >= queue.maxsize
