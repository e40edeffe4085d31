"""One record for Kafka, and one change to a table, as they wait for a transaction."""

from collections.abc import Hashable, Sequence
from typing import Protocol

from msgspec import Struct

#: What a table holds for a key that it lacks.
ABSENT = object()

#: One key of one table: its changelog, a partition if the store keeps those apart, and the key.
#: With no key it stands for the whole table, as read by a loop over it or by ``len``.
Name = tuple[str, int | None, bytes | None]


def whole_table(changelog: str) -> Name:
    return changelog, None, None


class Write(Struct, eq=False, gc=False):
    """A record for Kafka. There are very many, and the garbage collector need not scan them."""

    topic: str
    partition: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]
    #: Milliseconds since 1970. None is the time at which it is sent.
    timestamp: int | None
    #: Bytes, with an allowance for what a record costs beyond its contents.
    size: int
    #: Where Kafka has put it, in the last transaction that it was sent in.
    offset: int = -1


class Store(Protocol):
    """A table's committed state."""

    def load(self, name: Name, key: Hashable) -> object:
        """The stored form of the value, which nobody may change, or ``ABSENT``."""

    def apply(self, changes: Sequence["Change"]) -> None:
        """Kafka has committed these."""


class Change(Write, kw_only=True):
    """A changelog record, and what it does to its table."""

    store: Store
    name: Name
    #: The key as the body gave it, and the value as ``Store.load`` will give it.
    item: Hashable = ABSENT
    stored: object = ABSENT
    #: Whether a transaction may leave it out in favour of a later change to its key.
    replaceable: bool = True
