"""Shares the buffer out: decides how much each partition may fetch, and which must pause."""

import time
from collections.abc import Set

from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.partition import Partition
from faust_ext.consumer.partition_state import PartitionState
from faust_ext.consumer.ports import (
    ConsumerEvents,
    FetchPlan,
    FetchRequest,
    PlainAgents,
    Recovery,
    RelayedRecords,
    Room,
)
from faust_ext.core.offsets.sieve import Sieve
from faust_ext.engine.engine import Engine
from faust_ext.settings import Settings
from faust_ext.worker.kafka import TP
from faust_ext.worker.state import Worker

#: Records that one fetch hands over, so that taking them in never blocks the loop for long.
_FETCH_RECORDS = 4000

_Requests = dict[TP, FetchRequest]


class FetchPlanner:
    """Keeps fetching within ``ext_max_buffered_records`` and ``ext_max_buffered_bytes``."""

    def __init__(
        self,
        *,
        settings: Settings,
        worker: Worker,
        engine: Engine,
        assignments: AssignmentManager,
        recovery: Recovery,
        plain_agents: PlainAgents,
        relayed: RelayedRecords,
        events: ConsumerEvents,
    ) -> None:
        self._worker = worker
        self._engine = engine
        self._assignments = assignments
        self._recovery = recovery
        self._plain_agents = plain_agents
        self._relayed = relayed
        self._events = events
        self._max_records = settings.ext_max_buffered_records
        self._max_bytes = settings.ext_max_buffered_bytes
        most = settings.broker_max_poll_records
        self._fetch_records = min(_FETCH_RECORDS, most or _FETCH_RECORDS)
        #: Partitions for which fetching is paused by the buffer limits.
        self.full: set[TP] = set()
        #: Whether the worker was running at the last plan, with no record unfinished.
        self.at_rest = False

    def plan(self, unpaused: Set[TP] | None) -> FetchPlan:
        """``unpaused`` is what Faust and the app allow to be read, or None if nothing may be."""
        assignments = self._assignments
        was_full, self.full = self.full, set()
        self.at_rest = False
        recovering = assignments.recovery_is_current
        if unpaused is None or not (recovering or assignments.flowing):
            return FetchPlan({})
        active = assignments.assigned & unpaused
        requests: _Requests = {}
        if recovering and (unopened := active.difference(assignments.partitions)):
            requests = self._request_relayed(unopened - assignments.sources(assignments.leaving))
        if not self._worker.running:
            # Faust's own streams have been stopped for the rebalance.
            active = frozenset(tp for tp in active if not self._relayed.has_stream(tp))
        size = max((request.room.size for request in requests.values()), default=0)
        elsewhere = self._relayed.topics or self._engine.spill.rows
        self.at_rest = self._worker.running and not elsewhere
        pool, free = Room(), self._max_bytes
        if assignments.flowing and assignments.partitions:
            pool, free = self._request_owned(requests, active)
            size = max(size, free, self._request_for_plain_batches(requests))
            # A partition that has only just filled may yet get room by spilling.
            if stopped := self.full & was_full:
                for stage in self._engine.stages:
                    stage.fetching_stopped(stopped)
            for tp in (self.full - was_full) & assignments.partitions.keys():
                self._events.buffer_full(tp)
            if pool.records and pool.size:
                self._engine.spill.clear_trouble()  # a full disk holds nothing up now
            else:
                self._spill()
        decompressed = max(0, free - self._relayed.size) + self._max_bytes // 16
        total, seeks = Room(self._fetch_records, size), self._take_seeks(requests)
        return FetchPlan(requests, pool, total, decompressed, seeks, self._sieves(requests))

    def _sieves(self, requests: _Requests) -> dict[TP, Sieve]:
        """None for a partition whose records also go to a stream that never acknowledges."""
        partitions = self._assignments.partitions.items()
        behind = (
            (tp, each.sieve()) for tp, each in partitions if each.catching_up and tp in requests
        )
        return {tp: sieve for tp, sieve in behind if sieve and not self._relayed.is_shared(tp)}

    def _take_seeks(self, requests: _Requests) -> dict[TP, int]:
        partitions = self._assignments.partitions.items()
        asked = (
            (tp, each.take_seek()) for tp, each in partitions if each.must_seek and tp in requests
        )
        return {tp: offset for tp, offset in asked if offset is not None}

    def _request_relayed(self, tps: Set[TP]) -> _Requests:
        changelogs = self._recovery.changelog_topics
        requests = {}
        for tp in tps:
            # Faust empties the streams' queues when recovery ends, so only changelogs come before.
            if self._relayed.has_stream(tp) and (self._worker.running or tp.topic in changelogs):
                if room := self._relayed.room(tp):
                    requests[tp] = FetchRequest(room, pooled=False)
                else:
                    self.full.add(tp)
        return requests

    def _request_owned(self, requests: _Requests, active: Set[TP]) -> tuple[Room, int]:
        """Gives the pool that these partitions share, and the bytes that are free in all.

        Each partition can always fill a share of its own, so that a stuck one starves no other.
        For records that share may take the total past the limit. For bytes it is set aside.
        """
        partitions, relayed = self._assignments.partitions, self._relayed
        # There may be thousands of idle ones, which are left out here.
        loads = {tp: load for tp, each in partitions.items() if (load := _load(each)) != (0, 0)}
        self.at_rest &= not loads
        count = len(partitions)
        share = max(1, self._max_records // count)
        reserved = max(1, self._max_bytes // 4 // count)
        free_records, free = self._max_records, self._max_bytes
        unreserved = self._max_bytes - relayed.size - reserved * count
        # One partition's oversize record must not use up what is set aside for the others.
        most = self._max_bytes - reserved * (count - 1)
        for records, size in loads.values():
            free_records -= records
            free -= min(size, most)
            unreserved -= max(0, size - reserved)
        pool = Room(
            _worthwhile(free_records, self._max_records // 8),
            _worthwhile(unreserved, self._max_bytes // 16),
        )
        also_relayed, running = relayed.topics, PartitionState.RUNNING
        whole_share = FetchRequest(Room(share, reserved))
        for tp, partition in partitions.items():
            if partition.state is not running or tp not in active:
                continue
            if free > 0 and not (tp in loads or also_relayed):
                requests[tp] = whole_share
                continue
            records, size = loads.get(tp, (0, 0))
            room = Room(
                _worthwhile(share - records, share // 2),
                _worthwhile(reserved - size, reserved // 2),
            )
            fits = (room.records or pool.records) and (room.size or pool.size) and free > 0
            if fits and (tp.topic not in also_relayed or relayed.room(tp)):
                requests[tp] = FetchRequest(room)
            else:
                self.full.add(tp)
        return pool, free

    def _request_for_plain_batches(self, requests: _Requests) -> int:
        """Go past the limits for a plain agent's ``take()``, which cannot be made to run early.

        Its partitions may hold as many records as its batch. Gives the bytes to fetch for that.
        """
        if not self.full:
            return 0
        partitions = self._assignments.partitions
        step, size = max(1, self._max_bytes // 16), 0
        for tps, batch_size in self._plain_agents.unfilled_batches(partitions):
            # Counting what other agents hold keeps this bounded when one of them is stuck.
            missing = batch_size - sum(
                max((reader.buffered for reader in partitions[tp].readers.values()), default=0)
                for tp in tps
            )
            if missing <= 0:
                continue
            stopped = self.full.intersection(tps)
            for tp in stopped:
                if tp.topic not in self._relayed.topics or self._relayed.room(tp):
                    room = Room(max(1, missing // len(stopped)), step)
                    requests[tp] = FetchRequest(room)
                    self.full.remove(tp)
                    size = step
        return size

    def _spill(self) -> None:
        partitions = self._assignments.partitions
        shared = {tp.topic for tp, each in partitions.items() if len(each.readers) > 1}
        for stage in self._engine.stages:
            stage.make_room(time.monotonic(), shared)


def _load(partition: Partition) -> tuple[int, int]:
    """The records and bytes that it has in memory."""
    records = size = 0
    for reader in partition.readers.values():
        records += reader.buffered
        size += reader.size
    return records, size


def _worthwhile(room: int, least: int) -> int:
    """Too little room to be worth a fetch counts as none."""
    return room if room >= max(1, least) else 0
