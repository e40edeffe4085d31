"""Where threads and tasks are stuck, as text of bounded size that holds no variable's value."""

import asyncio
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Iterable
from types import FrameType

from faust_ext.common.frames import waits_of
from faust_ext.common.text import printable

_MAX_STACKS = 12
_MAX_FRAMES = 25


def thread_stacks(first: int | None = None) -> str:
    """The stacks of every other thread, starting with the one whose identifier is ``first``."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    frames = sys._current_frames()  # noqa: SLF001 - documented, despite its name
    frames.pop(threading.get_ident(), None)
    return _describe(
        (f"Thread {names.get(ident, ident)}", [f for f, _ in traceback.walk_stack(frame)][::-1])
        for ident, frame in sorted(frames.items(), key=lambda item: item[0] != first)
    )


def task_stacks(tasks: Iterable[tuple[str, asyncio.Task[object]]]) -> str:
    """The stacks of named tasks. Call it on their loop's thread."""
    return _describe((name, [wait.frame for wait in waits_of(task)]) for name, task in tasks)


def _describe(stacks: Iterable[tuple[str, list[FrameType]]]) -> str:
    titles: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for title, frames in stacks:
        text = "\n".join(map(_line, frames[-_MAX_FRAMES:]))
        titles.setdefault(text, printable(title))
        counts[text] += 1
    parts = []
    for text, title in list(titles.items())[:_MAX_STACKS]:
        others = f", and {counts[text] - 1} more at the same place" if counts[text] > 1 else ""
        parts.append(f"    {title}{others}:\n{text}")
    if len(titles) > _MAX_STACKS:
        parts.append(f"    ({len(titles) - _MAX_STACKS} more stacks are left out)")
    return "\n".join(parts)


def _line(frame: FrameType) -> str:
    # No source text: reading it could hang on the very disk that is at fault.
    code = frame.f_code
    return printable(f'      File "{code.co_filename}", line {frame.f_lineno}, in {code.co_name}')
