"""What one run of a body has read and written. Nobody else sees any of it until it succeeds."""

from collections.abc import Hashable

from faust_ext.core.transactions.writes import Change, Name, Store, Write
from faust_ext.errors import StagingLimit


class Attempt:
    """Plain data, which ``Staging`` fills and reads, but for the limit on its size.

    An attempt that has no record, as when a window is closed, is itself the ``Completion`` that
    sinks hold.
    """

    __slots__ = (
        "accepted",
        "changes",
        "clock",
        "copies",
        "epoch",
        "error",
        "expected",
        "holds",
        "limit",
        "open",
        "reads",
        "sends",
        "size",
    )

    def __init__(self, epoch: int, clock: int, limit: int) -> None:
        #: ``Staging``'s when it began.
        self.epoch = epoch
        self.clock = clock
        self.limit = limit
        self.open = True
        self.accepted = False
        self.sends: list[Write] = []
        self.changes: dict[Name, Change] = {}
        self.size = 0
        #: What each key held when it was first read, and how to read it again.
        self.reads: dict[Name, tuple[object, Store, Hashable]] = {}
        #: The mutable values that the body has been given, so that it gets the same ones again.
        self.copies: dict[Name, object] = {}
        #: Sends that have begun, and are still on their way here through Faust's code.
        self.expected = 0
        self.holds = 0
        #: It cannot succeed, even if the body has caught this.
        self.error: BaseException | None = None

    def send(self, write: Write) -> None:
        self.size += write.size
        if self.size > self.limit:
            raise self._too_much()
        self.sends.append(write)

    def change(self, change: Change) -> None:
        before = self.changes.get(change.name)
        self.size += change.size if before is None else change.size - before.size
        if self.size > self.limit:
            raise self._too_much()
        self.changes[change.name] = change

    def _too_much(self) -> StagingLimit:
        error = StagingLimit(
            f"One attempt has written over ext_max_staged_bytes={self.limit} to Kafka and to "
            "tables, and none of it will be sent. Raise that setting, or write less for each "
            "record or batch."
        )
        self.fail(error)
        return error

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error

    def close(self) -> None:
        self.open = False

    def hold(self) -> None:
        self.holds += 1

    def release(self) -> None:
        self.holds -= 1
