"""Which partitions this worker owns, and whether their records may start.

A generation goes: ``assign``, table recovery, ``open``, ``resume``, ``halt``. Faust's recovery
of an old generation can still call ``open`` or ``resume`` late, and is then ignored.
"""

import asyncio
import logging
from collections.abc import Collection
from functools import partial
from typing import Any

from faust.types import TP

from faust_ext.adapters.aiokafka.group import GroupClient, Membership
from faust_ext.adapters.faust.plain_agents.acks import AckTracker, PlainReader
from faust_ext.adapters.faust.relay import Relay
from faust_ext.consumer.partition import Opener, Partition
from faust_ext.core.offsets.checkpoint import reader_id
from faust_ext.runtime import Runtime

log = logging.getLogger("faust_ext.transport.ownership")


class AssignmentManager:
    def __init__(self, runtime: Runtime, group: GroupClient, ack_tracker: AckTracker) -> None:
        self._runtime = runtime
        self._group = group
        self._ack_tracker = ack_tracker
        self._opened = False
        self._resuming: asyncio.Task[None] | None = None
        self._wait_for_late_agents: asyncio.TimerHandle | None = None
        self.relay = Relay(runtime)
        self.partitions: dict[TP, Partition] = {}
        #: The generation in which each of those was opened.
        self._first_generation: dict[TP, int] = {}
        self.assigned: set[TP] = set()
        self.membership: Membership | None = None
        #: Counts halts. What was asked for before one is dropped when it arrives.
        self.epoch = 0
        self.halted = True
        self.flowing = False
        #: Changelogs that this generation's assignment lacks. Their tables have not recovered.
        self.missing_changelogs: list[str] = []

    def assign(self, tps: Collection[TP]) -> bool:
        """Whether every partition that it read is still its own, and has been all along."""
        before, now = self.membership, self._group.membership
        # With no generation missed, nobody else can have owned a partition that is ours again.
        unbroken = (
            before is not None
            and before.member == now.member
            and 0 <= now.generation - before.generation <= 1
        )
        changelogs = self._runtime.app.tables.changelog_topics
        lost = [tp for tp in self.assigned if tp not in tps and tp.topic not in changelogs]
        for tp in list(self.partitions):
            if not unbroken or tp not in tps:
                self.partitions.pop(tp).close()
        self.assigned, self.membership = set(tps), now
        self.halted = self._runtime.ending
        self._check_changelogs()
        return unbroken and not lost

    def has_owned_since(self, tp: TP, generation: int | None) -> bool:
        return tp in self.partitions and self._first_generation[tp] <= (generation or 0)

    def close_all(self) -> None:
        """Those that are its own in the next generation then start again from their commits."""
        while self.partitions:
            self.partitions.popitem()[1].close()

    def _check_changelogs(self) -> None:
        """Faust's assignor passes over a topic that the group's leader has no metadata for."""
        app, notices = self._runtime.app, self._runtime.notices
        missing = sorted(t for t in app.tables.changelog_topics if not _was_assigned(app, t))
        self.missing_changelogs = missing
        notices.pop("changelogs", None)
        if missing:
            notices["changelogs"] = (
                f"no record runs until Kafka lists the changelog {missing[0]}; check that the "
                "topic exists and that this app may describe it"
            )
            log.warning("Tables cannot recover: %s", notices["changelogs"])

    @property
    def recovering(self) -> bool:
        """Whether Faust's table recovery has caught up with the present generation."""
        generation = self._runtime.app.tables.recovery._generation_id
        return not self.halted and self.membership is not None and self.membership[1] == generation

    async def open(self) -> None:
        if self._opened or self.missing_changelogs or not self.recovering:
            return
        epoch = self.epoch
        openers = {tp: found for tp in self.assigned if (found := self._openers(tp))}
        new = [tp for tp in openers if tp not in self.partitions]
        with self._runtime.waits.on("the group's coordinator to give its commits"):
            committed = await self._group.committed(new)
        if epoch != self.epoch or self._opened:
            return
        for tp in self.partitions.keys() - openers.keys():
            self.partitions.pop(tp).close()
        for tp, found in openers.items():
            if tp in self.partitions:
                self.partitions[tp].reopen(found)
                self.partitions[tp].reread(self._plain_id(tp))
            else:
                self.partitions[tp] = Partition(tp, found)
                self._first_generation[tp] = self._runtime.app.consumer_generation_id
                if tp in committed:
                    self.partitions[tp].restore(committed[tp])
        self._opened = True

    def _openers(self, tp: TP) -> dict[bytes, Opener]:
        openers: dict[bytes, Opener] = {}
        if any(channel.acks for channel in self.relay.channels(tp)):
            openers[self._plain_id(tp)] = partial(PlainReader, tp, self._ack_tracker, self.relay)
        for stage in self._runtime.stages:
            if tp.topic in stage.topics:
                openers[reader_id(stage.name)] = partial(stage.open_reader, tp, not openers)
        return openers

    def _plain_id(self, tp: TP) -> bytes:
        """It changes when a plain agent is added, which then misses nothing uncommitted."""
        ours = {stage.agent for stage in self._runtime.stages}
        agents = self._runtime.app.agents
        names = [n for n in agents if n not in ours and tp.topic in agents[n].get_topic_names()]
        return reader_id("plain:" + ",".join(sorted(names)))

    def resume(self) -> None:
        # Faust does not seek when there is nothing to seek.
        opened = self._opened or (self.recovering and not self.assigned)
        if opened and self._resuming is None:
            self._resuming = self._runtime.spawn("the resumption of work", self._resume())

    async def _resume(self) -> None:
        for followed in self._runtime.logs:
            await followed.catch_up()
        for gate in self._runtime.gates:
            await gate()
        if self._runtime.ending:
            return
        self.flowing = True
        self._ack_tracker.ignore_acks = False
        self._runtime.sinks.disable_linger(False)
        for stage in self._runtime.stages:
            stage.resume()
        self._wait_for_late_agents = asyncio.get_running_loop().call_later(
            self._runtime.app.conf.ext_slow_record_timeout, self._drop_unclaimed
        )

    def _drop_unclaimed(self) -> None:
        for partition in self.partitions.values():
            partition.drop_unclaimed()

    def halt(self) -> None:
        """Start no more records. Those that wait in lanes stay, in case their partition does."""
        self.epoch += 1
        self.halted = True
        self._opened = self.flowing = False
        if self._resuming is not None:
            self._resuming.cancel()
            self._resuming = None
        if self._wait_for_late_agents is not None:
            self._wait_for_late_agents.cancel()
        self.relay.discard_all()
        for stage in self._runtime.stages:
            if stage.topics:
                stage.halt()
            elif self._runtime.ending:
                stage.scheduler.wake_all()  # so that a channel's part-filled batch runs now

    def redeliver_to_plain_agents(self) -> None:
        """Give them all that they have not finished again, because Faust has dropped some."""
        if self.flowing:
            self._ack_tracker.settle()
            self.relay.discard_all(keep=self._runtime.app.tables.changelog_topics)
            for tp, partition in self.partitions.items():
                partition.reread(self._plain_id(tp))


def _was_assigned(app: Any, topic: str) -> bool:
    try:
        app.assignor.group_for_topic(topic)
    except KeyError:
        return False
    return True
