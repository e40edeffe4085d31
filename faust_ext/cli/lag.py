"""Where a group stands, from Kafka alone."""

from typing import Any

from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Span
from faust_ext.cli.interventions import standing_controls
from faust_ext.cli.target import Target
from faust_ext.core.offsets.checkpoint import Commit, UnusableCheckpoint, read_checkpoint
from faust_ext.monitoring.stuck_keys import describe_key

_LEADER_TOPIC_SUFFIX = "-__assignor-__leader"


def partition_lag(tp: TP, span: Span, commit: Commit | None) -> dict[str, Any]:
    lag = max(0, span.end - max(span.start, commit.offset if commit else 0))
    true_lag, note = lag, None
    if commit is not None:
        try:
            readers = read_checkpoint(commit.offset, commit.metadata).values()
            if any(progress.end > span.end for progress in readers):
                raise UnusableCheckpoint("it reaches past the end of the log")
            left = (progress.unfinished + span.end - progress.end for progress in readers)
            true_lag = min(lag, max(left, default=lag))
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
    }


async def group_status(target: Target) -> dict[str, Any]:
    async with target.connect() as admin:
        topics = await admin.topics()
        # Commits first: a log's end can only have moved further by the time that it is read.
        commits = await admin.commits(target.group)
        read = target.declared_topics | {tp.topic for tp in commits}
        names = sorted(name for name in read if not name.endswith(_LEADER_TOPIC_SUFFIX))
        spans = await admin.spans([tp for name in names for tp in topics.get(name, ())])
        controls = await standing_controls(target, admin)
    return {
        "app": target.group,
        "partitions": [partition_lag(tp, span, commits.get(tp)) for tp, span in spans.items()],
        "missing_topics": sorted(target.declared_topics - topics.keys()),
        "paused": [describe_key(key) for key in controls if isinstance(key, bytes)],
        "skips": [
            dict(zip(("topic", "partition", "offset"), place, strict=True))
            for place in controls
            if not isinstance(place, bytes)
        ],
    }
