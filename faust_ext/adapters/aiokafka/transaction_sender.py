"""The one writer, as a transactional producer uses it for one of its epochs."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from faust.types import TP

from faust_ext.adapters.aiokafka.batch_sender import BatchSender, SenderOptions
from faust_ext.adapters.aiokafka.connections import Client
from faust_ext.adapters.aiokafka.error_codes import error_name
from faust_ext.adapters.aiokafka.write_queue import Entry, WriteQueue
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.ports import WriteFailed, WritesRefused
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.waits import Waits

#: Kafka's error codes for a producer whose epoch, sequence numbers or transaction it has dropped.
_TRANSACTION_OVER = {45, 47, 48, 49, 53, 59, 90, 120}


class Identity(NamedTuple):
    """What Kafka knows a transactional producer by."""

    transactional_id: str
    producer_id: int
    epoch: int


class _Queue(WriteQueue):
    """Only the coordinator may change a transactional producer's epoch."""

    transactional = True

    def __init__(self, tp: TP, epoch: int) -> None:
        super().__init__(tp)
        self._epoch = epoch

    def restart_numbering(self) -> None:
        """Should the broker have the batch after all, it refuses the next as out of order."""
        self.batch, self._open_tries = None, 0


class _Answers:
    """Hears the answers for one partition's writes, which come in order."""

    def __init__(self, writes: Sequence[Write], outcome: "asyncio.Future[None]") -> None:
        self._writes = writes
        self._answered = 0
        self._outcome = outcome

    def written(self, tp: TP, offset: int) -> None:
        self._writes[self._answered].offset = offset
        self._answered += 1
        if self._answered == len(self._writes) and not self._outcome.done():
            self._outcome.set_result(None)

    def refused(self, error: BaseException) -> None:
        if not self._outcome.done():
            self._outcome.set_exception(WritesRefused([self._writes[self._answered]], error))
        self._answered += 1

    def fail(self, reason: str) -> None:
        if not self._outcome.done():
            self._outcome.set_exception(WriteFailed(reason))


async def write_all(sender: BatchSender, writes: Mapping[TP, Sequence[Write]]) -> None:
    """Return once Kafka has them, or raise at the first that it refuses."""
    outcomes: list[asyncio.Future[None]] = []
    for (topic, partition), some in writes.items():
        outcomes.append(asyncio.Future())
        answers = _Answers(some, outcomes[-1])
        for w in some:
            w.offset = -1
            entry = Entry(w.key, w.value, w.headers, w.timestamp, w.size, answers, False)
            sender.add(topic, partition, entry)
    try:
        await asyncio.gather(*outcomes)
    finally:
        for outcome in outcomes:
            outcome.cancel()


class TransactionSender(BatchSender):
    """Its batches are part of whichever transaction is open. Close it when one is aborted."""

    def __init__(
        self,
        client: Client,
        options: SenderOptions,
        faults: FaultHandler,
        identity: Identity,
        on_answer: Callable[[float], None],
    ) -> None:
        # The generation fences its writes, and the committer reports their trouble.
        super().__init__(client, options, faults, Lease(), Waits(), math.inf, on_answer)
        self._transactional_id, self._producer_id, self._epoch = identity

    def _new_queue(self, tp: TP) -> WriteQueue:
        return _Queue(tp, self._epoch)

    def _read_error(self, queue: WriteQueue, code: int) -> None:
        if code not in _TRANSACTION_OVER:
            super()._read_error(queue, code)
            return
        self._retry(queue, error_name(code))  # which keeps it still until it is closed
        callback = queue.entries[0].callback
        assert isinstance(callback, _Answers)
        callback.fail(f"{queue.tp.topic}[{queue.tp.partition}] answered {error_name(code)}")

    @property
    def trouble(self) -> str:
        """What the writes are waiting for."""
        for queue in self._filled:
            cause = queue.error or "no answer from its leader"
            return f"writing to {queue.tp.topic}[{queue.tp.partition}]: {cause}"
        return ""
