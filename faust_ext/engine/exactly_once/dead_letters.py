"""Puts a dead letter into the transaction that commits its record."""

from collections.abc import Callable

from faust_ext.core.scheduling.job import Job
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.exactly_once.referee import Referee
from faust_ext.engine.ports import DeadLetterCallback, Host
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP, Headers, OutputDropped


class StagedDeadLetters:
    """One stage's ``DeadLetterWriter``."""

    def __init__(
        self,
        referee: Referee,
        host: Host,
        faults: FaultHandler,
        dispatcher: Callable[[], Dispatcher],
    ) -> None:
        self._referee = referee
        self._host = host
        self._faults = faults
        self._dispatcher = dispatcher

    def write_dead_letter(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        callback: DeadLetterCallback,
    ) -> None:
        try:
            write = self._host.make_write(topic, key, value, headers)
        except Exception as error:
            callback.refused(error)
            return
        if self._referee.doubtful([write], failed_before=True):
            self._faults.spawn("the trial of a dead letter", self._try(write, callback))
        else:
            self._stage(write, callback)

    async def _try(self, write: Write, callback: DeadLetterCallback) -> None:
        if (error := await self._referee.try_writes([write])) is None:
            self._stage(write, callback)
        else:
            callback.refused(OutputDropped() if callback.job.origin.closed else error)

    def _stage(self, write: Write, callback: DeadLetterCallback) -> None:
        job: Job = callback.job
        attempt = self._referee.staging.begin()
        try:
            attempt.send(write)
        except Exception as error:
            callback.refused(error)
            return
        if job.origin.closed:
            callback.refused(OutputDropped())
            return
        # If the staging is broken, no commit follows and the record runs again.
        if not self._referee.staging.broken:
            self._referee.accept(attempt, self._dispatcher(), (job,), held=job.holds > 1)
        callback.written(TP(write.topic, write.partition), -1)
