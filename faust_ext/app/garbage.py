"""Makes Python's garbage collector cheaper for a worker that owns its process.

Each fetch adds thousands of objects, which sets off a collection for every 700 of them. Nearly
all are freed without one within milliseconds, so the worker collects by the clock instead.
"""

import asyncio
import gc
import time

#: After a collection it rests this many times as long as that took, up to these seconds. Large
#: records make for few objects and quick collections, so their garbage does not stay long.
_PACING, _LONGEST_REST = 100, 2.0
_CHECK_SECONDS = 0.25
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
        self._usual = gc.get_threshold()[0]
        self._timer: asyncio.TimerHandle | None = None
        self._began = self._rests_until = 0.0

    def start(self) -> None:
        if self._usual in _DEFAULT_THRESHOLDS:
            gc.callbacks.append(self._collected)
            self._allow()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            gc.callbacks.remove(self._collected)
            self._replace(_MOST_OBJECTS, self._usual)

    def _allow(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._allow)
        if time.monotonic() >= self._rests_until:
            self._replace(_MOST_OBJECTS, self._usual)

    def _collected(self, phase: str, details: dict[str, int]) -> None:
        now = time.monotonic()
        if phase == "start":
            self._began = now
        else:
            self._rests_until = now + min(_PACING * (now - self._began), _LONGEST_REST)
            self._replace(self._usual, _MOST_OBJECTS)

    @staticmethod
    def _replace(old: int, new: int) -> None:
        """Any other threshold is one that the app has set since."""
        if gc.get_threshold()[0] == old:
            gc.set_threshold(new)
