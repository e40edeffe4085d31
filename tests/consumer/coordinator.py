"""A group's coordinator for ``in_memory.py``, whose members rejoin as real ones do."""

import asyncio
import math

from faust_ext.consumer.ports import Instructions
from faust_ext.consumer.rebalance import Rebalancer
from faust_ext.core.handover import plan_handover
from faust_ext.worker.state import WorkerEvent
from tests.consumer.in_memory import DRAIN_SECONDS, Cluster, Member


class Group(Cluster):
    """A generation begins once every member has asked to join. The oldest member leads."""

    def __init__(self, directory, partitions, **settings):
        super().__init__(directory, partitions, ext_drain_timeout=DRAIN_SECONDS, **settings)
        #: What each member that has asked to join said that it holds. None while stable.
        self._requests = None
        #: Partitions that a leader has told to leave their owner.
        self.told_to_leave = set()

    @property
    def stable(self):
        return self._requests is None and not any(each.is_rejoining for each in self.members)

    def join(self, version="cooperative"):
        member = self.add_member(GroupMember, version=version)
        self.rebalance()
        return member

    def rebalance(self):
        self._requests = self._requests or {}
        for member in self.members:
            if member not in self._requests:
                member.hear_of_rebalance()
        self._complete()

    def request(self, member, holds):
        self._requests = (self._requests or {}) | {member: holds}
        self.rebalance()

    def _complete(self):
        if not self.members or not self._requests.keys() >= set(self.members):
            return
        requests, self._requests = self._requests, None
        self.generation += 1
        # Each leader has an idea of its own, which takes no notice of who has what.
        turn = self.generation
        wanted = {n: self.members[(n + turn) % len(self.members)] for n in range(len(self.tps))}
        knows_of_holds = self.members[0].version != "released"
        holders = {tp.partition: each for each in self.members for tp in requests[each]}
        plan = plan_handover(wanted, holders if knows_of_holds else {})
        self.owners = {self.tps[number]: owner for number, owner in plan.owners.items()}
        leaving = {self.tps[number] for number in plan.leaving}
        self.told_to_leave |= leaving
        for member in self.members:
            tps = frozenset(tp for tp, owner in self.owners.items() if owner is member)
            instructions = Instructions(tps & leaving, bool(leaving)) if knows_of_holds else None
            member.answer.set_result((tps, instructions))


class GroupMember(Member):
    """``version`` is "cooperative", "eager", or "released" for one that knows nothing of holds."""

    def __init__(self, group, name, version):
        super().__init__(group, name, ext_rebalance=version.replace("released", "eager"))
        self.version = version
        self.answer = None
        self._due = asyncio.Event()
        self._joining = False
        self._rebalancer = Rebalancer(
            settings=self.settings,
            worker=self.worker,
            faults=self._faults,
            lease=self._lease,
            assignments=self.assignments,
            drain=self._drain,
            group=self,
            output=self,
        )
        self._spawn(self._follow_group())

    @property
    def is_rejoining(self):
        return self._joining or self._due.is_set() or bool(self.assignments.leaving)

    def hear_of_rebalance(self):
        if not self._joining or self.answer.done():
            self._due.set()

    def stop(self):
        self.worker.handle(WorkerEvent.STOP)
        return self._spawn(self._drain.run(self.assignments.assigned, DRAIN_SECONDS))

    def rejoin(self):
        self._due.set()

    async def all_cooperate(self):
        return all(each.version != "released" for each in self.cluster.members)

    async def flush(self):
        """Its output is a sink's, which needs no order between owners."""

    hold_back = staticmethod(lambda: None)

    async def _follow_group(self):
        group, rebalancer = self.cluster, self._rebalancer
        while await self._due.wait():
            self._joining, self.answer = True, asyncio.Future()
            await group.wait(self, "heartbeat")
            await rebalancer.prepare_to_join()
            rebalancer.about_to_join()
            self._due.clear()
            group.request(self, rebalancer.holds)
            while not (await asyncio.wait([self.answer], timeout=0.05))[0]:
                if rebalancer.holds and not await self.all_cooperate():
                    await rebalancer.let_go(at_once=False)
            self._kafka.join()
            tps, instructions = self.answer.result()
            await rebalancer.joined(tps, instructions)
            self.halted = set(instructions.leaving if instructions else ())
            if self.worker.ending:
                return
            self._lease.renew(math.inf)
            self._faust.generation = self._kafka.membership.generation
            self._joining = False
            self.recover()
