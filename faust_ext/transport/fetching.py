"""The fetch loop: asks for as much as the buffer has room for, and hands over whole batches."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from faust.types import TP

from faust_ext.runtime import Runtime
from faust_ext.transport.group import GroupClient
from faust_ext.transport.ownership import Ownership
from faust_ext.transport.partition import Partition
from faust_ext.transport.polling import Poller
from faust_ext.transport.resets import reset_to_start
from faust_ext.transport.unpacking import Batch, Want

_SHORTEST_WAIT, _LONGEST_WAIT = 0.002, 0.1
#: Records of an uncommitted topic, such as a changelog, that may wait for the conductor.
_RELAYED_RECORDS = 2000


class FetchLoop:
    def __init__(
        self,
        runtime: Runtime,
        consumer: Any,
        group: GroupClient,
        ownership: Ownership,
        on_pass: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._consumer = consumer
        self._group = group
        self._poller = Poller(group)
        self._ownership = ownership
        self._on_pass = on_pass
        self._max_records: int = runtime.app.conf.ext_max_buffered_records
        self._max_bytes: int = runtime.app.conf.ext_max_buffered_bytes
        # Until that position is committed, each restart would skip to the end again.
        self._starts_at_end: bool = runtime.app.conf.consumer_auto_offset_reset == "latest"
        #: Partitions for which fetching is paused by the buffer limits.
        self.full: set[TP] = set()

    def prepare(self) -> None:
        """Set aiokafka's fetcher up. Call it before each subscription."""
        reset_to_start(self._group.fetcher, self._is_read_whole)

    def _is_read_whole(self, topic: str) -> bool:
        runtime = self._runtime
        return topic in runtime.repartition_topics or topic in runtime.app.tables.changelog_topics

    async def run(self, should_stop: Callable[[], bool]) -> None:
        ownership = self._ownership
        wait = _SHORTEST_WAIT
        while not should_stop():
            self._on_pass()
            epoch = ownership.epoch
            wants, pool = self._wants()
            # Room does not announce itself, so look for it again soon while records are flowing.
            timeout = wait if self.full else _LONGEST_WAIT
            batches = await self._poller.fetch(ownership.membership, wants, pool, timeout)
            wait = _SHORTEST_WAIT if batches else min(wait * 1.5, _LONGEST_WAIT)
            for batch in batches:
                partition = ownership.partitions.get(batch.tp)
                if epoch == ownership.epoch and not (partition and partition.must_seek):
                    self._deliver(batch, partition)
            await asyncio.sleep(0)

    def _wants(self) -> tuple[dict[TP, Want], int]:
        ownership = self._ownership
        was_full, self.full = self.full, set()
        if not self._consumer.flow_active or not ownership.recovering:
            return {}, 0
        active = self._consumer._active_partitions & ownership.assigned
        wants = self._relayed_wants(active - ownership.partitions.keys())
        if not ownership.flowing or not ownership.partitions:
            return wants, 0
        loads = {tp: _load(partition) for tp, partition in ownership.partitions.items()}
        pool = _room(
            self._max_records - sum(records for records, _ in loads.values()),
            self._max_bytes - sum(size for _, size in loads.values()),
            least=self._max_records // 8,
        )
        share = max(1, self._max_records // len(loads))
        byte_share = max(1, self._max_bytes // len(loads))
        for tp in active & loads.keys():
            records, size = loads[tp]
            room = _room(share - records, byte_share - size, least=share // 2)
            if room or pool:
                partition = ownership.partitions[tp]
                seek = partition.position if partition.must_seek else None
                wants[tp] = Want(room, seek, self._starts_at_end and partition.position is None)
                partition.must_seek = False
            else:
                self.full.add(tp)
        for tp in self.full - was_full:
            self._runtime.app.sensors.on_topic_buffer_full(tp)
        if pool:
            self._runtime.spill.trouble = None  # it holds nothing up now
        else:
            shared = {
                tp.topic for tp, each in ownership.partitions.items() if len(each.readers) > 1
            }
            for stage in self._runtime.stages:
                stage.relief.make_room(time.monotonic(), shared)
        return wants, pool

    def _relayed_wants(self, tps: set[TP]) -> dict[TP, Want]:
        relay = self._ownership.relay
        changelogs = self._runtime.app.tables.changelog_topics
        wants = {}
        for tp in tps:
            # Faust empties the streams' queues when recovery ends.
            if relay.channels(tp) and (self._ownership.flowing or tp.topic in changelogs):
                if relay.waiting[tp] < _RELAYED_RECORDS:
                    wants[tp] = Want(_RELAYED_RECORDS)
                else:
                    self.full.add(tp)
        return wants

    def _deliver(self, batch: Batch, partition: Partition | None) -> None:
        self._runtime.app.monitor.track_tp_end_offset(batch.tp, batch.highwater)
        relay = self._ownership.relay
        if partition is None:
            relay.send(batch.tp, batch.records)
            return
        partition.accept(batch.start, batch.end, batch.records, batch.highwater)
        channels = relay.channels(batch.tp)
        if channels and not any(channel.acks for channel in channels):
            relay.send(batch.tp, batch.records)


def _load(partition: Partition) -> tuple[int, int]:
    readers = partition.readers.values()
    return sum(reader.buffered for reader in readers), sum(reader.size for reader in readers)


def _room(records: int, size: int, *, least: int) -> int:
    """Records that fit. Too few to be worth a fetch count as none."""
    return records if size > 0 and records >= max(1, least) else 0
