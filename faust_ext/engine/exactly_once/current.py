"""Which attempt, if any, the running code is a part of."""

import asyncio
from contextvars import ContextVar

from faust_ext.core.transactions.attempt import Attempt
from faust_ext.engine.actor import Actor
from faust_ext.worker.scope import current_scope

#: Set in the task that takes a record, and so inherited by the tasks that it starts for it.
current_attempt: ContextVar[Attempt | None] = ContextVar("faust_ext_attempt", default=None)


def own_attempt() -> Attempt | None:
    """It may have ended, if the running task has outlived it."""
    attempt = current_attempt.get()
    if attempt is not None and attempt.open:
        return attempt
    actor = current_scope.get()
    if not isinstance(actor, Actor) or actor.attempt is None:
        return attempt
    # A body may have another task draw its records, and then has not been told of the attempt.
    drawn_elsewhere = attempt is None and actor.loop_task is not actor.task
    return actor.attempt if drawn_elsewhere or actor.runs_body(_running_task()) else attempt


def open_attempt() -> Attempt | None:
    attempt = current_attempt.get()
    if attempt is None or not attempt.open:
        attempt = own_attempt()
    return attempt if attempt is not None and attempt.open else None


def _running_task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:  # a thread that was given the body's context
        return object()
