"""Gives a stage the items of an in-memory channel, and holds the records that they were sent for.

A channel keeps nothing across a restart. So a Kafka record is not done until what it sent through
one is, or a stop during an outage or a pause would lose it.
"""

import asyncio
import contextlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple
from weakref import WeakSet

from faust.types import TP, ChannelT

from faust_ext.adapters.faust.decoding import CHANNEL, ChannelDecoder
from faust_ext.core.offsets.progress import Progress
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.actor import Actor
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.stage import Stage
from faust_ext.worker.scope import Claim, Completion, Scope, current_scope, waiting_for_output

_POLL_SECONDS = 0.01
#: How many held items may be searched for finished ones, for each poll and each that has finished.
_SEARCHED_PER_POLL, _SEARCHED_PER_FINISHED = 250, 10

_pumps: WeakSet["ChannelPump"] = WeakSet()


class _Hold(NamedTuple):
    """What one item keeps from being done."""

    sender: Completion
    #: The channels that lie between the Kafka record and the item, its own included.
    path: frozenset["ChannelPump"]
    #: The Kafka records that led to it. Empty unless all are known, which a plain agent's are not.
    records: Collection[tuple[Dispatcher, Job]]


class ChannelPump:
    """Does for a channel what the consumer does for a partition, with made-up offsets."""

    def __init__(self, stage: Stage, channel: ChannelT[Any], max_buffered: int) -> None:
        self._reader = stage.open_reader(TP(CHANNEL, 0), False, Progress(0, 0))
        self._stage = stage
        self._channel = channel
        self._max_buffered = max_buffered
        #: By the item's offset.
        self._holds: dict[int, _Hold] = {}
        self._holding = asyncio.Event()
        queue: Any = channel.queue
        self._stock_put, queue.put = queue.put, self._send
        #: Items that are sent for a record pass the channel's queue by, and may use its room.
        self._max_sent = max_buffered + queue.maxsize
        stage.dispatcher.check_claims(self._claim)
        _pumps.add(self)

    def put(self, item: object) -> int:
        """Returns the offset that the item was given."""
        offset = self._reader.tracker.end
        self._reader.accept([ChannelDecoder.record(offset, item)])
        self._reader.tracker.advance(offset + 1)
        return offset

    def is_pending(self, offset: int) -> bool:
        return offset in self._reader.tracker.pending

    async def _send(self, item: object) -> None:
        scope = current_scope.get()
        if scope is None or scope.completion is None:
            await self._stock_put(item)
            return
        relays = isinstance(scope, Actor) and not scope.dispatcher.reads_kafka
        while self._reader.buffered >= self._max_sent or not self._channel.empty():
            # Two channels' agents can wait for each other, which must still count as a stall.
            excused = not relays or self._stage.setbacks.waits_for_dependency
            with waiting_for_output() if excused else contextlib.nullcontext():
                await asyncio.sleep(_POLL_SECONDS)
        if (hold := self._hold_for(scope)) is not None:
            hold.sender.hold()
            self._holds[self._reader.tracker.end] = hold
            self._holding.set()
        self.put(item)

    def _hold_for(self, scope: Scope) -> _Hold | None:
        if (sender := scope.completion) is None:
            return None
        if not isinstance(scope, Actor):
            return _Hold(sender, frozenset({self}), ())
        if scope.dispatcher.reads_kafka:
            return _Hold(sender, frozenset({self}), [(scope.dispatcher, job) for job in scope.jobs])
        holds = [
            pump._holds.get(job.record.offset)
            for pump in _pumps
            for job in scope.jobs
            if job.origin is pump._reader
        ]
        path = {pump for hold in holds if hold for pump in hold.path}
        # Items that go round in a circle may never end, so only the first round holds.
        if not path or self in path:
            return None
        known = [hold.records for hold in holds if hold and hold.records]
        records = {each for some in known for each in some} if len(known) == len(holds) else ()
        return _Hold(sender, frozenset({self, *path}), records)

    def _claim(self, job: Job) -> Claim:
        """A partition's next owner sends its items again, and old ones must not land on those."""
        hold = self._holds.get(job.record.offset)
        if hold is None or not hold.records:
            return "ours"
        if all(record.origin.closed for _, record in hold.records):
            return "moved"
        in_doubt = any(owner.ownership.claim(job) == "in doubt" for owner, job in hold.records)
        return "in doubt" if in_doubt else "ours"

    def _holds_of_filling_batch(self) -> Iterator[_Hold]:
        for actor in self._stage.running():
            if actor.batch and actor.filling and not actor.batch.out_of_room:
                yield from filter(None, (self._holds.get(job.record.offset) for job in actor.jobs))

    async def read_channel(self) -> None:
        """Takes in what was sent for no record."""
        while True:
            while self._reader.buffered >= self._max_buffered:
                await asyncio.sleep(_POLL_SECONDS)
            self.put(await self._channel.get())

    async def release_senders(self) -> None:
        """It polls, so that finishing a record from Kafka costs no callback.

        A search covers every held item, so a large, slow backlog is searched less often.
        """
        reader, seen, polls = self._reader, 0, 0
        while await self._holding.wait():
            await asyncio.sleep(_POLL_SECONDS)
            polls, finished = polls + 1, reader.finished - seen
            allowed = polls * _SEARCHED_PER_POLL + finished * _SEARCHED_PER_FINISHED
            if finished and len(self._holds) <= allowed:
                seen, polls = reader.finished, 0
                for offset in self._holds.keys() - reader.tracker.pending.keys():
                    self._holds.pop(offset).sender.release()
            if not self._holds:
                self._holding.clear()


def senders_awaiting_batches() -> set[object]:
    """The readers whose items wait for a channel's ``take()`` to fill. None is for plain agents."""
    holds = [hold for pump in _pumps for hold in pump._holds_of_filling_batch()]
    origins: set[object] = {job.origin for hold in holds for _, job in hold.records}
    return origins if all(hold.records for hold in holds) else {*origins, None}
