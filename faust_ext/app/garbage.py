"""Makes Python's garbage collector cheaper for a worker that owns its process.

Each fetch adds thousands of objects, which sets off a collection for every 700 of them. Nearly
all are freed without one, so the collector is given rests for as long as they cost no memory.
"""

import asyncio
import contextlib
import contextvars
import gc
import resource
import time

#: After a collection it rests this many times as long as that took, up to these seconds.
_PACING, _LONGEST_REST = 100, 2.0
_LOOK_SECONDS = 0.02
#: More new objects than a full buffer has. It bounds the garbage while the event loop is blocked.
_MOST_OBJECTS = 100_000
#: The first threshold as Python sets it, before and since version 3.13.
_DEFAULT_THRESHOLDS = (700, 2000)


def freeze_imports() -> None:
    gc.collect()  # garbage that is frozen would never be freed
    gc.freeze()


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class CollectorPacing:
    """Raises the first threshold after a collection, until the rest is over or memory grows.

    If more garbage piled up in a rest than Python would have allowed, the app makes cycles, which
    may be large. There are then no rests for a while, and for twice as long each time.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._usual = gc.get_threshold()[0]
        self._began = self._next_rest = 0.0
        self._abstention = 0.5
        self._has_rested = False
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
        now = time.monotonic()
        if phase == "start":
            self._began = now
            return
        has_rested, self._has_rested = self._has_rested, False
        if has_rested and details["collected"] > self._usual:
            self._next_rest, self._abstention = now + self._abstention, 2 * self._abstention
            self._end_rest()
        elif now >= self._next_rest and gc.get_threshold()[0] == self._usual:
            ends = now + min(_PACING * (now - self._began), _LONGEST_REST)
            gc.set_threshold(_MOST_OBJECTS)
            self._has_rested = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(
                    self._rest, ends, _peak_memory(), context=self._context
                )

    def _rest(self, ends: float, peak: int) -> None:
        if time.monotonic() < ends and _peak_memory() == peak:
            self._loop.call_later(_LOOK_SECONDS, self._rest, ends, peak)
        else:
            self._end_rest()

    def _end_rest(self) -> None:
        if gc.get_threshold()[0] == _MOST_OBJECTS:  # any other is one that the app has set
            gc.set_threshold(self._usual)
