"""Tries doubtful writes in transactions that are always aborted, to learn if Kafka takes them."""

import asyncio
import contextlib
import time
from collections.abc import Iterable

from faust_ext.core.transactions.refusals import Refusals
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.ports import TransactionalWriter, WriteFailed, WritesRefused
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.waits import Waits

_RETRY_SECONDS = 0.5


class Trials:
    """One trial is under way at a time, for the writes of all the attempts that are waiting."""

    def __init__(self, writer: TransactionalWriter, faults: FaultHandler, waits: Waits) -> None:
        self._writer = writer
        self._faults = faults
        self._waits = waits
        self.refusals = Refusals()
        self._waiting: dict[Write, asyncio.Future[BaseException | None]] = {}
        self._task: asyncio.Task[None] | None = None

    def doubtful(self, writes: Iterable[Write], *, failed_before: bool) -> list[Write]:
        now, is_doubtful = time.time(), self.refusals.is_doubtful
        return [each for each in writes if is_doubtful(each, now, failed_before=failed_before)]

    async def first_refusal(self, writes: list[Write]) -> BaseException | None:
        """Kafka's error for one of these, if it would not take them all. It waits out an outage."""
        answers = [self._waiting.setdefault(write, asyncio.Future()) for write in writes]
        if self._task is None or self._task.done():
            self._task = self._faults.spawn("a trial of doubtful writes", self._run())
        try:
            for answer in answers:
                if (error := await answer) is not None:
                    return error
            return None
        finally:
            for write in writes:
                self._waiting.pop(write, None)

    async def _run(self) -> None:
        with self._waits.on("Kafka to say whether it takes some output", shared=True) as wait:
            while writes := list(self._waiting):
                try:
                    await self._try(writes)
                except WriteFailed as failure:
                    wait.note_error(str(failure))
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _try(self, writes: list[Write]) -> None:
        try:
            await self._writer.write(writes)
        except WritesRefused as refusal:
            self._answer(refusal.writes, refusal.error)
        finally:
            self._writer.abort()
            self._answer([write for write in writes if write.offset >= 0], None)

    def _answer(self, writes: Iterable[Write], error: BaseException | None) -> None:
        for write in writes:
            self.refusals.note_tried(write, time.time(), accepted=error is None)
            with contextlib.suppress(KeyError, asyncio.InvalidStateError):  # nobody waits for it
                self._waiting.pop(write).set_result(error)

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
