"""Asks aiokafka's fetcher for records, on the consumer thread's loop."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiokafka.structs import TopicPartition
from faust.types import TP

from faust_ext.transport.group import GroupClient, Membership
from faust_ext.transport.unpacking import Batch, Want, take_fetched

# aiokafka has one request in flight for each broker, so a long wait on idle partitions would
# hold up a busy one.
_BROKER_WAIT_MS = 100


class Poller:
    def __init__(self, group: GroupClient) -> None:
        self._group = group

    async def fetch(
        self, membership: Membership | None, wants: Mapping[TP, Want], pool: int, wait: float
    ) -> list[Batch]:
        """Seek, then take what is wanted. Partitions with records share ``pool`` more."""
        return await self._group.call(self._fetch(membership, wants, pool, wait))

    async def _fetch(
        self, membership: Membership | None, wants: Mapping[TP, Want], pool: int, wait: float
    ) -> list[Batch]:
        fetcher = self._group.fetcher
        fetcher._fetch_max_wait_ms = _BROKER_WAIT_MS
        subscriptions = fetcher._subscriptions
        self._group.check_background_tasks(fetcher)

        def current_assignment() -> Any:
            if subscriptions.reassignment_in_progress or self._group.membership != membership:
                return None
            return subscriptions.subscription.assignment

        with subscriptions.fetch_context():
            assignment = current_assignment()
            if assignment is None or not wants:
                await asyncio.sleep(wait)
                return []
            for tp, want in wants.items():
                if want.seek is not None:
                    state = assignment.state_value(tp)
                    if not state.has_valid_position or state.position != want.seek:
                        fetcher.seek_to(TopicPartition(*tp), want.seek)
            if batches := take_fetched(fetcher, assignment, wants, pool):
                return batches
            arrival = fetcher._create_fetch_waiter()
            await asyncio.wait([arrival], timeout=wait)
            if not arrival.cancel():
                arrival.exception()  # the next call raises it, if it matters
            if current_assignment() is not assignment:
                return []
            return take_fetched(fetcher, assignment, wants, pool)
