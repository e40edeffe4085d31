"""Reasons for degraded health that concern the partitions that this worker owns.

The rule: a partition that has records to do, and on which nothing has moved for
``ext_slow_record_timeout``, is reported whatever the cause. A record must be fetched, finished
and committed, so each of those steps has a clock. The cause only chooses the words.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Set

from faust.types import TP, AgentT

from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies, LogState
from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.adapters.faust.relay import Relay
from faust_ext.adapters.faust.relayed import RelayedTopics
from faust_ext.common.text import counted
from faust_ext.consumer.committer import Committer
from faust_ext.consumer.fetch_loop import FetchLoop
from faust_ext.consumer.partition import Partition, Reader
from faust_ext.consumer.partition_state import PartitionState
from faust_ext.engine.engine import Engine
from faust_ext.settings import Settings
from faust_ext.sinks.base import SinkHost
from faust_ext.supervision.stuck_readers import ReaderClocks, ReaderViews, Standstill
from faust_ext.worker.state import Worker

#: After a look at every partition, wait this many times as long as it took, within limits.
_PACING, _LOOK_SECONDS = 1000, 1.0
#: Records that Kafka deleted are reported for this many times ``ext_slow_record_timeout``.
_LOSS_TIMEOUTS = 10
_MAX_STANDSTILLS = 8
_PAUSED = "it is not fetched because the app has paused it"


class PartitionCheck:
    """Keeps the clocks of one consumer's partitions from one look to the next."""

    def __init__(self, settings: Settings, worker: Worker, engine: Engine, sinks: SinkHost) -> None:
        self._settings = settings
        self._worker = worker
        self._engine = engine
        self._sinks = sinks
        self._readers = ReaderClocks()
        #: Since when each partition has been expected to fetch, or has been paused by the app.
        self._fetching_since: dict[tuple[TP, bool], float] = {}
        #: Since when the old record at each offset has been holding up each reader.
        self._old_since: dict[tuple[Reader, int], float] = {}
        self._epoch = -1
        self._flowing_since = self._looked_at = self._next_look = 0.0
        self._reasons: list[str] = []

    def reasons(self, consumer: Consumer, slow: float) -> list[str]:
        """``slow`` is how many seconds a partition may stand still without being reported."""
        now, assignments = time.monotonic(), consumer.assignments
        if assignments.epoch != self._epoch or not assignments.flowing:
            self._epoch, self._flowing_since = assignments.epoch, now
        if now >= self._next_look:
            self._reasons, self._looked_at = self._look(consumer, now, slow), now
            longest = max(_LOOK_SECONDS, slow / 10)
            self._next_look = now + min(longest, _PACING * (time.monotonic() - now))
        return self._reasons

    def _look(self, consumer: Consumer, now: float, slow: float) -> list[str]:
        assignments, fetching = consumer.assignments, consumer.fetching
        partitions = assignments.partitions
        if assignments.flowing:  # those that are arriving or leaving have waits of their own
            partitions = {
                tp: p for tp, p in partitions.items() if p.state is PartitionState.RUNNING
            }
        standstills = [
            *self._not_fetched(partitions.keys(), fetching, consumer.replies, now, slow),
            *_not_taken(fetching.full, consumer.relayed, now, slow),
        ]
        views = ReaderViews(self._engine.stages, consumer.ack_tracker, consumer.relay)
        if not self._worker.ending:
            linger = max((sink.linger for sink in self._sinks.sinks), default=0)
            unfetched = set(self._unfetched(partitions, consumer.replies))
            standstills += self._readers.standstills(
                views,
                assignments,
                fetching.full,
                unfetched=unfetched,
                now=now,
                slow=slow,
                linger=linger,
            )
        if assignments.flowing:
            standstills += self._not_committed(
                partitions, consumer.committer, now, slow + consumer.commit_interval
            )
            if self._worker.running and now - self._flowing_since >= slow:
                unopened = assignments.assigned - assignments.leaving - partitions.keys()
                standstills += self._not_read(
                    unopened, consumer.app.agents.values(), consumer.relay
                )
        return [
            *_describe(standstills, now),
            *_deleted(fetching, now, slow),
            *_deleted_but_held(partitions, consumer.replies),
            *self._near_retention(views, partitions, now, slow),
        ]

    def _unfetched(self, partitions: Mapping[TP, Partition], replies: FetchReplies) -> Iterator[TP]:
        """Those that have had no records since they were opened, and may have some to come."""
        for tp, partition in partitions.items():
            if partition.highwater is None:
                log = replies.logs.get(tp)
                if not log or log.answered_at < self._flowing_since or log.offset < log.highwater:
                    yield tp

    def _not_fetched(
        self, opened: Set[TP], fetching: FetchLoop, replies: FetchReplies, now: float, slow: float
    ) -> Iterator[Standstill]:
        """A partition that waits for room in the buffer is held up by a reader, not by fetching."""
        owned = opened - fetching.full if self._worker.running else set()
        before, self._fetching_since = self._fetching_since, {}
        if not self._worker.running:
            # A rebalance holds these clocks. It must not reset them, since it may come often.
            held = now - self._looked_at
            self._fetching_since = {key: since + held for key, since in before.items()}
        for tp in owned | fetching.wanted:
            wanted, log = tp in fetching.wanted, replies.logs.get(tp)
            since = before.get((tp, wanted), now)
            if log is not None and log.offset >= log.highwater:
                since = max(since, log.answered_at)  # then it had nothing to fetch
            since = self._fetching_since[tp, wanted] = max(since, fetching.moved_at.get(tp, since))
            if now - since >= slow:
                cause = _why_not_fetched(replies, tp, log, now - slow / 2) if wanted else _PAUSED
                yield Standstill(tp, since, cause)

    def _not_committed(
        self, partitions: Mapping[TP, Partition], committer: Committer, now: float, limit: float
    ) -> Iterator[Standstill]:
        since = max(committer.saved_at, self._flowing_since)
        if now - since >= limit:
            for tp, partition in partitions.items():
                if not committer.has_saved(partition):
                    yield Standstill(tp, since, "its records are done but not committed")

    def _not_read(
        self, unopened: Set[TP], agents: Iterable[AgentT[object]], relay: Relay
    ) -> Iterator[Standstill]:
        """The other clocks belong to a partition's readers, so they miss one that has none."""
        topics = {topic for agent in agents for topic in agent.get_topic_names()}
        for tp in unopened:
            if tp.topic in topics and not relay.channels(tp):
                yield Standstill(tp, self._flowing_since, "no agent is reading it")

    def _near_retention(
        self, views: ReaderViews, partitions: Mapping[TP, Partition], now: float, slow: float
    ) -> list[str]:
        """Names the oldest record that holds up a commit. Those that move, as in a replay, pass."""
        limit, clock = self._settings.ext_max_record_age, time.time()
        before, self._old_since = self._old_since, {}
        ages = {}
        for tp, partition in partitions.items():
            if (offset := partition.oldest_offset) is None:
                continue
            # Its timestamp may be missing or in the future, so count our own wait too.
            age = max(now - partition.oldest_since, clock - (partition.oldest_timestamp or clock))
            if age <= limit:
                continue
            for reader in partition.readers.values():
                if views.holds_up(reader, offset):
                    since = self._old_since[reader, offset] = before.get((reader, offset), now)
                    if now - since >= min(slow, limit):
                        ages[tp] = age
        if not ages:
            return []
        tp = max(ages, key=ages.__getitem__)
        return [
            f"the oldest unfinished record of {_place(tp)} is {ages[tp]:.0f} s old, and Kafka's "
            "retention could delete it"
        ]


