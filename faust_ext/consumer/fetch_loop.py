"""The fetch loop: asks for as much as the buffer has room for, and hands over whole batches."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Set

from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.fetch_planner import FetchPlanner
from faust_ext.consumer.partition import Partition
from faust_ext.consumer.ports import (
    ConsumerEvents,
    FetchedBatch,
    Fetcher,
    FetchPlan,
    RelayedRecords,
)
from faust_ext.settings import Settings
from faust_ext.worker.kafka import TP
from faust_ext.worker.rest import rest_seconds

_SHORTEST_WAIT, _USUAL_WAIT = 0.002, 0.1


class FetchLoop:
    """Moves records from Kafka to their partitions, and notes for health what has moved."""

    def __init__(
        self,
        *,
        settings: Settings,
        assignments: AssignmentManager,
        planner: FetchPlanner,
        fetcher: Fetcher,
        relayed: RelayedRecords,
        events: ConsumerEvents,
    ) -> None:
        self._settings = settings
        self._assignments = assignments
        self._planner = planner
        self._fetcher = fetcher
        self._relayed = relayed
        self._events = events
        self._large_bytes = settings.ext_max_buffered_bytes // 16
        self._starts_at_end = settings.consumer_auto_offset_reset == "latest"
        self._wait = _SHORTEST_WAIT
        #: Whether the worker is running with no record unfinished, and when that was last not so.
        self.at_rest = False
        self.busy_at = time.monotonic()
        self._epoch = assignments.epoch
        #: Freeing a fetch's records together, after they have run, is quicker than one by one.
        #: So they are kept until the next fetch has returned, unless they are large.
        self._last_batches: list[FetchedBatch] = []
        #: The partitions that are being fetched.
        self.wanted: set[TP] = set()
        #: When each partition's position last moved.
        self.moved_at: dict[TP, float] = {}
        #: Records that Kafka deleted before they ran, and when the latest of them were missed.
        self.deleted: Counter[TP] = Counter()
        self.deleted_at: dict[TP, float] = {}

    @property
    def full(self) -> Set[TP]:
        """Partitions for which fetching is paused by the buffer limits."""
        return self._planner.full

    async def run(
        self,
        should_stop: Callable[[], bool],
        before_fetch: Callable[[], None],
        unpaused: Callable[[], Set[TP] | None],
    ) -> None:
        while not should_stop():
            before_fetch()
            await self.fetch(unpaused())
            await asyncio.sleep(0)

    async def fetch(self, unpaused: Set[TP] | None) -> None:
        """One pass of the loop. ``unpaused`` is as for ``FetchPlanner.plan``."""
        assignments = self._assignments
        if self._epoch != assignments.epoch:
            self._epoch = assignments.epoch
            self._relayed.forget_positions()
        self._relayed.update()
        plan = self._planner.plan(unpaused)
        self.wanted = set(plan.requests)
        now = time.monotonic()
        self.at_rest = self._planner.at_rest and not plan.seeks
        if not self.at_rest:
            self.busy_at = now
        # Nothing signals when buffer space frees up, so poll for it while records are flowing.
        timeout = self._wait
        if not self.full:  # records end the wait, so it only delays noticing other changes
            timeout = rest_seconds(self._settings, now - self.busy_at, _USUAL_WAIT)
        membership = assignments.membership
        batches = await self._fetcher.fetch(membership, plan, timeout)
        self._last_batches = []
        self._wait = _SHORTEST_WAIT if batches else min(self._wait * 1.5, _USUAL_WAIT)
        # After a halt, another owner may have moved past these records.
        if self._epoch == assignments.epoch:
            self._deliver_all(batches)
            self._count_sifted(batches, plan)
        elif membership is not None:
            for batch in batches:
                if assignments.has_owned_since(batch.tp, membership.generation):
                    assignments.partitions[batch.tp].note_dropped(batch.start)
        if sum(batch.size for batch in batches) <= self._large_bytes:
            self._last_batches = batches

    def plan_again(self) -> None:
        """Something has changed that a worker which has been idle would be slow to notice."""
        self.at_rest, self.busy_at = False, time.monotonic()
        self._fetcher.stop_waiting()

    def _deliver_all(self, batches: list[FetchedBatch]) -> None:
        now = time.monotonic()
        if batches:
            self.at_rest, self.busy_at = False, now
        for batch in batches:
            partition = self._assignments.partitions.get(batch.tp)
            self._events.fetched(batch.tp, batch.highwater)
            if batch.end > batch.start:
                self.moved_at[batch.tp] = now
            if partition is None:
                self._relayed.send(batch)
            elif partition.must_seek:
                partition.note_dropped(batch.start)
            else:
                self._deliver(batch, partition, now)

    def _count_sifted(self, batches: list[FetchedBatch], plan: FetchPlan) -> None:
        for tp, sieve in plan.sieves.items():
            if sieve.dropped:
                end = max(batch.end for batch in batches if batch.tp == tp)
                self._events.sifted(tp, sieve.dropped, end - 1)

    def _deliver(self, batch: FetchedBatch, partition: Partition, now: float) -> None:
        # A new group need not commit the start of an empty log. It must with "latest", or each
        # restart would skip to the end again.
        if partition.position is None and batch.start == batch.end and not self._starts_at_end:
            return
        if partition.is_same_topic(batch.topic_id):
            partition.accept(batch.start, batch.end, batch.records, batch.highwater)
            self._relayed.share(batch)
        if deleted := partition.take_deleted():
            self.deleted[batch.tp] += deleted
            self.deleted_at[batch.tp] = now
