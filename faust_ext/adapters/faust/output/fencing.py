"""Which writes to Kafka belong to a partition's owner, and may be made by nobody else.

Such a write is *fenced*. It can be dropped, since its record runs again. One that a timer, a web
handler or a body's background task makes has no record to make it again, so it is always sent.

Changelog writes are the exception: a background task's is fenced too (``reads_kafka``). Sent late,
it could land on a newer value from the partition's next owner. A dropped one is rolled back.
"""

import asyncio
from typing import Any

from faust import current_event
from faust.types import TopicT

from faust_ext.adapters.faust.events import current_record
from faust_ext.adapters.faust.plain_agents.acks import OutsideAgents
from faust_ext.adapters.faust.plain_agents.reader import PlainMessage
from faust_ext.adapters.faust.plain_agents.runs import PlainRun
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.engine.actor import Actor
from faust_ext.engine.batch import current_batch
from faust_ext.worker.scope import Scope


def reads_kafka(scope: Scope | None) -> bool:
    """Whether the running code, or the body that started it, has a record from Kafka."""
    if scope is None or scope.completion is None:
        return False
    if type(scope) is Actor:
        return scope.dispatcher.reads_kafka
    if (event := current_event()) is not None:
        return type(event.message) is PlainMessage
    # With no current event, it can only be a batch from take().
    if type(scope) is PlainRun:
        channel = scope.stream.channel
        return scope.batching and isinstance(channel, TopicT) and channel.acks
    return True


def is_fenced(scope: Scope | None) -> bool:
    """Whether a send by the running code would be made again if it were dropped."""
    if not reads_kafka(scope):
        return False
    task = asyncio.current_task()
    if type(scope) is Actor:
        owner = current_batch.get() or current_record()
        # A body that has another task read its stream for it has no current record of its own.
        read_elsewhere = owner is None and scope.loop_task is not scope.task
        return owner is scope.completion or scope.runs_body(task) or read_elsewhere
    event = current_event()
    return (
        event is None or not event.message.acked or (type(scope) is PlainRun and task is scope.task)
    )


def has_lost_its_record(scope: Scope | None) -> bool:
    """Whether the running code outlasted a drain, and its record's partition has moved."""
    if type(scope) is Actor:
        return scope.interrupted and any(job.origin.closed for job in scope.jobs)
    event = None if scope is None else current_event()
    if event is None and isinstance(scope, PlainRun | OutsideAgents):
        # A batch's newest record stands for it: if that one runs again, so do the others.
        stream = scope.stream if isinstance(scope, PlainRun) else scope.batching_stream()
        event = None if stream is None else stream.current_event
    if event is None or type(message := event.message) is not PlainMessage or message.acked:
        return False
    app: Any = event.app
    assignments: AssignmentManager = app.consumer.assignments
    return not assignments.has_owned_since(message.tp, message.generation_id)
