"""Takes records out of what aiokafka has fetched, on the consumer thread's loop."""

from typing import Any

from aiokafka.consumer.fetcher import FetchError
from faust.types import TP

from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies
from faust_ext.adapters.aiokafka.record_batches import FetchedRecords
from faust_ext.consumer.ports import FetchedBatch, FetchPlan, Room


def take_fetched(
    fetcher: Any, assignment: Any, replies: FetchReplies, plan: FetchPlan
) -> list[FetchedBatch]:
    """Take an even share from every partition, so that a busy one cannot crowd out the rest."""
    fetched = [(tp, result) for tp, result in fetcher._records.items() if tp in plan.requests]
    decompressed = _Decompressed(fetcher)
    records_left, size_left = plan.total
    batches = []
    for key, result in fetched:
        if records_left <= 0 or size_left <= 0:
            break
        if isinstance(result, FetchError):
            result.check_raise()
        tp, source = TP(*key), result._partition_records
        if result.check_assignment(key):
            decompressed.trim(plan.decompressed - plan.total.size + size_left, but=source)
            # Decompressing a batch again costs as much for a few of its records as for many.
            share = _share(plan, tp, 1 if source.was_released else len(fetched))
            start, log = source.next_fetch_offset, replies.logs[tp]
            records, size = source.take(
                min(share.records, records_left), min(share.size, size_left), plan.sieves.get(tp)
            )
            decompressed.add(source)
            result._update_position()
            records_left, size_left = records_left - len(records), size_left - size
            end = source.next_fetch_offset
            batches.append(FetchedBatch(tp, start, end, records, size, log.highwater, log.topic_id))
            replies.mark_reported(tp)
        if result.has_more() and not source.exhausted:
            fetcher._records.move_to_end(key)  # those that got nothing come first next time
        else:
            del fetcher._records[key]
            fetcher._notify(fetcher._wait_consume_future)
    return batches + _positions(assignment, replies, plan)


def _share(plan: FetchPlan, tp: TP, parts: int) -> Room:
    """How much one of ``parts`` partitions may take: never less than one record."""
    request = plan.requests[tp]
    if request.pooled:
        records = max(request.room.records, plan.pool.records // parts)
        size = request.room.size + plan.pool.size // parts
    else:
        records, size = request.room.records, request.room.size // parts
    return Room(max(1, min(records, plan.total.records // parts)), max(1, size))


def _positions(assignment: Any, replies: FetchReplies, plan: FetchPlan) -> list[FetchedBatch]:
    """Empty batches, since a log's start and end can move without a record for us to read."""
    batches = []
    for tp in replies.take_changed(plan.requests):
        state, log = assignment.state_value(tp), replies.logs[tp]
        if state.has_valid_position and state.position == log.offset:
            batches.append(
                FetchedBatch(tp, log.offset, log.offset, (), 0, log.highwater, log.topic_id)
            )
    return batches


class _Decompressed:
    """Bounds the memory of part-read decompressed batches, of which each partition can have one."""

    def __init__(self, fetcher: Any) -> None:
        self._sizes: dict[FetchedRecords, int] = {}
        self._total = 0
        for result in fetcher._records.values():
            if not isinstance(result, FetchError) and result.has_more():
                self.add(result._partition_records)

    def add(self, source: FetchedRecords) -> None:
        if source.decompressed:
            self._sizes[source] = source.decompressed
            self._total += source.decompressed

    def trim(self, size: int, *, but: FetchedRecords) -> None:
        """Release batches until the others than ``but`` fit in ``size`` bytes."""
        self._total -= self._sizes.pop(but, 0)
        while self._sizes and self._total > size:
            source, freed = self._sizes.popitem()  # the one that will be read last
            source.release()
            self._total -= freed
