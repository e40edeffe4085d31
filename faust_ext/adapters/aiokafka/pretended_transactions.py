"""Stands in for transactions on the embedded broker, which stores none of their offsets."""

from collections.abc import Callable, Mapping, Sequence

from faust.types import TP

from faust_ext.adapters.aiokafka.batch_sender import BatchSender
from faust_ext.adapters.aiokafka.transaction_sender import write_all
from faust_ext.adapters.aiokafka.transactions import by_partition
from faust_ext.consumer.ports import Group, Membership
from faust_ext.core.offsets.checkpoint import Commit
from faust_ext.core.transactions.writes import Write


class PretendedTransactions:
    """Writes and then commits. Output is staged as usual, but what was written stays written."""

    def __init__(self, sender: Callable[[], BatchSender], group: Group) -> None:
        self._sender = sender
        self._group = group

    async def write(self, writes: Sequence[Write]) -> None:
        await write_all(self._sender(), by_partition(writes))

    async def add_offsets(self, membership: Membership, commits: Mapping[TP, Commit]) -> None:
        await self._group.commit(membership, commits)

    async def commit(self) -> None:
        """Both steps have taken effect already."""

    def abort(self) -> None:
        """Nothing can be taken back."""
