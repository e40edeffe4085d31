"""How long this worker can be sure that its partitions are its own."""

import math
from time import monotonic


class Lease:
    """No record starts after ``ends``, a monotonic time. Another thread may move it."""

    __slots__ = ("ends",)

    def __init__(self) -> None:
        self.ends = math.inf

    @property
    def lapsed(self) -> bool:
        return monotonic() >= self.ends
