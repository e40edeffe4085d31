"""The answer that a write to Kafka gets when its worker has lost the right to make it."""

from faust.exceptions import ProducerSendError


class OutputDropped(ProducerSendError):
    """Its record's partition is closed by now, and the record runs again. It is no fault."""

    def __init__(self) -> None:
        super().__init__(
            "The write was dropped, because this worker lost its partitions before Kafka had it. "
            "Its record will run again."
        )
