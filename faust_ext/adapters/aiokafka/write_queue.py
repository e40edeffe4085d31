"""The records that wait to be written to one partition, and the batch that is made of them."""

import time
from collections import deque
from itertools import islice
from typing import NamedTuple
from weakref import WeakSet

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from faust.types import TP

from faust_ext.common.backoff import backoff_delay
from faust_ext.worker.kafka import Headers, WriteCallback

#: In place of a producer id, for a writer that is not idempotent.
NO_PRODUCER_ID = -1
_LAST_EPOCH = 2**15 - 1
_SEQUENCES = 2**31


class Entry(NamedTuple):
    """One record that waits to be written, and whom to tell of the outcome."""

    key: bytes | None
    value: bytes | None
    headers: Headers
    #: Milliseconds since 1970. None is the time at which its batch is made.
    timestamp: int | None
    size: int
    callback: WriteCallback
    #: It is a source record's output, so only the owner of that record's partition may write it.
    fenced: bool


class Flush:
    """Counts down the entries that a queue had when a flush began, which are its first ``left``."""

    def __init__(self, left: int) -> None:
        self.left = left


class WriteQueue:
    """One partition's unanswered writes, with their sequence numbers and the state of retries.

    One batch is on its way at a time, and is resent byte for byte, so order is kept.
    """

    transactional = False

    def __init__(self, tp: TP) -> None:
        self.tp = tp
        #: Oldest first. They stay here until Kafka has answered for them.
        self.entries: deque[Entry] = deque()
        #: Their bytes, and how many of them are fenced.
        self.size = self.fenced = 0
        self._flushes: WeakSet[Flush] = WeakSet()
        #: The first ``batch_count`` entries, encoded.
        self.batch: bytes | None = None
        self.batch_count = 0
        self.in_flight = False
        #: Tries at this batch that the broker may have stored.
        self._open_tries = 0
        #: None until its first batch is made.
        self._producer_id: int | None = None
        self._epoch = self._sequence = 0
        #: Lowered while a refused batch is searched for its bad record.
        self._most_records = _SEQUENCES
        #: When entries last left it or it stopped being empty, and why none has left since.
        self.moved_at = 0.0
        self.error = ""
        self.failures = 0
        self.retry_at = 0.0
        #: From the broker's last answer. -1 where it gave none.
        self.append_time = self.log_start = -1

    def start_lingering(self) -> None:
        """Call it when the first entry goes into an empty queue."""
        self.moved_at = time.monotonic()

    def stop_lingering(self, linger: float) -> None:
        """Make it due at once, as if it had waited those seconds for more entries."""
        self.moved_at = min(self.moved_at, time.monotonic() - linger)

    def begin_flush(self) -> Flush:
        flush = Flush(len(self.entries))
        self._flushes.add(flush)
        return flush

    def request_began(self) -> None:
        self.in_flight = True

    def request_ended(self) -> None:
        self.in_flight = False

    def batch_sent(self) -> None:
        self._open_tries += 1

    def batch_rejected(self) -> None:
        """The broker's answer shows that it did not store the last try."""
        self._open_tries -= 1

    def back_off(self, error: str, *, first: float, longest: float) -> None:
        """Put off the next try, for longer with each failure in a row."""
        self.error = error
        self.failures += 1
        delay = backoff_delay(self.failures, first=first, longest=longest)
        self.retry_at = time.monotonic() + delay

    def encode(self, producer_id: int | None, max_bytes: int, codec: int) -> bytes:
        """The batch to send. Raises only if the first entry cannot be encoded.

        The queue keeps the first ``producer_id`` that it is given.
        """
        if self._producer_id is None:
            self._producer_id = producer_id
        if self.batch is None:
            numbers = self._producer_id, self._epoch, self._sequence
            identity = numbers if self.idempotent else (-1, -1, -1)
            builder = DefaultRecordBatchBuilder(2, codec, self.transactional, *identity, max_bytes)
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
                    return self.encode(producer_id, max_bytes, codec)
                count += 1
            self.batch, self.batch_count = bytes(builder.build()), count
        return self.batch

    def take_written(self, append_time: int, log_start: int) -> list[Entry]:
        """Remove the batch that the broker has stored."""
        self.append_time, self.log_start = append_time, log_start
        self._sequence = (self._sequence + self.batch_count) % _SEQUENCES
        self._most_records = min(2 * self._most_records, _SEQUENCES)
        self._open_tries = 0
        return self.take_batch()

    def take_batch(self) -> list[Entry]:
        taken = [self.entries.popleft() for _ in range(self.batch_count)]
        if self._flushes:
            for flush in self._flushes:
                flush.left = max(0, flush.left - len(taken))
        self._forget_batch()
        self._account_for(taken)
        return taken

    def take_all(self) -> list[Entry]:
        self.batch_count = len(self.entries)
        return self.take_batch()

    def take_fenced(self) -> list[Entry]:
        for flush in self._flushes:
            flush.left -= sum(entry.fenced for entry in islice(self.entries, flush.left))
        taken = [entry for entry in self.entries if entry.fenced]
        self.entries = deque(entry for entry in self.entries if not entry.fenced)
        self._forget_batch()
        self._account_for(taken)
        return taken

    def clear(self) -> None:
        """Forget every entry, for a writer that is closing. That ends any flush."""
        self.entries.clear()

    def _account_for(self, taken: list[Entry]) -> None:
        self.size -= sum([entry.size for entry in taken])
        self.fenced -= sum([entry.fenced for entry in taken])
        self.moved_at, self.error, self.failures = time.monotonic(), "", 0

    def split_batch(self) -> None:
        """Try half as many next, since Kafka refuses a whole batch for one bad record."""
        self._most_records = max(1, self.batch_count // 2)
        self._forget_batch()

    def _forget_batch(self) -> None:
        if self._open_tries:
            # The broker may have this batch. It would then take the next one, with the same
            # sequence numbers, for a repeat, and acknowledge it without storing it.
            self.restart_numbering()
        self.batch, self.batch_count = None, 0

    def restart_numbering(self) -> None:
        """A higher epoch also makes the broker refuse an older batch that arrives late."""
        self._epoch, self._sequence = self._epoch + 1, 0
        self.batch, self._open_tries = None, 0
        if self._epoch >= _LAST_EPOCH:
            self.give_up_idempotence()

    def give_up_idempotence(self) -> None:
        self._producer_id = NO_PRODUCER_ID

    @property
    def idempotent(self) -> bool:
        return self._producer_id not in (None, NO_PRODUCER_ID)

    @property
    def numbering_just_restarted(self) -> bool:
        return self._epoch > 0 and self._sequence == 0
