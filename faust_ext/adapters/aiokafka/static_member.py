"""The first assignment of a static member, which Kafka hands over from the process before it.

Kafka starts no rebalance for it, even if the app has changed, and does not wait for that process.
"""

import asyncio
import logging
import time
from typing import Any

from aiokafka.coordinator.protocol import ConsumerProtocol
from faust.assignor.client_assignment import ClientMetadata

from faust_ext.adapters.aiokafka.session import Session

log = logging.getLogger("faust_ext.transport.static_member")

#: What a replaced worker needs, beyond its next heartbeat, to cancel its records.
_CANCEL_SECONDS = 0.5


class StaticMember:
    """Asks for a rebalance if the inherited assignment does not fit this version of the app."""

    def __init__(self, app: Any, coordinator: Any, session: Session) -> None:
        self._app = app
        self._coordinator = coordinator
        self._session = session
        self._joined_at: float | None = None
        self._stock = coordinator._on_join_complete
        coordinator._on_join_complete = self._on_join_complete

    async def wait_for_predecessor(self) -> None:
        """Give an older process with this instance id time to learn, by heartbeat, to stop."""
        if self._joined_at is not None:
            notice = self._app.conf.broker_heartbeat_interval + _CANCEL_SECONDS
            await asyncio.sleep(self._joined_at + notice - time.monotonic())

    async def _on_join_complete(
        self, generation: int, member: str, protocol: str, assignment: bytes
    ) -> None:
        if self._joined_at is None:
            self._joined_at = time.monotonic()
            made_it_itself = self._coordinator._group_subscription is not None
            if not (made_it_itself or self._fits(protocol, assignment)):
                log.info("Asking for a rebalance: this instance's assignment may be out of date")
                self._session.force_rebalance()
                return
        await self._stock(generation, member, protocol, assignment)

    def _fits(self, protocol: str, data: bytes) -> bool:
        """Whether the assignment has the app's topics and URL.

        A topic with no partition for this member may be new, so that counts as a change.
        """
        app, assignment = self._app, ConsumerProtocol.ASSIGNMENT.decode(data)
        assigned = {topic for topic, partitions in assignment.assignment if partitions}
        subscribed = self._coordinator._subscription.topics
        if not subscribed - app.consumer.randomly_assigned_topics <= assigned <= subscribed:
            return False
        if protocol != app.assignor.name:
            return True
        metadata: Any = ClientMetadata.loads(app.assignor._decompress(assignment.user_data))
        return bool(metadata.url == str(app.conf.canonical_url))
