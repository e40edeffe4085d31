"""Makes Python's garbage collector cheaper for a worker that owns its process.

Each fetch adds thousands of objects, which sets off a collection for every 700 of them. Nearly
all are freed without one within milliseconds, so the worker collects by the clock instead.
"""

import asyncio
import contextlib
import contextvars
import gc
import time
from functools import partial

#: After a collection it rests this many times as long as that took, within these bounds. Large
#: records make for few objects and quick collections, so their garbage does not stay long.
_PACING, _SHORTEST_REST, _LONGEST_REST = 100, 0.05, 2.0
#: More new objects than a full buffer has. It bounds the garbage while the event loop is blocked.
_MOST_OBJECTS = 100_000
#: The first threshold as Python sets it, before and since version 3.13.
_DEFAULT_THRESHOLDS = (700, 2000)


def freeze_imports() -> None:
    gc.collect()  # garbage that is frozen would never be freed
    gc.freeze()


class CollectorPacing:
    """Raises the first threshold after each collection, and a timer lowers it again.

    The collector itself still chooses which generations to scan.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._usual = gc.get_threshold()[0]
        self._began = 0.0
        # Or the timer would keep alive whichever record set the collection off.
        self._context = contextvars.Context()
        if self._usual in _DEFAULT_THRESHOLDS:
            gc.callbacks.append(self._note)

    def stop(self) -> None:
        if self._note in gc.callbacks:
            gc.callbacks.remove(self._note)
            self._end_rest()

    def _note(self, phase: str, details: dict[str, int]) -> None:
        """The collector calls it on any thread."""
        if phase == "start":
            self._began = time.monotonic()
        elif gc.get_threshold()[0] == self._usual:  # any other is the app's own, or ours already
            rest = max(_SHORTEST_REST, _PACING * (time.monotonic() - self._began))
            set_timer = partial(self._loop.call_later, min(rest, _LONGEST_REST), self._end_rest)
            gc.set_threshold(_MOST_OBJECTS)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(set_timer, context=self._context)

    def _end_rest(self) -> None:
        if gc.get_threshold()[0] == _MOST_OBJECTS:
            gc.set_threshold(self._usual)
