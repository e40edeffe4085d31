"""Makes sure that a record whose reads went stale gets through on a later run.

Attempts take no locks at first, so a slow one could lose to quick ones on a shared key for ever.
A record that has lost therefore *claims* the keys that it lost on while it runs again. Whoever
would change one meanwhile loses instead, and waits in line. An attempt takes all its claims at once
as it starts, and never waits while it has any, so there is no deadlock.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from faust_ext.core.transactions.writes import Name, whole_table

Waiter = TypeVar("Waiter")

#: The keys to claim, and for each whether the record changes it. Those that only read can share.
Wanted = Mapping[Name, bool]


class Claims(Generic[Waiter]):
    """The claims of the running attempts, and the records that wait to start."""

    def __init__(self) -> None:
        #: For each claimed key, its holders and whether each changes it.
        self.holders: dict[Name, dict[object, bool]] = {}
        self._claimed: dict[object, Wanted] = {}
        self._waiting: dict[Name, deque[tuple[Waiter, bool]]] = {}

    def in_the_way(self, attempt: object, changed: Iterable[Name]) -> list[Name]:
        """The claims of other attempts that these changes would make stale."""
        names = {each for name in changed for each in (name, whole_table(name[0]))}
        return [
            name
            for name in names & self.holders.keys()
            if any(holder is not attempt for holder in self.holders[name])
        ]

    def must_wait(self, waiter: Waiter, wanted: Wanted) -> bool:
        """If so, it is kept until ``release`` or ``forgotten`` gives it back."""
        for name, changes in wanted.items():
            holders = self.holders.get(name)
            # Either all its holders only read it, or it has one.
            if holders and (changes or next(iter(holders.values()))):
                self._waiting.setdefault(name, deque()).append((waiter, changes))
                return True
        return False

    def take(self, attempt: object, wanted: Wanted) -> None:
        self._claimed[attempt] = wanted
        for name, changes in wanted.items():
            self.holders.setdefault(name, {})[attempt] = changes

    def release(self, attempt: object) -> list[Waiter]:
        """Gives those whose turn it is: for each key one that changes it, or some that read."""
        woken = []
        for name in self._claimed.pop(attempt, ()):
            del self.holders[name][attempt]
            if not self.holders[name]:
                del self.holders[name]
                woken += self._next_in_line(name)
        return woken

    def _next_in_line(self, name: Name) -> list[Waiter]:
        if (line := self._waiting.get(name)) is None:
            return []
        waiter, changes = line.popleft()
        woken = [waiter]
        while line and not (changes or line[0][1]):
            woken.append(line.popleft()[0])
        if not line:
            del self._waiting[name]
        return woken

    def forgotten(self) -> list[Waiter]:
        """Those behind a record that did not take its turn, because it was paused or the like."""
        free = [name for name in self._waiting if name not in self.holders]
        return [waiter for name in free for waiter, _ in self._waiting.pop(name)]
