"""Learns which writes Kafka may refuse, so that they can be tried before their record succeeds.

A refusal in a real transaction is costly. Its record has succeeded and others have built on it, so
the worker must go back to its last commit. From then on a write to that topic is *doubtful* unless
Kafka has taken one like it, and at least as large, in a trial.
"""

from dataclasses import dataclass, field

from faust_ext.core.transactions.writes import Write

#: How long every write to a topic is tried, if likeness has let a refused one through.
_SEARCH_SECONDS = 60.0

#: What brokers judge a record by, beside its size: partition, lack of a key, and rough age.
_Kind = tuple[int, bool, bool, int]


@dataclass
class _Topic:
    """What trials have shown since its last refusal in a real transaction."""

    largest: dict[_Kind, int] = field(default_factory=dict)
    #: Whether every write is tried, and since when that has been going on.
    searching: bool = False
    search_began: float | None = None


class Refusals:
    """One worker's. Times are in seconds since 1970."""

    def __init__(self) -> None:
        self.topics: dict[str, _Topic] = {}

    def note_refused(self, topic: str) -> None:
        """In a real transaction."""
        self.topics[topic] = _Topic(searching=topic in self.topics)

    def is_doubtful(self, write: Write, now: float, *, failed_before: bool) -> bool:
        """``failed_before`` is about the record that made it."""
        if (topic := self.topics.get(write.topic)) is None:
            return False
        unproven = write.size > topic.largest.get(_kind(write, now), 0)
        return unproven or topic.searching or failed_before

    def note_tried(self, write: Write, now: float, *, accepted: bool) -> None:
        topic, kind = self.topics[write.topic], _kind(write, now)
        if accepted:
            topic.largest[kind] = max(write.size, topic.largest.get(kind, 0))
        if not topic.searching:
            return
        topic.search_began = topic.search_began or now
        # A refusal that likeness would have missed shows that the search is still needed.
        if not accepted and write.size <= topic.largest.get(kind, 0):
            topic.search_began = now
        topic.searching = now - topic.search_began < _SEARCH_SECONDS


def _kind(write: Write, now: float) -> _Kind:
    minutes = 0 if write.timestamp is None else int((write.timestamp / 1000 - now) / 60)
    return write.partition, write.key is None, minutes < 0, abs(minutes).bit_length()
