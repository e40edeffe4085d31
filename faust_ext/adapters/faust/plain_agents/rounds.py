"""Holds the acks of plain agents back until the output that was made before them is safe.

An ack is not tied to the output made for its record (think of ``take()``). So acks and output
are gathered in rounds, and a round's acks count once its output, and all before it, is safe.
Output that is known to be made for certain topics holds back their acks alone, so that one
agent's slow sink does not stop the others.
"""

from collections import defaultdict, deque
from typing import Protocol

from faust.types import TP

from faust_ext.worker.scope import Completion


class Reader(Protocol):
    """The plain agents' reader of a partition."""

    tp: TP

    def done(self, offset: int) -> None: ...


class _Round:
    """Acks made at about one time, and the completion that holds them until output is safe."""

    def __init__(self) -> None:
        self.holds = 0
        self.acks: list[tuple[Reader, int]] = []
        self.by_topics: dict[tuple[str, ...], _Round] = {}

    def hold(self) -> None:
        self.holds += 1

    def release(self) -> None:
        self.holds -= 1


class Rounds:
    """One worker's. An ack waits first for the output that holds all, and then for its topic's."""

    def __init__(self) -> None:
        self._open = _Round()
        self._closed: deque[_Round] = deque()
        #: For each topic, output that is still on its way, each with the acks that came after it.
        self._held: defaultdict[str, deque[tuple[_Round, list[tuple[Reader, int]]]]]
        self._held = defaultdict(deque)

    def completion(self, topics: tuple[str, ...] = ()) -> Completion:
        """For output that is being made for records of ``topics``, or by default of any."""
        if not topics:
            return self._open
        by_topics = self._open.by_topics
        return by_topics.get(topics) or by_topics.setdefault(topics, _Round())

    def add_ack(self, reader: Reader, offset: int) -> None:
        self._open.acks.append((reader, offset))

    @property
    def has_new_acks(self) -> bool:
        return bool(self._open.acks)

    @property
    def unsettled(self) -> bool:
        held = any(acks for queue in self._held.values() for _, acks in queue)
        return bool(self._closed or self._open.acks or held)

    def drop_new_acks(self) -> None:
        self._open.acks.clear()

    def close_round(self) -> None:
        self._closed.append(self._open)
        self._open = _Round()

    def settle(self) -> None:
        """Tell the readers of the acks that nothing holds any more."""
        while self._closed and not self._closed[0].holds:
            self._pass_on(self._closed.popleft())
        for topic, queue in list(self._held.items()):
            while queue and not queue[0][0].holds:
                for reader, offset in queue.popleft()[1]:
                    reader.done(offset)
            if not queue:
                del self._held[topic]

    def _pass_on(self, closed: _Round) -> None:
        held = self._held
        for topics, output in closed.by_topics.items():
            for topic in topics if output.holds else ():
                held[topic].append((output, []))
        for reader, offset in closed.acks:
            if held and reader.tp.topic in held:
                held[reader.tp.topic][-1][1].append((reader, offset))
            else:
                reader.done(offset)
