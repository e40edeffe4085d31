"""One random schedule of work and faults, drawn from a seed and played on the in-memory ports.

The seed also chooses the kind of group, its limits, and how often each kind of step comes, so
that some schedules are nearly all kills and others have none.
"""

import asyncio
import random
from dataclasses import dataclass

from tests.consumer import simulated_time
from tests.consumer.coordinator import Group
from tests.consumer.in_memory import Cluster
from tests.consumer.steps import WAITS, GroupSteps, Steps
from tests.exactly_once import steps as exactly_once
from tests.exactly_once.bank import STEPS, TIMEOUT, CooperativeBank, EagerBank

_WORK = ("produce", "end_one", "hold_back", "pass_time")
_AT_LEAST_ONCE = (*_WORK, "lose_commits", "recover_late")
_EXACTLY_ONCE = (*_WORK, "lose", "one_is_slow")
_GROUP = ("join", "die", "stop", "cut_off")


@dataclass(frozen=True)
class World:
    cluster: type
    steps: type
    names: tuple
    exactly_once: bool = False

    @property
    def cooperative(self):
        return issubclass(self.cluster, Group)


WORLDS = {
    "eager, at least once": World(
        Cluster, Steps, (*_AT_LEAST_ONCE, "drain_some", "rebalance", "miss_a_generation", "kill")
    ),
    "cooperative, at least once": World(Group, GroupSteps, (*_AT_LEAST_ONCE, *_GROUP)),
    "eager, exactly once": World(
        EagerBank, exactly_once.EagerSteps, (*_EXACTLY_ONCE, "rebalance", "freeze", "kill"), True
    ),
    "cooperative, exactly once": World(
        CooperativeBank, exactly_once.CooperativeSteps, (*_EXACTLY_ONCE, *_GROUP), True
    ),
}


class Schedule:
    def __init__(self, seed):
        self.seed = seed
        self._rng = rng = random.Random(seed)
        self.name = list(WORLDS)[seed % len(WORLDS)]
        self.world = world = WORLDS[self.name]
        self.partitions = rng.randint(2, 4)
        self.settings = {
            "concurrency": rng.choice([1, 3, 20]),
            "ext_max_buffered_records": rng.choice([2, 6, 16, 1000]),
            "ext_max_checkpoint_chars": rng.choice(
                [300, 4096, *[0, 60] * (not world.exactly_once)]
            ),
            "ext_max_staged_bytes": rng.choice([1024, 10**6]),
        }
        weights = [rng.choice([1, 4] if name in _WORK else [0, 1, 3]) for name in world.names]
        names = rng.choices(world.names, weights, k=rng.randint(5, 25))
        self.steps = [
            *(("produce", number, self._keys()) for number in range(self.partitions)),
            self._draw("join" if world.cooperative else "rebalance"),
            *map(self._draw, names),
        ]

    def __str__(self):
        head = f"{self.name}, {self.partitions} partitions, {self.settings}"
        return "\n  ".join([head, *map(str, self.steps)])

    def _keys(self):
        return self._rng.choices([b"a", b"a", b"b", b"c", b"d"], k=self._rng.randint(0, 8))

    def _draw(self, name):
        rng, is_exact = self._rng, self.world.exactly_once
        number, member = rng.randrange(12), rng.randrange(2)
        waits = sorted(exactly_once.WAITS if is_exact else WAITS)
        slow = set(rng.choice([["body"], ["output"], rng.sample(waits, rng.randint(0, 2))]))
        owners = rng.choices([0, 1], k=self.partitions)
        versions = ["cooperative", "cooperative", "eager", *["released"] * (not is_exact)]
        arguments = {
            "produce": (number, self._keys()),
            "end_one": (number, rng.random() < 0.5),
            "hold_back": (slow,),
            "pass_time": (rng.choice([0.02, 0.12, TIMEOUT if is_exact else 0.4]),),
            "lose_commits": (rng.random() < 0.5,),
            "lose": (rng.choice(STEPS),),
            "drain_some": (number, rng.randrange(12)),
            "rebalance": (owners, slow),
            "miss_a_generation": (member, owners),
            "freeze": (member, slow),
            "join": (rng.choice(versions),),
            "cut_off": (number, slow),
        }
        return name, *arguments.get(name, (number,))

    def play(self, directory):
        """Raise AssertionError if a promise is broken. Return what started, in order."""
        random.seed(self.seed)  # for the product's jitter
        return simulated_time.run(self._play(directory))

    async def _play(self, directory):
        cluster = self.world.cluster(directory, self.partitions, **self.settings)
        do = self.world.steps(cluster)
        if not self.world.cooperative:
            cluster.add_member(), cluster.add_member()
        try:
            for step in self.steps:
                await getattr(do, step[0])(*step[1:])
                await asyncio.sleep(0.001)
                assert not cluster.violations, f"after {step}: {cluster.violations[0]}"
            finished = await self._finish(cluster, do)
            assert not cluster.violations, cluster.violations[0]
            assert finished, f"records are stranded, with commits at {cluster.commits}"
            return list(cluster.started.items())
        finally:
            for member in list(cluster.members):
                member.kill()

    async def _finish(self, cluster, do):
        """With no more faults, every record must be committed within a minute."""
        for second in range(60):
            # In an eager group only the test starts the rebalance that a member waits for.
            if not self.world.cooperative and (
                second == 0 or any(getattr(each, "wants_to_rejoin", 0) for each in cluster.members)
            ):
                await do.rebalance([number % 2 for number in range(self.partitions)])
            if await cluster.settle(lambda: cluster.has_committed(cluster.tps), seconds=1):
                return True
        return False
