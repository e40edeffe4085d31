"""``tests/consumer/steps.py`` for members that commit in transactions."""

import asyncio

from tests.consumer.steps import GroupSteps, Steps, pick
from tests.exactly_once.bank import STEPS

WAITS = {*STEPS, "fetch", "lookup", "gate", "heartbeat", "body", "output"}


class BankSteps:
    async def hold_back(self, slow):
        await self.cluster.settle(kinds=WAITS - slow, seconds=0.25)

    async def one_is_slow(self, number):
        slow = self.cluster.pending("body", "output")
        slow = slow and pick(slow, number)
        for _ in range(12):
            for each in self.cluster.pending():
                if each is not slow:
                    each.end()
            await asyncio.sleep(0.02)

    async def lose(self, step):
        await self.hold_back({step})
        for each in self.cluster.pending(step):
            each.end(succeeds=False)


class EagerSteps(BankSteps, Steps):
    async def rebalance(self, owners, slow=frozenset(), frozen=None):
        """The ``frozen`` member neither drains nor hears of it, and then works on as before."""
        cluster = self.cluster
        members = list(cluster.members)
        absent = None if frozen is None else cluster.members.pop(frozen)
        drains = [member.drain() for member in cluster.members]
        await cluster.settle(lambda: all(d.done() for d in drains), WAITS - slow, seconds=1)
        assert await cluster.settle(lambda: all(d.done() for d in drains), seconds=60)
        cluster.members[:], owners = members, [members[number] for number in owners]
        cluster.assign(dict(zip(cluster.tps, owners, strict=True)), absent)

    async def freeze(self, number, slow):
        await self.rebalance([1 - number] * len(self.cluster.tps), slow, frozen=number)


class CooperativeSteps(BankSteps, GroupSteps):
    async def stop(self, number):
        if len(self.cluster.members) > 1:
            drain = (member := pick(self.cluster.members, number)).stop()
            await self.cluster.settle(drain.done, WAITS - {"body"}, seconds=60)
            member.kill()
            self.cluster.rebalance()
