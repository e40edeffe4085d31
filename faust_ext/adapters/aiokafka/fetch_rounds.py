"""Makes the fetches that aiokafka's fetcher starts, and repeats them while nothing is left unread.

Between any two fetches aiokafka looks at every partition, makes a task and waits on a set of
futures. That is needed after an error, a rebalance or a backlog, but not for a caught-up consumer.
"""

import time
from collections.abc import Callable, Coroutine
from typing import Any

from aiokafka.protocol.fetch import FetchRequest

from faust_ext.adapters.aiokafka.fetch_codec import QuickFetchRequest, Wanted
from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies
from faust_ext.consumer.fetch_pacing import FetchPacing
from faust_ext.settings import Settings

#: aiokafka gets to look at the partitions this often, even if nothing seems to have changed.
_REPEAT_SECONDS = 5.0


class FetchRounds:
    """For one aiokafka ``Fetcher``, on its loop. ``on_news`` may read what has arrived at once."""

    def __init__(
        self, fetcher: Any, replies: FetchReplies, settings: Settings, on_news: Callable[[], None]
    ) -> None:
        self._fetcher = fetcher
        self._replies = replies
        self._settings = settings
        self._on_news = on_news
        self._assignment: object = None
        self._pacing: dict[int, FetchPacing] = {}
        self._metadata_updates = 0
        self._stock = fetcher._proc_fetch_request
        self._stock_actions = fetcher._get_actions_per_node
        #: The brokers that ``_fetch`` is running for.
        self._fetching: set[int] = set()
        fetcher._proc_fetch_request = self._begin
        fetcher._get_actions_per_node = self._choose_actions
        fetcher._client.cluster.add_listener(self._metadata_updated)

    def _metadata_updated(self, cluster: object) -> None:
        self._metadata_updates += 1

    def _choose_actions(self, assignment: object) -> tuple[object, ...]:
        """Lengthen aiokafka's 0.2 s wait between rounds while a running fetch is sure to end it.

        Otherwise the short wait stays: aiokafka may take a broker for busy whose task has just
        ended, and then only that time-out makes it fetch from the broker again.
        """
        fetches, resets, timeout, no_leader, resumptions = self._stock_actions(assignment)
        fetcher = self._fetcher
        all_running = (fetches or self._fetching) and fetcher._in_flight <= self._fetching
        if all_running and not (resets or no_leader or fetcher._records):
            timeout = 2 * _REPEAT_SECONDS
        return fetches, resets, timeout, no_leader, resumptions

    def _begin(
        self, assignment: Any, node: int, request: FetchRequest
    ) -> Coroutine[Any, Any, bool]:
        """aiokafka has just made the request, and left out any partition with unread records."""
        all_read = not self._fetcher._records
        updates = self._metadata_updates

        async def fetch() -> bool:
            self._fetching.add(node)
            try:
                return await self._fetch(assignment, node, request, all_read, updates)
            finally:
                self._fetching.discard(node)

        return fetch()

    async def _fetch(
        self, assignment: Any, node: int, request: FetchRequest, all_read: bool, updates: int
    ) -> bool:
        """Says whether there are records or errors to read, as aiokafka's own method does."""
        fetcher, replies, began = self._fetcher, self._replies, time.monotonic()
        replies.follow(assignment)
        if assignment is not self._assignment:
            self._assignment, self._pacing = assignment, {}
        pacing = self._pacing.setdefault(node, FetchPacing(self._settings, began))
        wanted = request.topics
        count = sum(len(partitions) for _, partitions in wanted)
        while True:
            wait, least = pacing.terms(time.monotonic(), count, all_read=all_read)
            limits = round(wait * 1000), least, fetcher._fetch_max_bytes, fetcher._isolation_level
            try:
                arrived = await self._stock(
                    assignment, node, QuickFetchRequest(*limits, wanted, request._rack_id)
                )
            finally:
                stored = replies.use_our_reader()
            outcome, now = replies.take_outcome(), time.monotonic()
            pacing.answered(now, news=outcome != "nothing new", records=arrived)
            if arrived or outcome == "news":
                self._read(unknown_to_aiokafka=stored == len(fetcher._records))
            as_before = assignment.active and updates == self._metadata_updates
            as_before &= not fetcher._closed
            sound = all_read and as_before and outcome != "failed" and not fetcher._records
            if not sound or now - began >= _REPEAT_SECONDS:
                return bool(arrived)
            if (wanted := self._from_positions(assignment, wanted)) is None:
                return bool(arrived)

    def _read(self, *, unknown_to_aiokafka: bool) -> None:
        """Reading wakes aiokafka, to fetch more. It need not hear of records that it never saw.

        Nor of a seek, since with nothing unread every partition is being fetched.
        """
        fetcher = self._fetcher
        waiter = fetcher._wait_consume_future
        if unknown_to_aiokafka:
            fetcher._wait_consume_future = None
        try:
            self._on_news()
        finally:
            fetcher._wait_consume_future = waiter

    def _from_positions(self, assignment: Any, before: Wanted) -> Wanted | None:
        """The same partitions, from where each now stands. None if one cannot be fetched."""
        state_of, most = assignment.state_value, self._fetcher._max_partition_fetch_bytes
        wanted: Wanted = []
        # Kafka sends an oversize batch only for the first partition, so they take turns at that.
        for topic, partitions in (*before[1:], before[0]):
            moved = []
            for number, _, _ in (*partitions[1:], partitions[0]):
                state = state_of((topic, number))
                if not state.has_valid_position or state.paused:
                    return None
                moved.append((number, state.position, most))
            wanted.append((topic, moved))
        return wanted
