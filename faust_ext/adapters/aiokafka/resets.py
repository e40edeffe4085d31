"""Where reading starts when there is no commit, or Kafka no longer has the offset.

``consumer_auto_offset_reset`` says only where a new group starts. aiokafka would also apply
"latest", and so skip records that nobody has run, in these cases, which here go to the log's start:

- An offset is out of range, after retention, truncation or a topic's re-creation.
- A changelog or repartition topic was written to before its first commit.
- A partition or topic was made, and written to, while this worker was running.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection
from typing import Any

from aiokafka import errors
from aiokafka.cluster import ClusterMetadata
from aiokafka.consumer.fetcher import OffsetResetStrategy
from aiokafka.structs import TopicPartition

from faust_ext.adapters.aiokafka.connections import UNANSWERED
from faust_ext.adapters.aiokafka.topic_ids import TopicIdentity, identify
from faust_ext.common.backoff import backoff_delay

_RETRY_SECONDS, _LONGEST_BACKOFF = 0.2, 30.0


class Resets:
    """Chooses where one aiokafka ``Fetcher`` starts each partition that has no position.

    Make it before the fetcher is assigned anything. ``is_read_whole`` names the topics that a new
    group reads from their beginning whatever the setting.
    """

    def __init__(self, fetcher: Any, is_read_whole: Callable[[str], bool]) -> None:
        self._fetcher = fetcher
        self._is_read_whole = is_read_whole
        self._stock = fetcher._update_fetch_positions
        self._configured: int = fetcher._default_reset_strategy
        self._first_seen: dict[str, TopicIdentity] = {}
        #: Topics whose id a broker has given, or has said that they have none.
        self._identified: set[str] = set()
        self._failures = 0
        self._ask_again_at = 0.0
        self._asking: asyncio.Task[None] | None = None
        fetcher._default_reset_strategy = OffsetResetStrategy.EARLIEST
        fetcher._update_fetch_positions = self._update_positions

    def note_topics(self, topics: Collection[str]) -> None:
        """Learn which of their partitions were there before this worker. Call it often."""
        if self._configured == OffsetResetStrategy.EARLIEST or self._identified.issuperset(topics):
            return
        # The counts must not wait for the ids, which a dead or old broker never gives.
        cluster = self._fetcher._client.cluster
        self._count(cluster, [topic for topic in topics if cluster.partitions_for_topic(topic)])
        if (self._asking is None or self._asking.done()) and time.monotonic() >= self._ask_again_at:
            self._asking = asyncio.create_task(self._identify(set(topics) - self._identified))

    def _count(self, cluster: ClusterMetadata, topics: Collection[str]) -> None:
        for topic in topics:
            count = len(cluster.partitions_for_topic(topic) or ())
            self._first_seen.setdefault(topic, TopicIdentity(None, count))

    async def _identify(self, topics: set[str]) -> None:
        client = self._fetcher._client
        found = await identify(client, client.get_random_node(), topics)
        for topic, now in found.items():
            first = self._first_seen.get(topic, now)
            self._first_seen[topic] = TopicIdentity(now.id, min(first.partitions, now.partitions))
        self._identified.update(found)
        if uncounted := topics - self._first_seen.keys():
            # The client's own metadata cannot tell a missing topic from one not yet asked about.
            with contextlib.suppress(*UNANSWERED):
                self._count(await client.fetch_all_metadata(), uncounted)
        self._failures = 0 if topics <= self._identified else self._failures + 1
        if self._failures:
            delay = backoff_delay(self._failures, first=_RETRY_SECONDS, longest=_LONGEST_BACKOFF)
            self._ask_again_at = time.monotonic() + delay

    async def _update_positions(
        self, assignment: Any, node: int, tps: list[TopicPartition]
    ) -> bool:
        try:
            left_out = await self._choose_starts(assignment, node, tps)
        except asyncio.CancelledError:
            return False  # as aiokafka's own tasks do when the assignment ends
        woken = await self._stock(assignment, node, [tp for tp in tps if tp not in left_out])
        return bool(woken or left_out)

    async def _choose_starts(
        self, assignment: Any, node: int, tps: list[TopicPartition]
    ) -> list[TopicPartition]:
        """Place each partition. Returns those to ask about again, and those that "none" refuses."""
        states = {tp: state for tp in tps if _is_unplaced(state := assignment.state_value(tp))}
        commits = await asyncio.gather(*(state.fetch_committed() for state in states.values()))
        offsets = {tp: commit.offset for tp, commit in zip(states, commits, strict=True)}
        known = {tp.topic for tp in states if offsets[tp] < 0} & self._first_seen.keys()
        now = await identify(self._fetcher._client, node, known) if known else {}
        refused, undecided = [], []
        for tp, state in states.items():
            if not _is_unplaced(state):
                continue  # sought in the meantime
            if offsets[tp] >= 0:
                state.reset_to(offsets[tp])
            elif self._is_read_whole(tp.topic) or self._is_new(tp, now.get(tp.topic)):
                state.await_reset(OffsetResetStrategy.EARLIEST)
            elif tp.topic in known and self._first_seen[tp.topic].id and tp.topic not in now:
                undecided.append(tp)  # it may have been made again, and its end would skip records
            elif self._configured != OffsetResetStrategy.NONE:
                state.await_reset(self._configured)
            else:
                self._fetcher._set_error(tp, errors.NoOffsetForPartitionError(tp))
                refused.append(tp)
        if undecided:
            await asyncio.sleep(_RETRY_SECONDS)  # aiokafka comes back for them at once
        return refused + undecided

    def _is_new(self, tp: TopicPartition, now: TopicIdentity | None) -> bool:
        """Whether the partition was made after this worker first saw its topic."""
        if (first := self._first_seen.get(tp.topic)) is None:
            return False
        remade = now is not None and None not in (first.id, now.id) and now.id != first.id
        return remade or tp.partition >= first.partitions


def _is_unplaced(state: Any) -> bool:
    return not (state.has_valid_position or state.awaiting_reset)
