"""Asks aiokafka's fetcher for records, on the consumer thread's loop."""

import asyncio
import copy
from collections.abc import Callable
from typing import Any

from aiokafka.consumer.fetcher import READ_COMMITTED, READ_UNCOMMITTED
from aiokafka.structs import TopicPartition

from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies
from faust_ext.adapters.aiokafka.group import GroupClient
from faust_ext.adapters.aiokafka.log_starts import LogStarts
from faust_ext.adapters.aiokafka.resets import Resets
from faust_ext.adapters.aiokafka.unpacking import take_fetched
from faust_ext.consumer.ports import FetchedBatch, FetchPlan, Membership

# aiokafka has one request in flight for each broker, so a long wait on idle partitions would
# hold up a busy one.
_BROKER_WAIT_MS = 100


class Poller:
    """Carries out the fetch loop's plans, on what aiokafka has fetched in the background."""

    def __init__(self, group: GroupClient, replies: FetchReplies) -> None:
        self._group = group
        self._replies = replies
        self._resets: Resets | None = None
        self._log_starts: LogStarts | None = None

    def prepare(self, isolation_level: str, is_read_whole: Callable[[str], bool]) -> None:
        """Patch the consumer's fetcher, once. Call it before subscribing."""
        fetcher = self._group.fetcher
        if fetcher._client is self._replies:
            return
        self._replies.attach(fetcher)
        self._resets = Resets(fetcher, is_read_whole)
        self._log_starts = LogStarts(fetcher, self._replies)
        if isolation_level == "read_committed":
            read_committed(fetcher)

    async def fetch(
        self, membership: Membership | None, plan: FetchPlan, wait: float
    ) -> list[FetchedBatch]:
        """Make the plan's seeks and take its records, waiting up to ``wait`` seconds for some."""
        return await self._group.call(self._fetch(membership, plan, wait))

    async def _fetch(
        self, membership: Membership | None, plan: FetchPlan, wait: float
    ) -> list[FetchedBatch]:
        fetcher, replies = self._group.fetcher, self._replies
        fetcher._fetch_max_wait_ms = _BROKER_WAIT_MS
        subscriptions = fetcher._subscriptions
        self._group.check_background_tasks(fetcher)
        if self._resets is not None:
            self._resets.note_topics(subscriptions.topics)
        if self._log_starts is not None:
            self._log_starts.refresh()

        def current_assignment() -> Any:
            # A new assignment has no positions, until the fetch loop has heard of it and sought.
            carried = subscriptions.reassignment_in_progress and self._group.carries(membership)
            if subscriptions.subscription is None:
                return None
            if self._group.membership != membership and not carried:
                return None
            return subscriptions.subscription.assignment

        with subscriptions.fetch_context():
            assignment = current_assignment()
            if assignment is None or not plan.requests:
                await asyncio.sleep(wait)
                return []
            replies.follow(assignment)
            for tp, request in plan.requests.items():
                if request.seek is not None:
                    state = assignment.state_value(tp)
                    if not state.has_valid_position or state.position != request.seek:
                        fetcher.seek_to(TopicPartition(*tp), request.seek)
                    else:
                        replies.report_again(tp)
            if batches := take_fetched(fetcher, assignment, replies, plan):
                return batches
            arrival = fetcher._create_fetch_waiter()
            await asyncio.wait([arrival], timeout=wait)
            if not arrival.cancel():
                arrival.exception()  # the next call raises it, if it matters
            if current_assignment() is not assignment:
                return []
            return take_fetched(fetcher, assignment, replies, plan)


def read_committed(fetcher: Any) -> None:
    """Make fetches, and the start for "latest", stop at the first open transaction.

    End offsets must not. Table recovery reads up to them, and would miss every write that lies
    behind the start of such a transaction.
    """
    unisolated = copy.copy(fetcher)
    unisolated._isolation_level = READ_UNCOMMITTED
    fetcher._isolation_level = READ_COMMITTED
    fetcher.end_offsets = unisolated.end_offsets
