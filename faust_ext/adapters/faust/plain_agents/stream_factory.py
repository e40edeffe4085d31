"""An app's ``app.stream()``, which makes our streams and gives a retry the stream that it left.

Faust goes on filling a stream that nobody reads, which holds up its topic's commits, and gives a
new stream of that topic nothing until the next rebalance.
"""

import asyncio
import functools
import traceback
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import faust

from faust_ext.adapters.faust.plain_agents.runs import PlainRun
from faust_ext.adapters.faust.plain_agents.stream import Stream, reader_of
from faust_ext.worker.scope import current_scope


def use_our_streams(app: Any) -> None:
    stock = app.stream
    kept: defaultdict[tuple[object, ...], list[Stream]] = defaultdict(list)

    @functools.wraps(stock)
    def stream(*args: object, **options: object) -> object:
        def make() -> object:
            made = stock(*args, **options)
            if isinstance(made, faust.Stream):
                made.__class__ = _with_our_take(cast(type, type(made)))
            return made

        match args:
            # An agent's own stream has options, and Faust keeps that one itself.
            case [faust.Topic(is_iterator=False) as topic] if not options:
                return _left_or_new(kept[_origin(topic)], make)
        return make()

    app.stream = stream


@functools.cache
def _with_our_take(base: type) -> type:
    """The methods of a class in the ``Stream`` setting come before ours."""
    if issubclass(Stream, base):
        return Stream
    return type(base.__name__, (base, Stream), {"__module__": base.__module__})


def _origin(topic: faust.Topic) -> tuple[object, ...]:
    """Equal only when the same code asks again, which will filter and group in the same way."""
    calls = tuple((frame.f_code, line) for frame, line in traceback.walk_stack(None))
    return tuple(topic.topics), topic.key_type, topic.value_type, calls


def _left_or_new(earlier: list[Stream], make: Callable[[], object]) -> object:
    if (stream := next(filter(_is_left, earlier), None)) is not None:
        stream.expect_restart()
        cast(Stream, stream.get_active_stream()).read_by = None
    elif isinstance(made := make(), Stream):
        earlier.append(stream := made)
        stream.kept = True
    else:
        return made
    if isinstance(run := current_scope.get(), PlainRun):
        run.note_own_stream(stream)
    return stream


def _is_left(stream: Stream) -> bool:
    task = reader_of(stream.get_active_stream())
    return task is not None and (task.done() or task is asyncio.current_task())
