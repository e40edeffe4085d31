"""Which record Faust takes the running code to be working on."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from faust.streams import _current_event

from faust_ext.adapters.asyncio.executors import watch_executors
from faust_ext.engine.batch import current_batch
from faust_ext.engine.exactly_once.current import current_attempt
from faust_ext.worker.scope import current_scope

#: ``faust.current_event()`` returns the result of calling its value: a weak reference, or a job.
current_event_variable: ContextVar[Any] = _current_event


def current_record() -> object:
    """What ``current_event_variable`` was last set to in this task, or the one that started it."""
    return _current_event.get(None)


def follow_executors() -> Callable[[], None]:
    """Tie calls in the running loop's executors to their records, until the result is called."""
    variables = current_scope, current_batch, current_event_variable, current_attempt
    return watch_executors(asyncio.get_running_loop(), variables)
