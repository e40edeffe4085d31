"""Has Kafka write a transaction's markers again, in case it left some out.

Kafka 4 writes no marker to a partition that has no leader when a transaction ends (KAFKA-20734).
The transaction then stays open there and holds up its readers, until the same producer's next
marker ends it, perhaps the other way. An empty transaction that ends the right way mends that.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from faust.types import TP

from faust_ext.adapters.aiokafka.connections import Client
from faust_ext.adapters.aiokafka.coordinators import Coordinator
from faust_ext.adapters.aiokafka.error_codes import (
    GROUP_FORBIDDEN,
    TOPIC_FORBIDDEN,
    UNKNOWN_TOPIC,
    error_name,
)
from faust_ext.adapters.aiokafka.transaction_requests import (
    ask_to_add_group,
    ask_to_add_partitions,
    ask_to_end,
)
from faust_ext.adapters.aiokafka.transaction_sender import Identity
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.ports import WriteFailed

#: Stands for the partition that holds the group's offsets, which only Kafka can name.
OFFSETS = TP("__consumer_offsets", -1)
_OUT_OF_REACH = {UNKNOWN_TOPIC, TOPIC_FORBIDDEN, GROUP_FORBIDDEN}
_NO_LEADER = -1


class LostMarkers:
    """Knows which marker each partition of one producer's last transactions should have."""

    def __init__(self, client: Callable[[], Client], coordinator: Coordinator, group: str) -> None:
        self._client = client
        self._coordinator = coordinator
        self._group = group
        self._writes: list[Mapping[TP, Sequence[Write]]] = []
        self._has_offsets = False
        #: True for a commit, False for an abort.
        self.due: dict[TP, bool] = {}

    def note_writes(self, writes: Mapping[TP, Sequence[Write]]) -> None:
        self._writes.append(writes)

    def note_offsets(self) -> None:
        self._has_offsets = True

    def take_written(self) -> set[TP]:
        """Where the transaction that is ending has records.

        A partition that took none may still lack the marker of the commit before, and an abort's
        marker would throw that commit's records away.
        """
        writes, self._writes = self._writes, []
        places = {tp for each in writes for tp, some in each.items() if some[0].offset >= 0}
        if self._has_offsets:
            places.add(OFFSETS)
        self._has_offsets = False
        return places

    def note_end(self, places: Iterable[TP], *, committed: bool) -> None:
        if committed:
            self.due.clear()
        self.due.update(dict.fromkeys(places, committed))

    def forget(self, places: Iterable[TP]) -> None:
        for tp in places:
            self.due.pop(tp, None)

    async def write_some(self, identity: Identity) -> None:
        """Write the markers of one kind. Whatever happens, the caller must begin a new epoch."""
        commit = any(self.due.values())
        places = {tp for tp, kind in self.due.items() if kind == commit}
        await self._check_leaders(places)
        codes = await self._add(identity, places)
        if gone := [tp for tp, code in codes.items() if code in _OUT_OF_REACH]:
            self.forget(gone)
            return
        if not (code := max(codes.values(), key=abs)):
            code = await ask_to_end(self._coordinator, identity, commit=commit)
        if code:
            raise WriteFailed(error_name(code))
        self.forget(places)

    async def _check_leaders(self, places: Iterable[TP]) -> None:
        client = self._client()
        if not await client.force_metadata_update():
            raise WriteFailed(client.last_error or "no metadata")
        for tp in places:
            if client.cluster.leader_for_partition(tp) == _NO_LEADER:
                raise WriteFailed(f"{tp.topic}[{tp.partition}] has no leader")

    async def _add(self, identity: Identity, places: set[TP]) -> dict[TP, int]:
        codes: dict[TP, int] = {}
        if tps := places - {OFFSETS}:
            codes = await ask_to_add_partitions(self._coordinator, identity, tps)
        if OFFSETS in places and not any(codes.values()):
            codes[OFFSETS] = await ask_to_add_group(self._coordinator, identity, self._group)
        return codes
