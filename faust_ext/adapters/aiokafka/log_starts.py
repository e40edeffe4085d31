"""Keeps track of where logs start, for partitions that are not being fetched.

Each answer to a fetch says so, but aiokafka fetches no more of a partition until its last reply
has been read. With a full buffer that can be hours, in which Kafka may delete unfinished records.
"""

import asyncio
import contextlib
import time
from typing import Any

from aiokafka.structs import TopicPartition

from faust_ext.adapters.aiokafka.connections import UNANSWERED
from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies, LogState

_EVERY_SECONDS = 5.0


class LogStarts:
    """Asks Kafka in the background, on the consumer thread's loop."""

    def __init__(self, fetcher: Any, replies: FetchReplies) -> None:
        self._fetcher = fetcher
        self._replies = replies
        self._due_at = 0.0
        self._asking: asyncio.Task[None] | None = None

    def refresh(self) -> None:
        """Call it often."""
        now = time.monotonic()
        if now < self._due_at or not (self._asking is None or self._asking.done()):
            return
        self._due_at = now + _EVERY_SECONDS
        logs = {tp: self._replies.logs.get(tp) for tp in self._fetcher._records}
        stale = {
            tp: log for tp, log in logs.items() if log and now - log.answered_at >= _EVERY_SECONDS
        }
        if stale:
            self._asking = asyncio.create_task(self._ask(stale))

    async def _ask(self, logs: dict[TopicPartition, LogState]) -> None:
        with contextlib.suppress(*UNANSWERED):  # the next round asks again
            starts = await self._fetcher.beginning_offsets(logs, _EVERY_SECONDS * 1000)
            for tp, start in starts.items():
                logs[tp].start = start
