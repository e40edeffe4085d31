"""What a suspended task is waiting in. ``Task.get_stack`` shows the outermost frame only."""

import asyncio
import gc
from collections.abc import Iterator
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import NamedTuple

#: Where each kind of object keeps its frame, and what it is waiting for.
_ATTRIBUTES: dict[type, tuple[str, str]] = {
    CoroutineType: ("cr_frame", "cr_await"),
    AsyncGeneratorType: ("ag_frame", "ag_await"),
    GeneratorType: ("gi_frame", "gi_yieldfrom"),
}
_MAX_DEPTH = 200


class SuspendedFrame(NamedTuple):
    """One coroutine or generator in the chain that a task is waiting in."""

    frame: FrameType
    #: Whether the frame is an async generator's that was asked for its next value.
    for_value: bool


def waits_of(task: asyncio.Task[object]) -> Iterator[SuspendedFrame]:
    """The task's chain of awaits, outermost first."""
    link: object = task.get_coro()
    for_value = False
    for _ in range(_MAX_DEPTH):
        if link is None or isinstance(link, asyncio.Future):
            return
        if (names := _ATTRIBUTES.get(type(link))) is None:
            # The objects behind __await__() and __anext__() do not say what they wrap.
            for_value = type(link).__name__ == "async_generator_asend"
            link = next(
                (each for each in gc.get_referents(link) if type(each) in _ATTRIBUTES), None
            )
            continue
        if (frame := getattr(link, names[0])) is not None:
            yield SuspendedFrame(frame, for_value)
        link, for_value = getattr(link, names[1]), False
