"""Makes Python's garbage collector cheaper for a worker that owns its process.

Records in the buffer outlive a collection of new objects, so the collector visits them again as
older ones. Nearly all are freed without it, so those visits are put off while that costs no memory.
"""

import gc
import resource
import time

#: Collections of new objects for each one of older objects: Python's number, and ours.
_USUAL, _PACED = 10, 150
#: The first threshold as Python sets it, before and since version 3.13.
_DEFAULT_THRESHOLDS = (700, 2000)
#: An app that leaves more objects than this between two collections makes cycles.
_LITTLE_GARBAGE = 700


def freeze_imports() -> None:
    gc.collect()  # garbage that is frozen would never be freed
    gc.freeze()


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class CollectorPacing:
    """Raises the second threshold while older objects prove to be alive and memory is level.

    The first stays, so short-lived garbage goes as soon as ever. Each of those collections also
    lets us look at memory with no timer, which a blocked loop or a forked child would never run.
    """

    def __init__(self) -> None:
        self._peak = 0
        self._paced_from = 0.0
        #: Seconds without pacing after garbage is found. It doubles if pacing had delayed that.
        self._backoff = 0.5
        self._has_paced = False
        first, second, _ = gc.get_threshold()
        if first in _DEFAULT_THRESHOLDS and second == _USUAL:
            gc.callbacks.append(self._note)

    def stop(self) -> None:
        if self._note in gc.callbacks:
            gc.callbacks.remove(self._note)
            _set_second_threshold(_USUAL)

    def _note(self, phase: str, details: dict[str, int]) -> None:
        """The collector calls it on any thread."""
        if phase == "start":
            return
        if details["generation"] == 0:
            if _peak_memory() > self._peak:
                _set_second_threshold(_USUAL)
            return
        now = time.monotonic()
        if details["collected"] > _LITTLE_GARBAGE:
            self._paced_from = now + self._backoff
            if self._has_paced:
                self._backoff *= 2
        peak, self._peak = self._peak, _peak_memory()
        self._has_paced = now >= self._paced_from and peak == self._peak
        _set_second_threshold(_PACED if self._has_paced else _USUAL)


def _set_second_threshold(value: int) -> None:
    first, second, _ = gc.get_threshold()
    if second != value and second in (_USUAL, _PACED):  # any other is one that the app has set
        gc.set_threshold(first, value)
