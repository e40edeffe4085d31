"""Feeds a stage from an in-memory channel. Nothing here outlasts the process."""

import asyncio
from typing import Any

from faust.types import TP

from faust_ext.adapters.faust.decoding import ChannelDecoder
from faust_ext.core.offsets.progress import Progress
from faust_ext.engine.partition_reader import PartitionReader
from faust_ext.engine.stage import Stage

#: Stands for the topic, in logs and reports.
CHANNEL = "<channel>"
_ROOM_POLL_SECONDS = 0.01


class ChannelReader(PartitionReader):
    def __init__(self, stage: Stage) -> None:
        tp = TP(CHANNEL, 0)
        decoder = ChannelDecoder(stage.app, tp)
        super().__init__(stage, tp, decoder, Progress(0, 0), first_reader=False)
        stage.readers[tp] = self

    def put(self, item: Any) -> None:
        offset = self.tracker.end
        self.accept([ChannelDecoder.record(offset, item)])
        self.tracker.advance(offset + 1)

    async def pump(self, channel: Any) -> None:
        limit = self._stage.settings.ext_max_buffered_records
        while True:
            while self.buffered >= limit:
                await asyncio.sleep(_ROOM_POLL_SECONDS)
            self.put(await channel.get())