def _not_taken(
    full: Set[TP], relayed: RelayedTopics, now: float, slow: float
) -> Iterator[Standstill]:
    """Changelogs, and the topics of streams that never acknowledge, have no reader of ours."""
    for tp in full:
        since = relayed.untaken_since(tp.topic)
        if since is not None and now - since >= slow:
            cause = "fetching has stopped because a stream or table is not taking its records"
            yield Standstill(tp, since, cause)


def _why_not_fetched(replies: FetchReplies, tp: TP, log: LogState | None, lately: float) -> str:
    if not replies.has_leader(tp):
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


def _deleted(fetching: FetchLoop, now: float, slow: float) -> Iterator[str]:
    if recent := [tp for tp, at in fetching.deleted_at.items() if now - at < _LOSS_TIMEOUTS * slow]:
        records = counted(sum(fetching.deleted[tp] for tp in recent), "record")
        yield (
            f"Kafka deleted {records} of {_place(recent[0], len(recent) - 1)} that never ran; "
            "check the topic's retention"
        )


def _is_pending(partition: Partition, offset: int) -> bool:
    return any(reader.tracker.is_unfinished(offset) for reader in partition.readers.values())


def _deleted_but_held(partitions: Mapping[TP, Partition], replies: FetchReplies) -> Iterator[str]:
    for tp, partition in partitions.items():
        log, oldest = replies.logs.get(tp), partition.oldest_offset
        if log is None or oldest is None or oldest >= log.start:
            continue
        if _is_pending(partition, oldest):
            yield (
                f"Kafka has deleted unfinished records of {_place(tp)}, by retention or on "
                "request; they are lost if this worker gives the partition up"
            )
            return
