"""Gives a stage the items of an in-memory channel. Nothing here outlasts the process."""

import asyncio
from typing import Any

from faust.types import TP, ChannelT

from faust_ext.adapters.faust.decoding import CHANNEL, ChannelDecoder
from faust_ext.core.offsets.progress import Progress
from faust_ext.engine.stage import Stage

_ROOM_POLL_SECONDS = 0.01


class ChannelPump:
    """Does for a channel what the consumer does for a partition, with made-up offsets."""

    def __init__(self, stage: Stage) -> None:
        self._reader = stage.open_reader(TP(CHANNEL, 0), False, Progress(0, 0))

    def put(self, item: object) -> int:
        """Returns the offset that the item was given."""
        offset = self._reader.tracker.end
        self._reader.accept([ChannelDecoder.record(offset, item)])
        self._reader.tracker.advance(offset + 1)
        return offset

    def is_pending(self, offset: int) -> bool:
        return offset in self._reader.tracker.pending

    async def run(self, channel: ChannelT[Any], max_buffered: int) -> None:
        while True:
            while self._reader.buffered >= max_buffered:
                await asyncio.sleep(_ROOM_POLL_SECONDS)
            self.put(await channel.get())
