"""``tests/consumer/in_memory.py`` with transactions and a table, checked against a serial model.

Each record reads an account of its partition, waits, adds itself to that and to a second one, and
sends what it saw. An account's value is the list of the records that have been added to it. After
each commit, the committed output is replayed one record at a time on plain dictionaries. It must
give the same reads and the same table, for exactly the records that the commits cover.
"""

import asyncio
from dataclasses import dataclass, field

from faust.types.enums import ProcessingGuarantee

from faust_ext.consumer.overflow import Overflow
from faust_ext.consumer.partition import _saved_progress
from faust_ext.consumer.ports import GenerationEnded, OutcomeUnknown
from faust_ext.consumer.transactional_committer import TransactionalCommitter
from faust_ext.core.offsets.checkpoint import reader_id
from faust_ext.core.transactions.writes import ABSENT, Change, Write
from faust_ext.engine.ports import WriteFailed
from faust_ext.worker.kafka import TP
from tests.consumer.coordinator import Group, GroupMember
from tests.consumer.in_memory import AGENT, Cluster, Member, _Kafka
from tests.support.checkpoints import at_once

ACCOUNTS = 4
#: The steps of a transaction. "end" is the request to commit it, and "answer" the reply.
STEPS = ("write", "offsets", "end", "answer")
TIMEOUT = 2.0


@dataclass(eq=False)
class OpenTransaction:
    writes: list = field(default_factory=list)
    checkpoints: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)
    outcome: str = "open"


class Books:
    """Mixed into a ``Cluster``: Kafka's side of transactions, and the checks."""

    def __init__(self, *args, **settings):
        guarantee = ProcessingGuarantee.EXACTLY_ONCE
        super().__init__(*args, processing_guarantee=guarantee, **settings)
        self.transactions = []
        self.output, self.table = [], {}
        self.aborts = self.overflows = 0

    def begin(self):
        self.transactions.append(transaction := OpenTransaction())
        asyncio.get_running_loop().call_later(TIMEOUT, self.end, transaction, "aborted")
        return transaction

    def end(self, transaction, outcome):
        if transaction.outcome != "open":
            return
        transaction.outcome = outcome
        self.transactions.remove(transaction)
        if outcome == "aborted":
            self.aborts += 1
            return
        for offset, record in transaction.checkpoints.items():
            self.checkpoint_topic.records[offset] = record
            self.overflows += 1
        self.checkpoint_topic.compact()
        self.commits |= transaction.commits
        for write in transaction.writes:
            if isinstance(write, Change):
                self.table[write.name] = write.stored
            else:
                self.output.append(write.value)
        self.audit()

    def audit(self):
        model, ran = {}, []
        for place, reads in self.output:
            for name, seen in reads.items():
                self.check(model.get(name, ()) == seen, f"{place} read {seen} of {name}")
                model[name] = (*seen, place[1])
            ran.append(place)
        self.check(model == self.table, f"the table is {self.table}, not {model}")
        self.check(sorted(ran) == self.covered(), f"{ran} ran, but commits cover {self.covered()}")
        for tp, log in self.logs.items():
            for key in {record.key for record in log}:
                lane = [record.offset for record in log if record.key == key]
                done = [offset for at, offset in ran if at == tp and offset in lane]
                self.check(done == lane[: len(done)], f"{key} of {tp} went {done}")
        undelivered = {place for place in ran if has_sink(place)} - self.delivered
        self.check(not undelivered, f"{undelivered} were committed ahead of their sink")

    def covered(self):
        loaded = at_once(Overflow(self.checkpoint_topic).load(self.commits))
        places = []
        for tp, commit in self.commits.items():
            detail = loaded[tp].detail if tp in loaded else None
            self.check(detail or tp not in loaded, f"the checkpoint of {tp} cannot be read")
            saved = _saved_progress(commit, detail).get(reader_id(AGENT))
            places += [
                (tp, record.offset)
                for record in self.logs[tp]
                if record.offset < commit.offset
                or (saved and saved.is_done(record.offset, record.key))
            ]
        return sorted(places)

    async def wait_for_stable(self, is_unstable):
        while any(map(is_unstable, self.transactions)):
            await asyncio.sleep(0.01)


def has_sink(place):
    return place[1] % 3 == 1


