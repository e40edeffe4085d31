"""``ext status`` without ``--url``: lag, owners, controls and quarantine, from Kafka alone."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Literal, TypedDict

from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Span
from faust_ext.adapters.aiokafka.members import (
    LEADER_TOPIC_SUFFIX,
    GroupState,
    Roster,
    read_roster,
)
from faust_ext.cli.interventions import active_controls
from faust_ext.cli.target import Target
from faust_ext.common.columns import columns
from faust_ext.core.offsets.checkpoint import Commit, UnusableCheckpoint, read_checkpoint
from faust_ext.core.offsets.extension import cases_in, read_extension
from faust_ext.core.offsets.failure_mark import MARK_BASE
from faust_ext.monitoring.group_view import names_of
from faust_ext.monitoring.status import KeyText
from faust_ext.monitoring.status_text import key_label
from faust_ext.monitoring.stuck_keys import describe_key

_RETRY_SECONDS = 0.5
_NO_OWNER = {"stable": "none", "empty": "none", "rebalancing": "rebalancing", "unknown": "unknown"}


class Owner(TypedDict):
    """The member of the group that has a partition."""

    #: Its address, or else its host and the end of its id.
    name: str
    member: str
    url: str | None


class PartitionLag(TypedDict):
    """How far the group is behind on one partition."""

    topic: str
    partition: int
    committed: int | None
    end: int
    #: Offsets from the commit to the end of the log, as Kafka's own tools count them.
    lag: int
    #: The lag without the records that the commit's checkpoint lists as finished.
    true_lag: int
    checkpoint_chars: int
    note: str | None
    #: The commit is held by a record that is failing, or that an earlier owner left unfinished.
    stuck: bool
    #: None if it has none, and also unless ``group_state`` is "stable".
    owner: Owner | None


class Skip(TypedDict):
    """A record that workers have been told to skip."""

    topic: str
    partition: int
    offset: int


class Suspect(TypedDict):
    """An unfinished record that has ended workers."""

    topic: str
    partition: int
    offset: int
    state: Literal["quarantined", "suspect"]
    deaths: int
    cause: str


class GroupStatus(TypedDict):
    """What ``ext status --json`` prints."""

    app: str
    group_state: GroupState
    #: Why that is "unknown".
    group_problem: str | None
    partitions: list[PartitionLag]
    #: Topics that the agents read and Kafka does not have.
    missing_topics: list[str]
    paused_agents: list[str]
    paused: list[KeyText]
    skips: list[Skip]
    quarantine: list[Suspect]


def _behind(commit: Commit) -> list[tuple[int, int]]:
    """For each reader: how many records are unfinished, and below which offset."""
    summaries, extension = read_checkpoint(commit.offset, commit.metadata), read_extension(commit)
    if extension.behind is not None:
        return [extension.behind]
    if extension.sections is not None:
        return [(each.unfinished, each.end) for each in extension.sections]
    return [(each.unfinished, each.end) for each in summaries.values()]


def _is_stuck(commit: Commit) -> bool:
    """Whether a reader's failure mark lies past its first unfinished record."""
    summaries = read_checkpoint(commit.offset, commit.metadata).values()
    return any(key > MARK_BASE for summary in summaries for key in summary.frontiers)


def _suspects(tp: TP, commit: Commit) -> Iterator[Suspect]:
    with contextlib.suppress(UnusableCheckpoint):  # the partition's note says so
        for offset, case in cases_in(commit):
            yield {
                "topic": tp.topic,
                "partition": tp.partition,
                "offset": offset,
                "state": "quarantined" if case.quarantined else "suspect",
                "deaths": case.deaths,
                "cause": case.cause,
            }


def partition_lag(
    tp: TP, span: Span, commit: Commit | None, owner: Owner | None = None
) -> PartitionLag:
    lag = max(0, span.end - max(span.start, commit.offset if commit else 0))
    true_lag, note, stuck = lag, None, False
    if commit is not None:
        try:
            readers = _behind(commit)
            if any(end > span.end for _, end in readers):
                raise UnusableCheckpoint("it reaches past the end of the log")
            left = (unfinished + span.end - end for unfinished, end in readers)
            true_lag = min(lag, max(left, default=lag))
            stuck = _is_stuck(commit)
        except UnusableCheckpoint as reason:
            note = f"checkpoint ignored: {reason}"
        if commit.offset < span.start:
            note = f"{span.start - commit.offset:,} offsets were deleted before they were committed"
        elif commit.offset > span.end:
            note = "the commit is past the end of the log"
    return {
        "topic": tp.topic,
        "partition": tp.partition,
        "committed": commit.offset if commit else None,
        "end": span.end,
        "lag": lag,
        "true_lag": true_lag,
        "checkpoint_chars": len(commit.metadata) if commit else 0,
        "note": note,
        "stuck": stuck,
        "owner": owner,
    }


