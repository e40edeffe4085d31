"""Commits offsets, checkpoints and the output of exactly those records in one Kafka transaction.

A transaction is open only while a commit is being made, and no record waits for it or is waited
for. If it is aborted, its output is still in memory and goes with the next. ``_prepare`` and
``_end`` have the steps.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.commit_limits import Commits
from faust_ext.consumer.committer import Committer, LimitLowered
from faust_ext.consumer.overflow import Overflow
from faust_ext.consumer.partition import Partition
from faust_ext.consumer.partition_state import PartitionState
from faust_ext.consumer.ports import (
    CommitFailed,
    ConsumerEvents,
    GenerationEnded,
    Group,
    Membership,
    OutcomeUnknown,
    PlainAgents,
    Transactions,
    client_error,
)
from faust_ext.core.offsets.draft import EXACT_CHARACTERS, Draft
from faust_ext.core.transactions.transaction import Transaction
from faust_ext.engine.exactly_once.referee import Referee
from faust_ext.engine.ports import WriteFailed, WritesRefused
from faust_ext.settings import Settings
from faust_ext.worker.lease import Lease
from faust_ext.worker.waits import Notices

log = logging.getLogger("faust_ext.transport.commits")

#: Commits may not spend more than one part in this many on working checkpoints out.
_PACING = 5
_FAILURES = (CommitFailed, WriteFailed, LimitLowered, asyncio.TimeoutError, OSError)


class _Prepared(NamedTuple):
    """A transaction that Kafka has all of, and that lacks only its end."""

    transaction: Transaction
    commits: Commits
    stamps: dict[Partition, object]
    #: For the sensors.
    started: object


class TransactionalCommitter(Committer):
    """``rejoin`` halts the worker and has it join its group again, which begins a recovery."""

    longest_timeout = math.inf

    def __init__(
        self,
        *,
        referee: Referee,
        transactions: Transactions,
        lease: Lease,
        rejoin: Callable[[], None],
        settings: Settings,
        notices: Notices,
        assignments: AssignmentManager,
        group: Group,
        overflow: Overflow,
        plain_agents: PlainAgents,
        events: ConsumerEvents,
    ) -> None:
        super().__init__(
            settings=settings,
            notices=notices,
            assignments=assignments,
            group=group,
            overflow=overflow,
            plain_agents=plain_agents,
            events=events,
        )
        self._referee = referee
        self._staging = referee.staging
        self._transactions = transactions
        self._lease = lease
        self._rejoin = rejoin
        self._interval = settings.ext_transaction_interval
        self._seconds = settings.ext_transaction_timeout
        self._prepared: _Prepared | None = None
        #: Keys of the checkpoint topic that the next transaction deletes.
        self._to_delete: dict[Partition, list[bytes]] = {}
        #: The transaction whose offsets are being sent, and the partitions that it speaks for.
        self._involved: tuple[Transaction, list[Partition]] = Transaction(), []

    async def run(self, interval: float, should_stop: Callable[[], bool]) -> None:
        began = time.monotonic()
        while not should_stop():
            rest = max(self._interval, _PACING * self.snapshot_seconds) - (time.monotonic() - began)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._due.wait(), max(rest, self._interval / 10))
            self._due.clear()
            began = time.monotonic()
            await self.commit()
            if self._staging.broken and self._assignments.flowing:
                log.warning("Going back to the last commit; the records since then run again")
                self._rejoin()

    def count_records(self) -> None:
        if self._staging.commit_is_due and not self.failing:
            self._due.set()

    async def commit(self) -> bool:
        async with self._lock:
            self._limits.expire()
            try:
                ended = await self._end()  # one whose answer did not come
                if (membership := self._assignments.membership) is None:
                    return ended
                self._prepared = await self._prepare(membership)
                return await self._end() or ended
            except _FAILURES as failure:
                self._note_failure(failure, {})
            except WritesRefused as refusal:
                self._referee.note_refusal(refusal)
                self._note_failure(refusal, {})
            return False

    async def _prepare(self, membership: Membership) -> _Prepared | None:
        staging = self._staging
        if staging.broken:
            self.up_to_date = False
            return None
        # 1. Let in the records whose values the sinks have accepted since.
        self._plain_agents.settle()
        staging.settle()
        # 2. Take offsets, checkpoints and output without yielding, so that they agree.
        drafts, stamps = self._snapshot(may_overflow=True)
        transaction = staging.take()
        has_output = bool(transaction.size or self._deletions())
        if has_output and not drafts:
            drafts = self._any_draft()  # only offsets let Kafka check the generation
        if not (drafts or has_output):
            staging.committed(transaction)
            self._note_success()
            return None
        try:
            if self._lease.lapsed:
                raise GenerationEnded(TimeoutError("the worker's session may have ended"))
            started = self._events.commit_started()
            commits = await self._within(self._send_all(membership, transaction, drafts), math.inf)
        except BaseException:
            self._transactions.abort()
            staging.put_back(transaction)
            for partition in drafts:
                partition.chain.note_write_failed()
            raise
        return _Prepared(transaction, commits, stamps, started)

    def _may_commit(self, partition: Partition) -> bool:
        """Even after its drain, since output must not go without it. The generation guards it."""
        return True

    @property
    def _checkpoint_chars(self) -> int:
        return max(EXACT_CHARACTERS, self._limits.checkpoint_chars)

    def _any_draft(self) -> dict[Partition, Draft]:
        for partition in self._assignments.partitions.values():
            if partition.readers:
                return {partition: partition.draft(self._checkpoint_chars, may_overflow=True)}
        return {}

    def _deletions(self) -> list[bytes]:
        """A partition's next owner uses the same keys, and overwrites what is left."""
        self._to_delete = {
            partition: keys
            for partition, keys in self._to_delete.items()
            if partition.state is not PartitionState.CLOSED
        }
        return [key for keys in self._to_delete.values() for key in keys]

    async def _send_all(
        self, membership: Membership, transaction: Transaction, drafts: dict[Partition, Draft]
    ) -> Commits:
        involved = [*drafts, *self._to_delete]
        # 3. Write the output, and what the checkpoints have no room for. A new owner's recovery
        #    counts on all of it being in the log before the offsets are accepted.
        if deletions := self._deletions():
            await self._overflow.delete(deletions)
        if writes := transaction.writes:
            await self._transactions.write(writes)
        commits = await self._commits_for(drafts)
        # 4. Add the offsets, which Kafka refuses unless this is still the worker's generation.
        self._involved = transaction, involved
        await self._send_in_parts(membership, dict(commits))
        return commits

    async def _send(self, membership: Membership, commits: Commits) -> None:
        transaction, involved = self._involved
        closed = any(partition.state is PartitionState.CLOSED for partition in involved)
        if closed or not self._staging.is_sending(transaction):
            raise GenerationEnded(LookupError("a partition has been handed over"))
        by_tp = {partition.tp: commit for partition, commit in commits.items()}
        await self._transactions.add_offsets(membership, by_tp)

    async def _end(self) -> bool:
        """Whether a transaction was committed. Without an answer it is asked for again later."""
        if (prepared := self._prepared) is None:
            return False
        if not self._staging.is_sending(prepared.transaction):
            # Whichever way it ends, the partitions' next opening waits for that and reads it.
            self._prepared = None
            self._transactions.abort()
            return False
        # 5. Commit.
        try:
            await self._within(self._transactions.commit(), self._seconds)
        except OutcomeUnknown as failure:
            log.warning("Kafka cannot say how a transaction ended: %r", failure.error)
            self._prepared = None
            self._transactions.abort()
            self._staging.give_up()
            raise
        # 6. Only now do the tables' stores get its changes.
        self._prepared, self._to_delete = None, {}
        self._staging.committed(prepared.transaction)
        for partition, commit in prepared.commits.items():
            if needless := partition.note_committed(commit):
                self._to_delete[partition] = needless
        self._saved = prepared.stamps
        offsets = {partition.tp: commit.offset for partition, commit in prepared.commits.items()}
        self._events.commit_completed(prepared.started, offsets)
        self._note_success()
        return True

    def _describe(self, failure: Exception, unsent: Commits) -> str:
        error = client_error(failure)
        return (
            f"commits are failing, so no output is visible ({str(error) or type(error).__name__})"
        )
