"""How far each causal chain has come, and which of its positions failed.

One number says that everything up to it succeeded. So once a position is skipped or
dead-lettered, the chain is broken: no higher position may succeed until the failed ones have
been sent again and have run.

States only ever grow, and ``merged`` gives the same result in either order. So a replay, or a
late word from a partition's former owner, cannot take a chain back.
"""

from collections.abc import Iterable
from typing import NamedTuple

from faust_ext.errors import CausalError

#: Failed positions that a chain remembers: the lowest ones, and the highest.
MAX_FAILED = 100


class BrokenChain(CausalError):
    """The record may be sound, but an earlier one of its chain was skipped or dead-lettered."""


class ChainState(NamedTuple):
    """What is known of one chain. It is the value of a record in the causal progress topic."""

    #: The highest position that succeeded, and the furthest record that has.
    number: int | None = None
    topic: str = ""
    partition: int = -1
    offset: int = -1
    #: Positions above ``number`` that were skipped or dead-lettered, rising.
    failed: tuple[int, ...] = ()

    @property
    def last_failed(self) -> int | None:
        return self.failed[-1] if self.failed else None

    def merged(self, other: "ChainState") -> "ChainState":
        """All that the two say together."""
        ahead, behind = self, other
        if self.number is None or (other.number is not None and other > self):
            ahead, behind = other, self
        offset = ahead.offset
        if behind.offset > offset and behind.is_on(ahead.topic, ahead.partition):
            offset = behind.offset
        elif not (ahead.failed or behind.failed):
            return ahead
        failed = _still_failed({*ahead.failed, *behind.failed}, ahead.number)
        return ahead._replace(offset=offset, failed=failed)

    def is_on(self, topic: str, partition: int) -> bool:
        return self.partition == partition and self.topic == topic

    def check_rises(self, number: int, topic: str, partition: int, offset: int) -> None:
        """Raise for a position below an earlier record's. A replay is no later in the log."""
        lower = self.number is not None and number < self.number
        if lower and offset > self.offset and self.is_on(topic, partition):
            raise CausalError(
                f"position {number} goes backwards: its chain had reached {self.number} by "
                f"offset {self.offset}. Numbers must rise within a chain."
            )

    def check_unbroken(self, number: int) -> None:
        if self.failed and number > self.failed[0]:
            raise BrokenChain(
                f"position {number} follows position {self.failed[0]} of its chain, which was "
                "skipped or dead-lettered. Send the failed records again, in order."
            )


def _still_failed(numbers: Iterable[int], reached: int | None) -> tuple[int, ...]:
    failed = sorted(number for number in numbers if reached is None or number > reached)
    del failed[MAX_FAILED - 1 : -1]
    return tuple(failed)
