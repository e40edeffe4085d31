"""Passes the fetch loop's plans to the consumer thread, and records back from aiokafka's fetcher.

Waking a thread costs as much as a hundred records. So a plan is left where the consumer thread
finds it when a reply arrives, and that thread is woken only if it has something to do already.
"""

import asyncio
import contextlib
import copy
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiokafka.consumer.fetcher import READ_COMMITTED, READ_UNCOMMITTED
from aiokafka.structs import TopicPartition

from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies
from faust_ext.adapters.aiokafka.fetch_rounds import FetchRounds
from faust_ext.adapters.aiokafka.group import GroupClient
from faust_ext.adapters.aiokafka.log_starts import LogStarts
from faust_ext.adapters.aiokafka.resets import Resets
from faust_ext.adapters.aiokafka.unpacking import take_fetched
from faust_ext.consumer.ports import FetchedBatch, FetchPlan, Membership
from faust_ext.settings import Settings

_UPKEEP_SECONDS = 0.1


@dataclass(slots=True)
class _Order:
    """A plan that waits for records. Once it is queued, only the consumer thread changes it."""

    membership: Membership | None
    plan: FetchPlan
    answer: "asyncio.Future[list[FetchedBatch]]"
    #: The one under which its seeks were made.
    assignment: object = None
    #: Its time is up, so it is answered even with nothing.
    due: bool = False


class Poller:
    """Carries out the fetch loop's plans, on what aiokafka has fetched in the background."""

    def __init__(self, group: GroupClient, replies: FetchReplies, settings: Settings) -> None:
        self._group = group
        self._replies = replies
        self._settings = settings
        self._resets: Resets | None = None
        self._log_starts: LogStarts | None = None
        self._next_upkeep = 0.0
        # The threads share these two. Each writes its own and then reads the other's, so at
        # least one of them sees that an order and records are both there.
        self._orders: deque[_Order] = deque()
        self._has_unread = False
        self._latest: _Order | None = None

    def prepare(self, is_read_whole: Callable[[str], bool]) -> None:
        """Patch the consumer's fetcher, once. Call it before subscribing."""
        fetcher = self._group.fetcher
        if fetcher._client is self._replies:
            return
        self._replies.attach(fetcher)
        FetchRounds(fetcher, self._replies, self._settings, self._serve)
        self._resets = Resets(fetcher, is_read_whole)
        self._log_starts = LogStarts(fetcher, self._replies)
        if self._settings.ext_isolation_level == "read_committed":
            read_committed(fetcher)

    # On the app's event loop.

    async def fetch(
        self, membership: Membership | None, plan: FetchPlan, wait: float
    ) -> list[FetchedBatch]:
        """Make the plan's seeks and take its records, waiting up to ``wait`` seconds for some."""
        if not plan.requests and time.monotonic() + wait < self._next_upkeep:
            await asyncio.sleep(wait)
            return []
        loop = asyncio.get_running_loop()
        self._latest = order = _Order(membership, plan, loop.create_future())
        self._orders.append(order)
        if plan.requests and (self._has_unread or plan.seeks):
            self._group.call_soon(self._serve)
        timer = loop.call_later(wait, self.stop_waiting)
        try:
            return await order.answer
        finally:
            timer.cancel()
            self._latest = None

    def stop_waiting(self) -> None:
        if (order := self._latest) is not None and not order.answer.done():
            try:
                self._group.call_soon(partial(self._serve, order))
            except Exception as error:  # the consumer thread has ended
                order.answer.set_exception(error)

    # On the consumer thread's loop.

    def _serve(self, due: _Order | None = None) -> None:
        """Answer the waiting order, if there is anything for it or its time is up."""
        if due is not None:
            due.due = True
        self._has_unread = True
        orders = self._orders
        while orders and orders[0].answer.cancelled():
            orders.popleft()
        if not orders:
            return
        order, outcome = orders[0], None
        try:
            batches = self._take(order)
            self._has_unread = bool(self._group.fetcher._records) or self._replies.has_changed
            if batches or order.due:
                outcome = partial(order.answer.set_result, batches)
        except Exception as error:
            outcome = partial(order.answer.set_exception, error)
        if outcome is not None:
            orders.popleft()
            # Last, once the next fetch is out, or both threads would want the interpreter at once.
            asyncio.get_running_loop().call_soon(_pass_back, order.answer, outcome)

    def _take(self, order: _Order) -> list[FetchedBatch]:
        fetcher, replies = self._group.fetcher, self._replies
        if (now := time.monotonic()) >= self._next_upkeep:
            self._next_upkeep = now + _UPKEEP_SECONDS
            self._keep_up(fetcher)
        assignment = self._assignment_for(order.membership, fetcher._subscriptions)
        if assignment is None or not order.plan.requests:
            return []
        if order.assignment is None:
            order.assignment = assignment
            replies.follow(assignment)
            for tp, offset in order.plan.seeks.items():
                state = assignment.state_value(tp)
                if not state.has_valid_position or state.position != offset:
                    fetcher.seek_to(TopicPartition(*tp), offset)
                else:
                    replies.report_again(tp)
        if order.assignment is not assignment:
            order.due = True
            return []
        return take_fetched(fetcher, assignment, replies, order.plan)

    def _keep_up(self, fetcher: Any) -> None:
        # aiokafka leaves the group if it is not polled for ``broker_max_poll_interval``.
        with fetcher._subscriptions.fetch_context():
            self._group.check_background_tasks(fetcher)
        if self._resets is not None:
            self._resets.note_topics(fetcher._subscriptions.topics)
        if self._log_starts is not None:
            self._log_starts.refresh()

    def _assignment_for(self, membership: Membership | None, subscriptions: Any) -> Any:
        """A new assignment has no positions, until the fetch loop has heard of it and sought."""
        if subscriptions.subscription is None:
            return None
        if self._group.membership != membership and not (
            subscriptions.reassignment_in_progress and self._group.carries(membership)
        ):
            return None
        return subscriptions.subscription.assignment


def _pass_back(answer: "asyncio.Future[list[FetchedBatch]]", settle: Callable[[], None]) -> None:
    def unless_cancelled() -> None:
        if not answer.done():
            settle()

    with contextlib.suppress(RuntimeError):  # the app's loop has closed
        answer.get_loop().call_soon_threadsafe(unless_cancelled)


def read_committed(fetcher: Any) -> None:
    """Make fetches, and the start for "latest", stop at the first open transaction.

    End offsets must not. Table recovery reads up to them, and would miss every write that lies
    behind the start of such a transaction.
    """
    unisolated = copy.copy(fetcher)
    unisolated._isolation_level = READ_UNCOMMITTED
    fetcher._isolation_level = READ_COMMITTED
    fetcher.end_offsets = unisolated.end_offsets
