"""Reasons for degraded health that concern the partitions that this worker owns.

The rule: a partition that has records to do, and on which nothing has moved for
``ext_slow_record_timeout``, is reported whatever the cause. A record must be fetched, finished
and committed, so each of those steps has a clock. The cause only chooses the words.
"""

import time
from collections.abc import Iterable, Iterator

from faust.types import TP

from faust_ext.adapters.aiokafka.fetch_replies import LogState
from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.common.text import counted
from faust_ext.consumer.partition import Partition
from faust_ext.engine.engine import Engine
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.stuck_readers import ReaderClocks, ReaderViews, Standstill

#: Looking at every partition may take one part of the time in this many, or be done this often.
_PACING, _LOOK_SECONDS = 200, 1.0
#: A loss stays a reason for this many times ``ext_slow_record_timeout``. The metric keeps it.
_LOSS_TIMEOUTS = 10
_MAX_STANDSTILLS = 8


class PartitionCheck:
    """Keeps the clocks of one consumer's partitions from one look to the next."""

    def __init__(self, engine: Engine, sinks: SinkHost) -> None:
        self._engine = engine
        self._sinks = sinks
        self._readers = ReaderClocks()
        #: Since when each partition has been expected to fetch, or has been paused by the app.
        self._fetching_since: dict[tuple[TP, bool], float] = {}
        #: Since when the old record at each partition and offset has been holding it up.
        self._old_since: dict[tuple[TP, int], float] = {}
        self._epoch = -1
        self._flowing_since = self._next_look = 0.0
        self._reasons: list[str] = []

    def reasons(self, consumer: Consumer, slow: float) -> list[str]:
        now, assignments = time.monotonic(), consumer.assignments
        if assignments.epoch != self._epoch:
            self._epoch, self._fetching_since = assignments.epoch, {}
            self._flowing_since = now
        if not consumer.worker.running:
            self._readers, self._flowing_since = ReaderClocks(), now
        if now >= self._next_look:
            standstills = [
                *self._not_fetched(consumer, now, slow),
                *_not_taken(consumer, now, slow),
            ]
            views = ReaderViews(self._engine.stages, consumer.ack_tracker)
            if consumer.worker.running:
                linger = max((sink.linger for sink in self._sinks.sinks), default=0)
                standstills += self._readers.standstills(views, consumer, now, slow, linger)
                standstills += self._not_committed(consumer, now, slow)
                standstills += self._not_read(consumer, now, slow)
            self._reasons = [
                *_describe(standstills, now),
                *_deleted(consumer, now, slow),
                *_deleted_but_held(consumer),
                *self._near_retention(views, consumer, now, slow),
            ]
            self._next_look = now + min(_LOOK_SECONDS, _PACING * (time.monotonic() - now))
        return self._reasons

    def _not_fetched(self, consumer: Consumer, now: float, slow: float) -> Iterator[Standstill]:
        """A partition that waits for room in the buffer is held up by a reader, not by fetching."""
        fetching, assignments = consumer.fetching, consumer.assignments
        owned = assignments.partitions.keys() - fetching.full if consumer.worker.running else set()
        before, self._fetching_since = self._fetching_since, {}
        for tp in owned | fetching.wanted:
            wanted, log = tp in fetching.wanted, consumer.replies.logs.get(tp)
            since = self._fetching_since[tp, wanted] = before.get((tp, wanted), now)
            if log is not None and log.offset >= log.highwater:
                since = max(since, log.answered_at)  # then it had nothing to fetch
            since = max(since, fetching.moved_at.get(tp, since))
            if now - since >= slow:
                cause = _why_not_fetched(consumer, tp, log, now - slow / 2) if wanted else _PAUSED
                yield Standstill(tp, since, cause)

    def _not_committed(self, consumer: Consumer, now: float, slow: float) -> Iterator[Standstill]:
        committer = consumer.committer
        since = max(committer.saved_at, self._flowing_since)
        if now - since >= slow + consumer.commit_interval:
            for tp, partition in consumer.assignments.partitions.items():
                if not committer.has_saved(partition):
                    yield Standstill(tp, since, "its records are done but not committed")

    def _not_read(self, consumer: Consumer, now: float, slow: float) -> Iterator[Standstill]:
        """The other clocks belong to a partition's readers, so they miss one that has none."""
        assignments = consumer.assignments
        if now - self._flowing_since >= slow:
            topics = {t for agent in consumer.app.agents.values() for t in agent.get_topic_names()}
            for tp in assignments.assigned - assignments.partitions.keys():
                if tp.topic in topics and not consumer.relay.channels(tp):
                    yield Standstill(tp, self._flowing_since, "no agent is reading it")

    def _near_retention(
        self, views: ReaderViews, consumer: Consumer, now: float, slow: float
    ) -> list[str]:
        """Old records that are moving along, as in a replay, are no trouble."""
        limit, clock = consumer.app.conf.ext_max_record_age, time.time()
        before, self._old_since = self._old_since, {}
        ages = {}
        for tp, partition in consumer.assignments.partitions.items():
            if (offset := partition.oldest_offset) is None:
                continue
            # Its timestamp may be missing or in the future, but it is as old as we have held it.
            age = max(now - partition.oldest_since, clock - (partition.oldest_timestamp or clock))
            was_old = (tp, offset) in before  # it may be back in the queue for a retry
            if age > limit and (was_old or views.holds_up(partition, offset)):
                since = self._old_since[tp, offset] = before.get((tp, offset), now)
                if now - since >= min(slow, limit) and _is_pending(partition, offset):
                    ages[tp] = age
        if not ages:
            return []
        tp = max(ages, key=ages.__getitem__)
        return [
            f"the oldest unfinished record of {_place(tp)} is {ages[tp]:.0f} s old, and Kafka's "
            "retention could delete it"
        ]


