"""The fetch loop: asks for as much as the buffer has room for, and hands over whole batches."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from faust.types import TP

from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies
from faust_ext.adapters.aiokafka.group import GroupClient
from faust_ext.adapters.aiokafka.polling import Poller
from faust_ext.adapters.aiokafka.unpacking import FetchedBatch, FetchPlan, FetchRequest, Room
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.relayed import ChangelogTails, RelayedTopics
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.partition import Partition
from faust_ext.runtime import Runtime

_SHORTEST_WAIT, _LONGEST_WAIT = 0.002, 0.1
#: Records that one fetch hands over, so that taking them in never blocks the loop for long.
_FETCH_RECORDS = 4000


class FetchLoop:
    def __init__(
        self,
        runtime: Runtime,
        consumer: Any,
        group: GroupClient,
        assignments: AssignmentManager,
        on_pass: Callable[[], None],
    ) -> None:
        conf = runtime.app.conf
        self._runtime = runtime
        self._consumer = consumer
        self._assignments = assignments
        self._on_pass = on_pass
        self._max_records: int = conf.ext_max_buffered_records
        self._max_bytes: int = conf.ext_max_buffered_bytes
        self._fetch_records = min(_FETCH_RECORDS, conf.broker_max_poll_records or _FETCH_RECORDS)
        # Until that position is committed, each restart would skip to the end again.
        self._starts_at_end: bool = conf.consumer_auto_offset_reset == "latest"
        self.replies = FetchReplies(self._max_bytes // 4)
        self._poller = Poller(group, self.replies)
        # A relayed record is held both raw and decoded, in a queue and then in recovery's buffer.
        self.relayed = RelayedTopics(runtime.app, assignments.relay, self._max_bytes // 8)
        self._tails = ChangelogTails(runtime.app)
        #: Partitions for which fetching is paused by the buffer limits, and those being fetched.
        self.full: set[TP] = set()
        self.wanted: set[TP] = set()
        #: When each partition's position last moved.
        self.moved_at: dict[TP, float] = {}
        #: Records that Kafka deleted before they ran, and when the latest of them were missed.
        self.deleted: Counter[TP] = Counter()
        self.deleted_at: dict[TP, float] = {}

    def prepare(self) -> None:
        """Set aiokafka's fetcher up. Call it before each subscription."""
        self._poller.prepare(self._runtime.app.conf.ext_isolation_level, self._is_read_whole)

    def _is_read_whole(self, topic: str) -> bool:
        runtime = self._runtime
        return topic in runtime.repartition_topics or topic in runtime.app.tables.changelog_topics

    async def run(self, should_stop: Callable[[], bool]) -> None:
        assignments = self._assignments
        wait, epoch = _SHORTEST_WAIT, assignments.epoch
        while not should_stop():
            self._on_pass()
            if epoch != assignments.epoch:
                epoch = assignments.epoch
                self._tails.clear()
            self._tails.pass_on()
            self.relayed.update()
            plan = self._plan()
            self.wanted = set(plan.requests)
            # Nothing signals when buffer space frees up, so poll for it while records are flowing.
            timeout = wait if self.full else _LONGEST_WAIT
            batches = await self._poller.fetch(assignments.membership, plan, timeout)
            wait = _SHORTEST_WAIT if batches else min(wait * 1.5, _LONGEST_WAIT)
            if epoch == assignments.epoch:
                self._deliver_all(batches)
            # Freeing records together, after they have run, is quicker than one by one. But
            # large ones must not stay in memory throughout the next fetch.
            if sum(batch.size for batch in batches) > self._max_bytes // 16:
                del batches
            await asyncio.sleep(0)

    def _plan(self) -> FetchPlan:
        assignments = self._assignments
        was_full, self.full = self.full, set()
        if not self._consumer.flow_active or not assignments.recovering:
            return FetchPlan({})
        active = self._consumer._active_partitions & assignments.assigned
        requests = self._request_relayed(active - assignments.partitions.keys())
        size = max((request.room.size for request in requests.values()), default=0)
        pool, free = Room(), self._max_bytes
        if assignments.flowing and assignments.partitions:
            pool, free = self._request_owned(requests, active)
            size = max(size, free, self._request_for_plain_batches(requests))
            # A partition that has only just filled may yet get room by spilling.
            if stopped := self.full & was_full:
                for stage in self._runtime.stages:
                    stage.fetching_stopped(stopped)
            for tp in (self.full - was_full) & assignments.partitions.keys():
                self._runtime.app.sensors.on_topic_buffer_full(tp)
            if pool.records and pool.size:
                self._runtime.spill.trouble = None  # it holds nothing up now
            else:
                self._spill()
        decompressed = max(0, free - self.relayed.size) + self._max_bytes // 16
        return FetchPlan(requests, pool, Room(self._fetch_records, size), decompressed)

    def _request_owned(self, requests: dict[TP, FetchRequest], active: set[TP]) -> tuple[Room, int]:
        """Gives the pool that these partitions share, and the bytes that are free in all.

        Each partition can always fill a share of its own, so that a stuck one starves no other.
        For records that share may take the total past the limit. For bytes it is set aside.
        """
        partitions = self._assignments.partitions
        loads = {tp: _load(partition) for tp, partition in partitions.items()}
        share = max(1, self._max_records // len(loads))
        reserved = max(1, self._max_bytes // 4 // len(loads))
        sizes = [size for _, size in loads.values()]
        free_records = self._max_records - sum(records for records, _ in loads.values())
        unreserved = self._max_bytes - self.relayed.size - sum(max(s, reserved) for s in sizes)
        pool = Room(
            _worthwhile(free_records, self._max_records // 8),
            _worthwhile(unreserved, self._max_bytes // 16),
        )
        # One partition's oversize record must not use up what is set aside for the others.
        most = self._max_bytes - reserved * (len(sizes) - 1)
        free = self._max_bytes - sum(min(size, most) for size in sizes)
        also_relayed = self.relayed.topics
        whole_share = FetchRequest(Room(share, reserved))
        for tp in active & loads.keys():
            partition = partitions[tp]
            records, size = loads[tp]
            if free > 0 and not (records or size or partition.must_seek or also_relayed):
                requests[tp] = whole_share  # a short cut, since there may be thousands of idle ones
                continue
            room = Room(
                _worthwhile(share - records, share // 2),
                _worthwhile(reserved - size, reserved // 2),
            )
            fits = (room.records or pool.records) and (room.size or pool.size) and free > 0
            if fits and (tp.topic not in also_relayed or self.relayed.room(tp)):
                requests[tp] = _request_for(partition, room)
            else:
                self.full.add(tp)
        return pool, free

    def _request_for_plain_batches(self, requests: dict[TP, FetchRequest]) -> int:
        """Go past the limits for a plain agent's ``take()``, which cannot be made to run early.

        Its partitions may hold as many records as its batch. Gives the bytes to fetch for that.
        """
        if not self.full:
            return 0
        partitions, relay = self._assignments.partitions, self._assignments.relay
        ack_tracker: AckTracker = self._consumer.ack_tracker
        step, size = max(1, self._max_bytes // 16), 0
        for queue, batch_size in ack_tracker.awaited_batches().items():
            tps = [tp for tp in partitions if any(c.queue is queue for c in relay.channels(tp))]
            # Counting what other agents hold keeps this bounded when one of them is stuck.
            missing = batch_size - sum(
                max((reader.buffered for reader in partitions[tp].readers.values()), default=0)
                for tp in tps
            )
            if missing <= 0 or any(relay.waiting[tp] for tp in tps):
                continue
            stopped = self.full.intersection(tps)
            for tp in stopped:
                if tp.topic not in self.relayed.topics or self.relayed.room(tp):
                    requests[tp] = _request_for(
                        partitions[tp], Room(max(1, missing // len(stopped)), step)
                    )
                    self.full.remove(tp)
                    size = step
        return size

    def _spill(self) -> None:
        partitions = self._assignments.partitions
        shared = {tp.topic for tp, each in partitions.items() if len(each.readers) > 1}
        for stage in self._runtime.stages:
            stage.spill_policy.make_room(time.monotonic(), shared)

    def _request_relayed(self, tps: set[TP]) -> dict[TP, FetchRequest]:
        relay = self._assignments.relay
        changelogs = self._runtime.app.tables.changelog_topics
        requests = {}
        for tp in tps:
            # Faust empties the streams' queues when recovery ends.
            if relay.channels(tp) and (self._assignments.flowing or tp.topic in changelogs):
                if room := self.relayed.room(tp):
                    requests[tp] = FetchRequest(room, pooled=False)
                else:
                    self.full.add(tp)
        return requests

    def _deliver_all(self, batches: list[FetchedBatch]) -> None:
        app, now = self._runtime.app, time.monotonic()
        for batch in batches:
            partition = self._assignments.partitions.get(batch.tp)
            app.monitor.track_tp_end_offset(batch.tp, batch.highwater)
            if batch.end > batch.start:
                self.moved_at[batch.tp] = now
            if partition is None:
                self.relayed.send(batch)
                if batch.tp.topic in app.tables.changelog_topics:
                    self._tails.note(batch)
            elif not partition.must_seek:
                self._deliver(batch, partition, now)

    def _deliver(self, batch: FetchedBatch, partition: Partition, now: float) -> None:
        if partition.position is None and batch.start == batch.end and not self._starts_at_end:
            return
        if partition.is_same_topic(batch.topic_id):
            partition.accept(batch.start, batch.end, batch.records, batch.highwater)
            channels = self._assignments.relay.channels(batch.tp)
            if channels and not any(channel.acks for channel in channels):
                self.relayed.send(batch)
        if partition.deleted:
            self.deleted[batch.tp] += partition.deleted
            self.deleted_at[batch.tp] = now
            partition.deleted = 0


def _request_for(partition: Partition, room: Room) -> FetchRequest:
    seek = partition.position if partition.must_seek else None
    partition.must_seek = False
    return FetchRequest(room, True, seek)


def _load(partition: Partition) -> tuple[int, int]:
    records = size = 0
    for reader in partition.readers.values():
        records += reader.buffered
        size += reader.size
    return records, size


def _worthwhile(room: int, least: int) -> int:
    """Too little room to be worth a fetch counts as none."""
    return room if room >= max(1, least) else 0
