"""What the lanes need of the place where waiting records go when memory is full."""

from collections.abc import Sequence
from typing import Any, Protocol


class SpillStore(Protocol):
    """Numbered rows of plain values, which may be linked into chains. A write may be refused."""

    def write(self, values: Sequence[object]) -> range | None:
        """Store all the values and return their rows, or store none and return None."""

    def take(self, row: int) -> Any:
        """Remove a row, and return its value."""

    def reserve(self, count: int) -> range:
        """Numbers for rows that are yet to be written."""

    def write_chain(self, values: Sequence[object], first: int, then: int) -> bool:
        """Store all the values or none, as a linked list from the row ``first`` to ``then``."""

    def take_link(self, row: int) -> tuple[Any, int]:
        """Remove a row, and return its value and the row that follows it in its chain."""

    def discard_chain(self, first: int) -> None: ...