_PAUSED = "it is not fetched because the app has paused it"


def _not_taken(consumer: Consumer, now: float, slow: float) -> Iterator[Standstill]:
    """Changelogs, and the topics of streams that never acknowledge, have no reader of ours."""
    for tp in consumer.fetching.full:
        since = consumer.relayed.untaken_since(tp.topic)
        if since is not None and now - since >= slow:
            cause = "fetching has stopped because a stream or table is not taking its records"
            yield Standstill(tp, since, cause)


def _why_not_fetched(consumer: Consumer, tp: TP, log: LogState | None, lately: float) -> str:
    if not consumer.replies.has_leader(tp):
        return "it is not fetched because it has no leader, or no longer exists"
    if log is not None and log.error:
        return f"it is not fetched because Kafka answers {log.error}"
    if log is None or log.answered_at < lately:
        return "it is not fetched because Kafka has not answered a fetch"
    if log.readable_end <= log.offset < log.highwater:
        return "its next records are behind an open transaction"
    return "Kafka answers its fetches without the records that it has"


def _describe(standstills: Iterable[Standstill], now: float) -> Iterator[str]:
    """One reason for each cause, which names the partition that has stood still the longest."""
    by_cause: dict[str, list[Standstill]] = {}
    for standstill in sorted(standstills, key=lambda each: (each.since, each.tp)):
        by_cause.setdefault(standstill.cause, []).append(standstill)
    for cause, same in list(by_cause.items())[:_MAX_STANDSTILLS]:
        place = _place(same[0].tp, others=len(same) - 1)
        yield f"nothing has moved on {place} for {now - same[0].since:.0f} s: {cause}"


def _place(tp: TP, others: int = 0) -> str:
    more = f" and {counted(others, 'other partition')}" if others else ""
    return f"{tp.topic}[{tp.partition}]{more}"


def _deleted(consumer: Consumer, now: float, slow: float) -> Iterator[str]:
    fetching = consumer.fetching
    if recent := [tp for tp, at in fetching.deleted_at.items() if now - at < _LOSS_TIMEOUTS * slow]:
        records = counted(sum(fetching.deleted[tp] for tp in recent), "record")
        yield (
            f"Kafka deleted {records} of {_place(recent[0], len(recent) - 1)} that never ran; "
            "check the topic's retention"
        )


def _is_pending(partition: Partition, offset: int) -> bool:
    return any(offset in reader.tracker.pending for reader in partition.readers.values())


def _deleted_but_held(consumer: Consumer) -> Iterator[str]:
    for tp, partition in consumer.assignments.partitions.items():
        log, oldest = consumer.replies.logs.get(tp), partition.oldest_offset
        if log is None or oldest is None or oldest >= log.start:
            continue
        if _is_pending(partition, oldest):
            yield (
                f"Kafka has deleted unfinished records of {_place(tp)}, by retention or on "
                "request; they are lost if this worker gives the partition up"
            )
            return
