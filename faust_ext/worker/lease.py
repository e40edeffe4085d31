"""How long this worker can be sure that its partitions are its own."""

import math
from time import monotonic


class Lease:
    """Heartbeats renew it, on the consumer thread. Once it lapses no record starts or writes."""

    __slots__ = ("ends",)

    def __init__(self) -> None:
        #: By ``time.monotonic``.
        self.ends = math.inf

    @property
    def lapsed(self) -> bool:
        return monotonic() >= self.ends

    def renew(self, until: float) -> None:
        self.ends = until

    def end(self) -> None:
        self.ends = 0.0
