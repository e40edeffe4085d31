"""The output of the attempts that one Kafka transaction will commit, in order of success."""

from collections.abc import Hashable

from faust_ext.core.transactions.writes import Change, Write


class Transaction:
    """Of several changes to one key of a changelog, it keeps only the last."""

    def __init__(self) -> None:
        self.sends: list[Write] = []
        self.changes: dict[Hashable, Change] = {}
        self.size = 0
        #: The readers whose records made it. None stands for any of them.
        self.origins: set[object] = set()

    @property
    def writes(self) -> list[Write]:
        return [*self.sends, *self.changes.values()]

    def add_change(self, change: Change) -> None:
        place = (change.topic, change.partition, change.key) if change.replaceable else change
        # Taken out first, so that the order stays that of each key's last change.
        if (before := self.changes.pop(place, None)) is not None:
            self.size -= before.size
        self.changes[place] = change
        self.size += change.size

    def add_sends(self, sends: list[Write]) -> None:
        self.sends += sends
        for write in sends:
            self.size += write.size

    def extend(self, later: "Transaction") -> None:
        self.add_sends(later.sends)
        for change in later.changes.values():
            self.add_change(change)
        self.origins |= later.origins
