"""Sends dead letters back to where they came from.

It saves its position in the dead-letter topic as the commit of a consumer group of its own, and
only once Kafka has confirmed the batch before that position. So an interrupted run repeats at
most one batch, and loses nothing.
"""

import time
from collections import Counter
from collections.abc import Mapping
from typing import TypedDict

from aiokafka import ConsumerRecord
from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Admin, Outgoing, RecordTooLarge, Span, size_of
from faust_ext.cli.remedies import describe_hidden
from faust_ext.cli.target import CommandError, Target, partitions_of, refuse_hidden
from faust_ext.engine.dead_letters import HEADER_PREFIX, VERSION

#: How long Kafka keeps the commit of a group with no members, by default.
_COMMIT_KEPT_DAYS = 7


class _RedriveCounts(TypedDict):
    """The fields that every ``RedriveReport`` has."""

    topic: str
    dry_run: bool
    #: The number sent back to each topic.
    records: dict[str, int]
    passed_over: int


class RedriveReport(_RedriveCounts, total=False):
    """What ``ext redrive --json`` prints."""

    #: Present only if an open transaction kept the run from reaching the end of the topic.
    behind_transaction: bool


def _source(record: ConsumerRecord, topics: Mapping[str, list[TP]], hidden: list[str]) -> TP:
    """The partition that a dead letter came from. Raises ``ValueError`` if it cannot go back."""
    headers = dict(record.headers)
    version, topic, partition = (
        headers.get(HEADER_PREFIX + name) or b"" for name in ("version", "topic", "partition")
    )
    if not (version and topic and partition.isdigit()):
        raise ValueError("it lacks a dead letter's headers")
    if version != b"%d" % VERSION:
        raise ValueError("another version of faust_ext wrote it")
    source = TP(topic.decode(errors="replace"), int(partition))
    known = topics.get(source.topic)
    # Neither is a ValueError, which --pass-over would take for a reason to leave it behind.
    if source.topic in hidden:
        raise CommandError(describe_hidden(source.topic))
    if known == []:
        raise CommandError(f"Kafka lists no partitions of {source.topic} just now. Try again.")
    if not known or source.partition >= len(known) or source.topic == record.topic:
        raise ValueError(f"it cannot go back to {source.topic[:249]}[{source.partition}]")
    return source


async def _refuse_old_letters(admin: Admin, tp: TP, span: Span) -> None:
    """For a partition with no saved position: Kafka may have expired that of an earlier run."""
    async for records in admin.read(tp, span):
        days = (time.time() - records[0].timestamp / 1000) / 86400
        if days >= _COMMIT_KEPT_DAYS:
            raise CommandError(
                f"Nothing was sent. {tp.topic}[{tp.partition}] has dead letters {days:.0f} days "
                f"old, and Kafka forgets where a redrive ended after {_COMMIT_KEPT_DAYS} days, so "
                "they may have gone back already. Add --include-old to send them all, or first "
                "delete the records that have."
            )
        return


class Redrive:
    """One run of ``ext redrive`` over one dead-letter topic."""

    def __init__(
        self, target: Target, topic: str, *, dry_run: bool, pass_over: bool, include_old: bool
    ) -> None:
        self._target = target
        self._topic = topic
        self._dry_run = dry_run
        self._pass_over = pass_over
        self._include_old = include_old
        self._group = f"{target.group}-ext-redrive"
        self._sent: Counter[str] = Counter()
        self._passed_over = 0
        #: The app's sources that these credentials may not describe.
        self._hidden: list[str] = []
        #: The size of the largest record that each topic has taken.
        self._largest: dict[str, int] = {}

    async def run(self) -> RedriveReport:
        async with self._target.connect() as admin:
            await refuse_hidden(admin, self._topic)
            self._hidden = await admin.hidden(self._target.declared_topics)
            topics = await admin.topics()
            partitions = partitions_of(self._topic, topics)
            commits = await admin.commits(self._group, partitions)
            # Read the ends once, or a record that fails again would be sent back for ever.
            spans = await admin.spans(partitions)
            if not self._include_old:
                for tp in sorted(spans.keys() - commits.keys()):
                    await _refuse_old_letters(admin, tp, spans[tp])
            held_back = False
            for tp, span in spans.items():
                end = min(span.end, await admin.stable_end(tp))
                held_back |= end < span.end
                position = commits[tp].offset if tp in commits else 0
                # A position past the end belongs to an earlier topic of the same name.
                start = position if span.start <= position <= span.end else span.start
                async for records in admin.read(tp, Span(start, end)):
                    await self._send_back(admin, tp, records, topics)
        report: RedriveReport = {
            "topic": self._topic,
            "dry_run": self._dry_run,
            "records": dict(self._sent),
            "passed_over": self._passed_over,
        }
        if held_back:
            report["behind_transaction"] = True
        return report

    async def _send_back(
        self, admin: Admin, tp: TP, records: list[ConsumerRecord], topics: Mapping[str, list[TP]]
    ) -> None:
        batches: dict[TP, list[Outgoing]] = {}
        position = records[-1].offset + 1
        problem: Exception | None = None
        for record in records:
            own = [header for header in record.headers if not header[0].startswith(HEADER_PREFIX)]
            outgoing = record.key, record.value, own
            try:
                source = _source(record, topics, self._hidden)
            except ValueError as reason:
                problem = reason
            else:
                problem = await self._add(admin, batches, source, outgoing)
            if problem is not None:
                if not self._pass_over:
                    position = record.offset
                    break
                self._passed_over += 1
                problem = None
        await self._write(admin, batches)
        if not self._dry_run:
            await admin.commit(self._group, tp, position)
        if problem is not None:
            raise CommandError(
                f"Stopped at {tp.topic}[{tp.partition}] offset {position}, because {problem}. The "
                f"{self._sent.total():,} before it {'would be' if self._dry_run else 'were'} sent "
                "back. Add --pass-over to leave such records behind and go on."
            )

    async def _add(
        self, admin: Admin, batches: dict[TP, list[Outgoing]], source: TP, record: Outgoing
    ) -> RecordTooLarge | None:
        """Add a record to ``batches``, or write it alone if it is its topic's largest so far.

        If the topic refuses it for its size, the run can then stop exactly before it.
        """
        size = size_of(record)
        if size <= self._largest.get(source.topic, -1):
            batches.setdefault(source, []).append(record)
            return None
        await self._write(admin, batches)
        try:
            await self._write(admin, {source: [record]})
        except RecordTooLarge as refusal:
            return refusal
        self._largest[source.topic] = size
        return None

    async def _write(self, admin: Admin, batches: dict[TP, list[Outgoing]]) -> None:
        for source, batch in batches.items():
            if not self._dry_run:
                await admin.write(source, batch)
            self._sent[source.topic] += len(batch)
        batches.clear()