async def _roster(target: Target, timeout: float, wait_until_stable: bool) -> Roster:
    options, deadline = target.connection_options(), time.monotonic() + timeout
    while True:
        roster = await read_roster(options, target.group, timeout)
        if roster.state != "rebalancing" or not wait_until_stable or time.monotonic() > deadline:
            return roster
        await asyncio.sleep(_RETRY_SECONDS)


async def group_status(
    target: Target, timeout: float, lag_timeout: float | None, *, wait_until_stable: bool = False
) -> tuple[GroupStatus, Roster]:
    """``timeout`` is for each answer about owners, without which the lag is still reported."""
    async with target.connect(lag_timeout) as admin:
        topics = await admin.topics()
        # Commits first: a log's end can only have moved further by the time that it is read.
        commits = await admin.commits(target.group)
        read = target.declared_topics | {tp.topic for tp in commits}
        names = sorted(name for name in read if not name.endswith(LEADER_TOPIC_SUFFIX))
        spans = await admin.spans([tp for name in names for tp in topics.get(name, ())])
        controls = await active_controls(target, admin)
    roster = await _roster(target, timeout, wait_until_stable)
    owners = {
        tp: Owner(name=name, member=member.id, url=member.url)
        for name, member in zip(names_of(roster.members), roster.members, strict=True)
        for tp in member.partitions
    }
    paused = [describe_key(control) for control in controls if isinstance(control, bytes)]
    skips = [control for control in controls if isinstance(control, tuple)]
    status: GroupStatus = {
        "app": target.group,
        "group_state": roster.state,
        "group_problem": roster.problem,
        "partitions": [
            partition_lag(tp, span, commits.get(tp), owners.get(tp)) for tp, span in spans.items()
        ],
        "missing_topics": sorted(target.declared_topics - topics.keys()),
        "paused_agents": sorted(control for control in controls if isinstance(control, str)),
        "paused": [KeyText(key=text["key"], key_hex=text["key_hex"]) for text in paused],
        "skips": [Skip(topic=topic, partition=n, offset=offset) for topic, n, offset in skips],
        "quarantine": [row for tp in sorted(commits) for row in _suspects(tp, commits[tp])],
    }
    return status, roster


def group_report(status: GroupStatus, *, advice: bool = True) -> Iterator[str]:
    """Without ``advice`` where the workers' own figures follow, which say more."""
    partitions = status["partitions"]
    lag = sum(row["lag"] for row in partitions)
    true_lag = sum(row["true_lag"] for row in partitions)
    yield f"{status['app']}: lag {lag:,}, true lag {true_lag:,}"
    yield from columns(
        "TOPIC,PARTITION,COMMITTED,END,LAG,TRUE LAG,OWNER,NOTE",
        (
            [
                row["topic"],
                row["partition"],
                row["committed"],
                row["end"],
                row["lag"],
                row["true_lag"],
                row["owner"]["name"] if row["owner"] else _NO_OWNER[status["group_state"]],
                row["note"] or ("held by a stuck key" if row["stuck"] else ""),
            ]
            for row in partitions
        ),
    )
    if advice:
        yield from _advice(status)
    yield from columns("MISSING TOPIC", ([name] for name in status["missing_topics"]))
    yield from columns("PAUSED AGENT", ([name] for name in status["paused_agents"]))
    yield from columns("PAUSED KEY", ([key_label(row)] for row in status["paused"]))
    yield from columns("SKIP,PARTITION,OFFSET", (list(row.values()) for row in status["skips"]))
    yield from columns(
        "HAS ENDED WORKERS,PARTITION,OFFSET,STATE,DEATHS,LAST CAUSE",
        (list(row.values()) for row in status["quarantine"]),
    )


def _advice(status: GroupStatus) -> Iterator[str]:
    stuck = any(row["stuck"] for row in status["partitions"])
    if stuck or status["paused"] or status["paused_agents"] or status["quarantine"]:
        yield ""
        yield "What waits behind a stuck key or a pause is lag that more workers would not run."
        yield "`ext status --all` says how much of it does, and names the keys."
    if status["group_state"] == "unknown":
        yield ""
        yield f"The owners are unknown: {status['group_problem']}."
