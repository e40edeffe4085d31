"""A ``take()`` that is not ours: Faust's own, or a copy of it in the user's stream class.

What it drops at a crash has to be read from Kafka again.
"""

import asyncio
from typing import Any

from faust.exceptions import Skip

from faust_ext.adapters.faust.plain_agents.batcher import Entry
from faust_ext.adapters.faust.plain_agents.stream import CLOSING_TURNS

_GATE_POLL_SECONDS = 0.01


def is_open(stream: Any) -> bool:
    return any(getattr(each, "__name__", "") == "add_to_buffer" for each in stream._processors)


class _Gate:
    """A stream's processor that holds a record back until some ``take()`` is there to have it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __call__(self, value: object) -> object:
        while not (is_open(self._stream) or self._stream.should_stop):
            await asyncio.sleep(_GATE_POLL_SECONDS)
        if Entry(value, self._stream.current_event).is_stale:
            raise Skip
        return value


async def hold_until_restart(stream: Any) -> None:
    if not any(isinstance(processor, _Gate) for processor in stream._processors):
        stream._processors.append(_Gate(stream))
    # All the turns pass, so that a record on its way into the old buffer has arrived there.
    for _ in range(CLOSING_TURNS):
        if not is_open(stream):
            stream.enable_acks = False  # or the next record would be acked on its way into a batch
        await asyncio.sleep(0)