class _Producer(_Kafka):
    """The ``Transactions`` port and the checkpoint topic, beside the group and the fetcher."""

    name = "app-ext-checkpoints"
    transaction = None

    async def _step(self, kind):
        self.transaction = transaction = self.transaction or self._cluster.begin()
        if not await self._cluster.wait(self._member, kind) or transaction.outcome != "open":
            raise WriteFailed(kind)
        return transaction

    async def write(self, writes):
        transaction = await self._step("write")
        if isinstance(writes[0], Write):
            transaction.writes += writes
            return None
        log = self._cluster.checkpoint_topic.records
        offsets = list(range(len(log), len(log) + len(writes)))
        log += [None] * len(writes)
        transaction.checkpoints.update(zip(offsets, writes, strict=True))
        return offsets

    async def read(self, wanted):
        return await self._cluster.checkpoint_topic.read(wanted)

    async def add_offsets(self, membership, commits):
        transaction = await self._step("offsets")
        if membership.generation != self._cluster.generation:
            raise GenerationEnded(OSError("the group has moved on"))
        transaction.commits |= commits

    async def commit(self):
        cluster, transaction = self._cluster, self.transaction
        if not await cluster.wait(self._member, "end"):
            raise WriteFailed("the request was lost")
        cluster.end(transaction, "committed")
        if not await cluster.wait(self._member, "answer"):
            raise WriteFailed("the answer was lost")
        if transaction.outcome != "committed":
            raise OutcomeUnknown(OSError("fenced"))
        self.transaction = None

    def abort(self):
        if self.transaction is not None:
            self._cluster.end(self.transaction, "aborted")
        self.transaction = None

    async def committed(self, tps):
        await self._cluster.wait_for_stable(lambda each: each.commits.keys() & set(tps))
        return await super().committed(tps)


class Teller:
    """Mixed into a ``Member``. It is also its table's ``Store``."""

    Kafka = _Producer

    def __init__(self, *args, **options):
        self.store = {}
        self.wants_to_rejoin = False
        super().__init__(*args, **options)

    def _new_overflow(self):
        return Overflow(self._kafka, required=True)

    def _new_committer(self, **parts):
        return TransactionalCommitter(
            referee=self._engine.referee,
            transactions=self._kafka,
            lease=self._lease,
            rejoin=self._halt_and_rejoin,
            **parts,
        )

    def _halt_and_rejoin(self):
        self.assignments.halt(self.assignments.assigned)
        self.wants_to_rejoin = True

    def load(self, name, key):
        return self.store.get(name, ABSENT)

    def apply(self, changes):
        for change in changes:
            committed = self.cluster.table.get(change.name, ())
            kept = committed[: len(change.stored)] == change.stored
            self.cluster.check(kept, f"a store got {change.stored}, which is not committed")
            self.store[change.name] = change.stored

    async def _recover_tables(self):
        """Up to where the changelog ended at the start, as Faust does."""
        assignments, cluster = self.assignments, self.cluster
        if assignments.flowing and not assignments.carrying_on:
            return  # a late call
        in_use = assignments.partitions.keys() if assignments.carrying_on else ()
        numbers = {tp.partition for tp in assignments.assigned if tp not in in_use}
        epoch = assignments.epoch
        earlier = [t for t in cluster.transactions if {w.partition for w in t.writes} & numbers]
        await cluster.wait_for_stable(earlier.__contains__)
        if epoch == assignments.epoch and not self.worker.running:
            self.store |= {n: value for n, value in cluster.table.items() if n[1] in numbers}

    async def _body(self, actor):
        cluster, staging = self.cluster, self._engine.referee.staging
        async for _ in actor:
            (job,), attempt = actor.jobs, actor.attempt
            place = tp, offset = TP(*job.origin.tp), job.record.offset
            cluster.started[place] += 1
            reads = {}
            for account in (offset % ACCOUNTS, (offset + 1 + offset // 5 % 3) % ACCOUNTS):
                name = "table", tp.partition, b"%d" % account
                seen = staging.read(attempt, self, name, account)
                reads[name] = seen = () if seen is ABSENT else seen
                fields = *name, b"", (), None, 100
                attempt.change(Change(*fields, store=self, name=name, stored=(*seen, offset)))
                if len(reads) == 1:
                    attempt.send(Write("out", tp.partition, None, (place, reads), (), None, 100))
                    if not await cluster.wait(self, "body", place):
                        raise ValueError("the record failed")
            if has_sink(place):
                job.hold()
                self._spawn(self._deliver(job, place))


class EagerTeller(Teller, Member):
    def assigned(self, tps):
        self.wants_to_rejoin = False
        super().assigned(tps)


class EagerBank(Books, Cluster):
    def add_member(self):
        return super().add_member(EagerTeller)


class CooperativeTeller(Teller, GroupMember):
    def _halt_and_rejoin(self):
        super()._halt_and_rejoin()
        self._spawn(self._rebalancer.let_go(at_once=False))
        self.rejoin()


class CooperativeBank(Books, Group):
    def add_member(self, kind, **options):
        return super().add_member(CooperativeTeller, **options)
