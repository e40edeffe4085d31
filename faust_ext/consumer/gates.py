"""What must happen, after each assignment, before any record starts."""

from collections.abc import Awaitable, Callable
from typing import Protocol


class FollowedTopic(Protocol):
    """A compacted topic that every worker reads, such as the one that holds pauses."""

    async def catch_up(self) -> None:
        """Return once every record written before the call has been read."""

    async def close(self) -> None: ...


class StartGates:
    """The topics to catch up with, and then the other things to wait for, in the order added."""

    def __init__(self) -> None:
        self._topics: list[FollowedTopic] = []
        self._gates: list[Callable[[], Awaitable[None]]] = []

    def follow(self, topic: FollowedTopic) -> None:
        self._topics.append(topic)

    def add(self, gate: Callable[[], Awaitable[None]]) -> None:
        self._gates.append(gate)

    async def wait(self) -> None:
        for topic in self._topics:
            await topic.catch_up()
        for gate in self._gates:
            await gate()

    async def close_topics(self) -> None:
        for topic in self._topics:
            await topic.close()
