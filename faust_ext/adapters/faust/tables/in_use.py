"""Keeps Faust's recovery away from the table partitions that running records are using.

Faust recovers every active partition after each rebalance. For one that stayed and never stopped,
there is nothing to read, and reading it would put old values over the records' newer writes.
"""

from collections import Counter
from collections.abc import Set
from typing import Any

from faust.types import TP


class ChangelogsInUse:
    """The changelog partitions that this worker has recovered, and alone has written since."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._tps: set[TP] = set()
        self._stock: Any = None

    def attach(self) -> None:
        recovery = self._app.tables.recovery
        self._stock = vars(recovery).setdefault("_ext_highwaters", recovery._build_highwaters)
        recovery._build_highwaters = self._build_highwaters

    def begin(self) -> None:
        """The worker has recovered all its tables, and carries on through a rebalance."""
        recovery = self._app.tables.recovery
        # A global table's partition is active everywhere, and a standby too if others write it.
        self._tps = recovery.active_tps - recovery.standby_tps

    def give_up(self, tps: Set[TP]) -> None:
        self._tps -= tps

    def end(self) -> None:
        self._tps = set()

    def threatens(self, running: Set[TP]) -> bool:
        """Whether the new assignment has a changelog to recover beside a running source.

        They come together, unless a deploy has changed the app's tables or topics.
        """
        assignor, tables = self._app.assignor, self._app.tables._changelogs

        def place(tp: TP) -> tuple[int, int]:
            return assignor.group_for_topic(tp.topic), tp.partition

        arriving = (tp for tp in assignor.assigned_actives() - self._tps if tp.topic in tables)
        places = {place(tp) for tp in arriving if not tables[tp.topic].is_global}
        return any(place(tp) in places for tp in running)

    def fetchable(self, tps: Set[TP]) -> Set[TP]:
        """Without those in use, unless their table asks to have its changelog read back."""
        tables = self._app.tables._changelogs
        return tps - {tp for tp in self._tps if tables[tp.topic].recovery_buffer_size != 1}

    async def _build_highwaters(
        self, consumer: object, tps: Set[TP], destination: Counter[TP], title: str
    ) -> None:
        """Recovery waits only for the partitions that have a highwater."""
        self._tps &= self._app.tables.recovery.active_tps
        await self._stock(consumer, tps - self._tps, destination, title)
