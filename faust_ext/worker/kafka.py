"""What the layers below the adapters know of Kafka: a partition's name, and how to write."""

from collections.abc import Sequence
from typing import Protocol

from faust.exceptions import ProducerSendError
from faust.types import TP as TP

Headers = Sequence[tuple[str, bytes | None]]


class WriteCallback(Protocol):
    """Hears how each write that it was given to has fared, on the event loop's thread."""

    def written(self, tp: TP, offset: int) -> None: ...

    def refused(self, error: BaseException) -> None: ...


class OutputDropped(ProducerSendError):
    """The answer to a write whose worker lost its partitions first. Its record runs again."""

    def __init__(self) -> None:
        super().__init__(
            "The write was dropped, because this worker lost its partitions before Kafka had it. "
            "Its record will run again."
        )
