"""The records that wait to be written to one partition, and the batch that is made of them."""

import time
from collections import deque
from typing import NamedTuple

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from faust.types import TP

from faust_ext.worker.kafka import Headers, WriteCallback

#: In place of a producer id, for a writer that is not idempotent.
NO_PRODUCER_ID = -1
_LAST_EPOCH = 2**15 - 1
_SEQUENCES = 2**31


class Entry(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers
    #: Milliseconds since 1970. None is the time at which its batch is made.
    timestamp: int | None
    size: int
    callback: WriteCallback
    #: It was made for a record of a partition, so only that partition's owner may write it.
    fenced: bool


class WriteQueue:
    """One batch is on its way at a time, and is resent byte for byte, so order is kept."""

    def __init__(self, tp: TP) -> None:
        self.tp = tp
        #: Oldest first. They stay here until Kafka has answered for them.
        self.entries: deque[Entry] = deque()
        self.size = 0
        self.fenced = 0
        #: How many entries have ever left, which is what a flush waits on.
        self.answered = 0
        #: The first ``batch_count`` entries, encoded.
        self.batch: bytes | None = None
        self.batch_count = 0
        self.in_flight = False
        #: Tries at this batch that the broker may have stored.
        self.open_tries = 0
        self.producer_id: int | None = None
        self._epoch = self._sequence = 0
        #: Lowered while a refused batch is searched for its bad record.
        self._most_records = _SEQUENCES
        #: When it last moved, and why it has not since.
        self.moved_at = 0.0
        self.error = ""
        self.failures = 0
        self.retry_at = 0.0
        #: From the broker's last answer.
        self.append_time = self.log_start = -1

    def encode(self, max_bytes: int, codec: int) -> bytes:
        """The batch to send. Raises only if the first entry cannot be encoded."""
        if self.batch is None:
            idempotent = self.producer_id not in (None, NO_PRODUCER_ID)
            identity = (self.producer_id, self._epoch, self._sequence) if idempotent else (-1,) * 3
            builder = DefaultRecordBatchBuilder(2, codec, 0, *identity, max_bytes)
            count = 0
            for key, value, headers, timestamp, _, _, _ in self.entries:
                if count >= self._most_records:
                    break
                try:
                    if builder.append(count, timestamp, key, value, list(headers)) is None:
                        break
                except Exception:
                    if not count:
                        self.batch_count = 1
                        raise
                    self._most_records = count  # the builder may hold half of that record
                    return self.encode(max_bytes, codec)
                count += 1
            self.batch, self.batch_count = bytes(builder.build()), count
        return self.batch

    def take_written(self) -> list[Entry]:
        self._sequence = (self._sequence + self.batch_count) % _SEQUENCES
        self._most_records = min(2 * self._most_records, _SEQUENCES)
        self.open_tries = 0
        return self.take_batch()

    def take_batch(self) -> list[Entry]:
        taken = [self.entries.popleft() for _ in range(self.batch_count)]
        self.forget_batch()
        self._account_for(taken)
        return taken

    def take_fenced(self) -> list[Entry]:
        taken = [entry for entry in self.entries if entry.fenced]
        self.entries = deque(entry for entry in self.entries if not entry.fenced)
        self.forget_batch()
        self._account_for(taken)
        return taken

    def _account_for(self, taken: list[Entry]) -> None:
        self.size -= sum([entry.size for entry in taken])
        self.fenced -= sum([entry.fenced for entry in taken])
        self.answered += len(taken)
        self.moved_at, self.error, self.failures = time.monotonic(), "", 0

    def split_batch(self) -> None:
        self._most_records = max(1, self.batch_count // 2)
        self.forget_batch()

    def forget_batch(self) -> None:
        if self.open_tries:
            # The broker would take other records under the same numbers for a repeat.
            self.restart_numbering()
        self.batch, self.batch_count = None, 0

    def restart_numbering(self) -> None:
        """A higher epoch also makes the broker refuse an older batch that arrives late."""
        self._epoch, self._sequence = self._epoch + 1, 0
        self.batch, self.open_tries = None, 0
        if self._epoch >= _LAST_EPOCH:
            self.producer_id = NO_PRODUCER_ID

    @property
    def numbering_just_restarted(self) -> bool:
        return self._epoch > 0 and self._sequence == 0
