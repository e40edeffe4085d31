"""Which partitions this worker owns, and whether their records may start.

A generation goes: ``assign``, table recovery, ``open``, ``resume``, ``halt``. Each of those moves
the worker and its partitions on in their state tables. Faust's recovery of an old generation can
still call ``open`` or ``resume`` late, and is then ignored.

A cooperative rebalance has ``carry_on`` in place of ``halt``. The worker goes through the same
states, but its running partitions stay as they are.
"""

import asyncio
import logging
from collections.abc import Collection, Iterable, Mapping, Set
from functools import partial

from faust_ext.consumer.gates import StartGates
from faust_ext.consumer.overflow import Loaded, Overflow
from faust_ext.consumer.partition import Opener, Partition
from faust_ext.consumer.partition_state import PartitionEvent, PartitionState
from faust_ext.consumer.ports import Group, Membership, PlainAgents, Recovery
from faust_ext.core.offsets.checkpoint import Commit, reader_id
from faust_ext.engine.engine import Engine
from faust_ext.settings import Settings
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.state import Worker, WorkerEvent, WorkerState
from faust_ext.worker.waits import Notices, Waits

log = logging.getLogger("faust_ext.transport.ownership")

_RELOAD_SECONDS = 2.0


class AssignmentManager:
    """Opens, halts and closes partitions as the group hands them out and takes them back."""

    def __init__(
        self,
        *,
        settings: Settings,
        worker: Worker,
        faults: FaultHandler,
        waits: Waits,
        notices: Notices,
        engine: Engine,
        sinks: SinkHost,
        gates: StartGates,
        group: Group,
        overflow: Overflow,
        recovery: Recovery,
        plain_agents: PlainAgents,
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._faults = faults
        self._waits = waits
        self._notices = notices
        self._engine = engine
        self._sinks = sinks
        self._gates = gates
        self._group = group
        self._overflow = overflow
        self._recovery = recovery
        self._plain_agents = plain_agents
        self._resuming: asyncio.Task[None] | None = None
        self._wait_for_late_agents: asyncio.TimerHandle | None = None
        #: All that the group has given this worker, changelogs included.
        self.assigned: frozenset[TP] = frozenset()
        #: Those of them that have been opened for an agent, and are committed.
        self.partitions: dict[TP, Partition] = {}
        self.membership: Membership | None = None
        #: Those of ``assigned`` that are being handed over, and do not run again.
        self.leaving: frozenset[TP] = frozenset()
        #: Whether the running partitions are going on through a rebalance.
        self.carrying_on = False
        #: Counts the rebalances. A reply that was asked for before one began is dropped.
        self.epoch = 0
        #: Changelogs that this generation's assignment lacks. Their tables have not recovered.
        self.missing_changelogs: list[str] = []

    @property
    def flowing(self) -> bool:
        """Whether the partitions that are in the state ``RUNNING`` do run."""
        return self._worker.running or (self.carrying_on and not self._worker.ending)

    def sources(self, tps: Iterable[TP]) -> set[TP]:
        """Without the changelogs."""
        changelogs = self._recovery.changelog_topics
        return {tp for tp in tps if tp.topic not in changelogs}

    def assign(self, tps: Collection[TP], leaving: Set[TP] = frozenset()) -> bool:
        """Whether every partition that it read is still its own, and has been all along."""
        before, now = self.membership, self._group.membership
        # With no generation missed, nobody else can have owned a partition that is ours again.
        unbroken = (
            before is not None
            and before.member == now.member
            and 0 <= now.generation - before.generation <= 1
        )
        referee = None if self.carrying_on else self._engine.referee
        if referee is not None and referee.staging.has_uncommitted:
            # Recovery is about to replay the changelogs, over any commit that came meanwhile.
            referee.staging.give_up()
            unbroken = False
        # What a worker that carries on has handed over left no output behind.
        lost = self.sources(self.assigned).difference(tps, self.leaving if self.carrying_on else ())
        self._close([tp for tp in self.partitions if not unbroken or tp not in tps])
        if referee is not None:
            referee.restart()
        self._report(PartitionEvent.KEEP, self.partitions)
        self.assigned, self.leaving, self.membership = frozenset(tps), frozenset(leaving), now
        self._worker.handle(WorkerEvent.ASSIGN)
        self._check_changelogs()
        if self.carrying_on:
            self._seek_all()
            self._halt_partitions(self.leaving)
        else:
            self.close_leaving()
        return unbroken and not lost

    def follow_generation(self) -> None:
        """The worker has held its partitions all through the generations since its last."""
        self.membership = self._group.membership

    def _seek_all(self) -> None:
        for partition in self.partitions.values():
            partition.seek_again()

    def _check_changelogs(self) -> None:
        """Faust's assignor passes over a topic that the group's leader has no metadata for."""
        self.missing_changelogs = missing = self._recovery.unassigned_changelogs()
        self._notices.pop("changelogs", None)
        if missing:
            self._notices["changelogs"] = reason = (
                f"no record runs until Kafka lists the changelog {missing[0]}; check that the "
                "topic exists and that this app may describe it"
            )
            log.warning("Tables cannot recover: %s", reason)

    @property
    def recovery_is_current(self) -> bool:
        """Whether Faust's table recovery has begun on the present assignment, or has finished."""
        return (
            self._worker.assigned
            and self.membership is not None
            and self.membership.generation == self._recovery.generation
        )

    @property
    def _may_open(self) -> bool:
        return self._worker.state is WorkerState.RECOVERING and self.recovery_is_current

    async def open(self) -> None:
        """Tables have recovered, so give each partition its readers and a place to start."""
        if self.missing_changelogs or self.membership is None or not self._may_open:
            return
        epoch, generation = self.epoch, self.membership.generation
        staying = self.assigned - self.leaving
        openers = {tp: found for tp in staying if (found := self._openers(tp))}
        new = [tp for tp in openers if tp not in self.partitions]
        with self._waits.on("the group's coordinator to give its commits"):
            committed = await self._group.committed(new)
        loaded = await self._load(committed, epoch)
        if epoch != self.epoch or self._worker.state is not WorkerState.RECOVERING:
            return
        self._close(self.partitions.keys() - openers.keys() - self.leaving)
        for tp, found in openers.items():
            if tp in self.partitions:
                self.partitions[tp].reopen(found)
                # The halt emptied the plain agents' queues.
                self.partitions[tp].reread(self._plain_agents.reader_name(tp))
            else:
                self.partitions[tp] = Partition(tp, found, generation)
                if (whole := loaded.get(tp)) is not None:
                    self.partitions[tp].restore(committed[tp], whole.pointer, whole.detail)
                elif tp in committed:
                    self.partitions[tp].restore(committed[tp])
        self._worker.handle(WorkerEvent.OPEN)

    async def _load(self, commits: Mapping[TP, Commit], epoch: int) -> dict[TP, Loaded]:
        overflow = self._overflow
        loaded = await overflow.load(commits)
        with self._waits.on(f"whole checkpoints from {overflow.name}") as wait:
            while overflow.required and epoch == self.epoch:
                lacking = [(tp, each.trouble) for tp, each in loaded.items() if each.detail is None]
                if not lacking:
                    break
                (topic, number), trouble = lacking[0]
                cause = (
                    f"{topic}[{number}]: {trouble}. If it is gone for good, run once with "
                    'processing_guarantee="at_least_once", which repeats the records that it listed'
                )
                if not wait.error:
                    log.error("No record runs without the checkpoint of %s", cause)
                wait.note_error(cause)
                await asyncio.sleep(_RELOAD_SECONDS)
                loaded = await overflow.load(commits)
        return loaded

    def _openers(self, tp: TP) -> dict[bytes, Opener]:
        openers: dict[bytes, Opener] = {}
        if (opener := self._plain_agents.opener(tp)) is not None:
            openers[self._plain_agents.reader_name(tp)] = opener
        for stage in self._engine.stages:
            if tp.topic in stage.topics:
                openers[reader_id(stage.name)] = partial(stage.open_reader, tp, not openers)
        return openers

    def resume(self) -> None:
        """Let records start, as soon as the start gates allow."""
        # Faust does not ask us to open an empty assignment.
        if self._may_open and not self.assigned:
            self._worker.handle(WorkerEvent.OPEN)
        if self._worker.state is WorkerState.OPENED and self._resuming is None:
            self._resuming = self._faults.spawn("the resumption of work", self._resume())

    async def _resume(self) -> None:
        await self._gates.wait()
        if not self._worker.handle(WorkerEvent.RESUME):
            return
        self.carrying_on = False
        self._report(PartitionEvent.RESUME, self.partitions)
        self._plain_agents.start_counting_acks()
        self._sinks.disable_linger(bool(self.leaving))
        for stage in self._engine.stages:
            stage.resume(self.leaving)
        self._wait_for_late_agents = asyncio.get_running_loop().call_later(
            self._settings.ext_slow_record_timeout, self._drop_unclaimed
        )

    def _drop_unclaimed(self) -> None:
        for partition in self.partitions.values():
            partition.drop_unclaimed()

    def halt(self, tps: Collection[TP]) -> frozenset[TP]:
        """Start no more records of these partitions, until an assignment gives them back.

        Records that wait in lanes stay there, in case their partition does. Returns what was
        halted, which is everything unless the other partitions can run on without these.
        """
        halted = frozenset(tps)
        others_run_on = (
            self.flowing
            and not halted >= self.assigned
            and all(self._plain_agents.opener(tp) is None for tp in halted)
        )
        if not others_run_on:
            halted = self.assigned
            self._halt_worker()
        self._halt_partitions(halted)
        return halted

    def _halt_partitions(self, tps: frozenset[TP]) -> None:
        self._report(PartitionEvent.HALT, tps)
        for stage in self._engine.stages:
            if stage.topics or self._worker.ending:
                stage.halt(tps)

    def _halt_worker(self) -> None:
        self.carrying_on = False
        self._recovery.stop_protecting()
        self._begin_rebalance()
        for stage in self._engine.stages:
            if stage.topics:
                stage.stop_starting()

    @property
    def may_carry_on(self) -> bool:
        """Whether it has partitions that would gain by it, and nothing has halted them."""
        topics = {topic for stage in self._engine.stages for topic in stage.topics}
        staying = self.partitions.keys() - self.leaving
        return self.flowing and any(tp.topic in topics for tp in staying)

    @property
    def may_recover_meanwhile(self) -> bool:
        """Whether the running partitions can go on through the new assignment's recovery."""
        partitions = self.partitions.items()
        running = {tp for tp, each in partitions if each.state is PartitionState.RUNNING}
        return self.carrying_on and not self._recovery.threatens(running)

    def carry_on(self) -> None:
        """Begin a rebalance in which only the plain agents stop."""
        if self._worker.running:
            self._recovery.protect_recovered()
        self.carrying_on = True
        self._begin_rebalance()
        self._seek_all()

    def _begin_rebalance(self) -> None:
        self.epoch += 1
        self._worker.handle(WorkerEvent.HALT)
        if self._resuming is not None:
            self._resuming.cancel()
            self._resuming = None
        if self._wait_for_late_agents is not None:
            self._wait_for_late_agents.cancel()
        self._plain_agents.discard_queued()

    def drained(self, tps: Collection[TP]) -> None:
        """Their last commit has been made."""
        self._report(PartitionEvent.DRAIN, tps)

    def close_leaving(self) -> None:
        self._recovery.stop_protecting(self.leaving)
        self._close(self.partitions.keys() & self.leaving)

    @property
    def must_go_back(self) -> bool:
        """Whether staged output has been thrown away, so that no partition may run on."""
        return self._engine.referee is not None and self._engine.referee.staging.broken

    def close_all(self) -> None:
        """Those that are its own in the next generation then start again from their commits."""
        self._close(list(self.partitions))

    def _close(self, tps: Iterable[TP]) -> None:
        for tp in tps:
            self.partitions.pop(tp).close()

    def _report(self, event: PartitionEvent, tps: Iterable[TP]) -> None:
        for tp in self.partitions.keys() & tps:
            self.partitions[tp].handle(event)

    def has_owned_since(self, tp: TP, generation: int | None) -> bool:
        return tp in self.partitions and self.partitions[tp].owned_since <= (generation or 0)

    def reread(self, tp: TP, stage: str) -> None:
        """Have a stage take a partition up afresh from what it has done, as after a restart."""
        self.partitions[tp].reread(reader_id(stage))

    def redeliver_to_plain_agents(self, topics: Collection[str] | None = None) -> None:
        """Faust has dropped records of these topics, or of any. Give what is unfinished again."""
        if not self._worker.running:
            return
        spared: set[str] = set()
        if topics is not None:
            spared = {tp.topic for tp in self.assigned} - self._plain_agents.sharing_queues(topics)
        self._plain_agents.settle()
        self._plain_agents.discard_queued(keep=spared.union(self._recovery.changelog_topics))
        for tp, partition in self.partitions.items():
            if tp.topic not in spared:
                partition.reread(self._plain_agents.reader_name(tp))
