"""What a test may do to the members of an in-memory group, one step at a time."""

import asyncio

KAFKA = ("fetch", "lookup", "commit", "answer", "gate")
KINDS = {*KAFKA, "body", "output"}
WAITS = {*KINDS, "heartbeat"}


def pick(things, number):
    return things[number % len(things)]


class Steps:
    """For the two members of a ``Cluster``, whose rebalances the test leads."""

    def __init__(self, cluster):
        self.cluster = cluster

    async def produce(self, number, keys):
        for key in keys:
            self.cluster.produce(pick(self.cluster.tps, number), key)

    async def end_one(self, number, succeeds):
        if pending := self.cluster.pending():
            pick(pending, number).end(succeeds)

    async def hold_back(self, slow):
        await self.cluster.settle(kinds=KINDS - slow, seconds=0.13)

    async def lose_commits(self, only_answers):
        """The work goes on meanwhile, so the last commit of a partition may be among them."""
        for _ in range(3):
            await self.hold_back({"commit", "answer"})
            for each in self.cluster.pending("answer" if only_answers else "commit"):
                each.end(succeeds=False)
            for each in self.cluster.pending("commit"):
                each.end()

    async def pass_time(self, seconds):
        await asyncio.sleep(seconds)

    async def drain_some(self, number, partition):
        member = pick(self.cluster.members, number)
        if tps := sorted(member.assignments.assigned):
            member.drain([pick(tps, partition)])

    async def rebalance(self, owners, slow=frozenset(), absent=None):
        """What is ``slow`` does not end while the members drain."""
        cluster = self.cluster
        for member in cluster.members:
            member.drain()
        drains = [drain for member in cluster.members for drain in member.drains]
        kinds = KINDS - slow
        assert await cluster.settle(lambda: all(d.done() for d in drains), kinds, seconds=60)
        owners = [cluster.members[number] for number in owners]
        cluster.assign(dict(zip(cluster.tps, owners, strict=True)), absent)

    async def miss_a_generation(self, number, owners):
        """A member is too late to rejoin, and the other works on its partitions meanwhile."""
        await self.rebalance(
            [1 - number] * len(self.cluster.tps), absent=self.cluster.members[number]
        )
        await self.cluster.settle(seconds=0.3)
        await self.rebalance(owners)

    async def recover_late(self, number):
        pick(self.cluster.members, number).recover()

    async def kill(self, number):
        pick(self.cluster.members, number).kill()
        self.cluster.add_member()


class GroupSteps(Steps):
    """For a ``Group``, whose members rejoin by themselves."""

    async def hold_back(self, slow):
        await self.cluster.settle(kinds=WAITS - slow, seconds=0.13)

    async def join(self, version):
        if len(self.cluster.members) < 4:
            self.cluster.join(version)

    async def die(self, number):
        """The group notices only after a session's time-out."""
        if len(self.cluster.members) > 1:
            pick(self.cluster.members, number).kill()
            await self.cluster.settle(kinds=KINDS - {"body"}, seconds=1)
            self.cluster.rebalance()

    async def stop(self, number):
        if len(self.cluster.members) > 1:
            drain = (member := pick(self.cluster.members, number)).stop()
            assert await self.cluster.settle(drain.done, WAITS - {"body"}, seconds=60)
            member.kill()
            self.cluster.rebalance()

    async def cut_off(self, number, slow):
        """Its session lapses and the group goes on without it. Then it is back, none the wiser."""
        group, member = self.cluster, pick(self.cluster.members, number)
        if len(group.members) == 1 or not group.stable:
            return
        member.lose_lease()
        # What is running cannot be fenced, so the model would rightly call it an overlap.
        for each in group.pending("body"):
            if each.member is member:
                each.end(succeeds=False)
        await asyncio.sleep(0.001)
        group.members.remove(member)
        group.rebalance()
        for _ in range(4):
            await self.hold_back(slow)
        group.members.append(member)
        group.rebalance()
