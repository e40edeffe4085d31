"""The body of delays.py as an agent."""

from benchmarks.apps.base import agent, app, topic
from benchmarks.apps.delays import note_delay

__all__ = ["app"]


@agent(topic)
async def note_delays(stream):
    async for value in stream:
        note_delay(value)
