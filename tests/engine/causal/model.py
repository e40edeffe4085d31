"""What keys= and causal= promise, worked out the slow and obvious way."""

from dataclasses import dataclass

from hypothesis import strategies as st

PARTITIONS = 3


@dataclass(frozen=True)
class Leg:
    partition: int
    offset: int
    keys: tuple
    at: tuple | None
    after: tuple
    #: "sound", "poison" (its body always raises) or "malformed" (its `after` is).
    kind: str

    @property
    def value(self):
        after = "nonsense" if self.kind == "malformed" else self.after
        return {"keys": self.keys, "at": self.at, "after": after}

    @property
    def unplaceable(self):
        own = [number for chain, number in self.after if self.at and chain == self.at[0]]
        return self.kind == "malformed" or any(number >= self.at[1] for number in own)

    def follows(self, other):
        if self.partition != other.partition or self.offset <= other.offset:
            return False
        same_chain = self.at and other.at and self.at[0] == other.at[0]
        return bool(same_chain or set(self.keys) & set(other.keys))


@st.composite
def graphs(draw):
    """Mostly acyclic, in a random log order, with some gaps, cycles and missing parents."""
    chains = draw(st.lists(st.none() | st.integers(0, 5) | st.integers(0, 5), min_size=4))[:30]
    rng = draw(st.randoms(use_true_random=True))
    mischief = draw(st.sampled_from([0, 0, 0.05, 0.2]))
    key_count = draw(st.sampled_from([0, 1, 2]))
    planned, numbers = [], {}
    for chain in chains:
        earlier = [leg[1] for leg in planned if leg[1]]
        after = rng.sample(earlier, min(len(earlier), rng.randrange(3)))
        if rng.random() < mischief:
            after.append((rng.randrange(7), rng.randrange(6)))
        at = None
        if chain is not None:
            numbers[chain] = numbers.get(chain, -1) + rng.choice([1, 1, 3])
            at = chain, numbers[chain]
        kind = rng.choice(["poison", "malformed"]) if rng.random() < mischief else "sound"
        keys = tuple(rng.choices("abcdef", k=rng.randint(0, key_count)))
        partition = (rng.randrange(99) if chain is None else chain) % PARTITIONS
        planned.append((partition, at, tuple(after), keys, kind))
    if draw(st.booleans()):
        # Whole chains change places, so that parents may arrive after their dependents.
        rank = {chain: rng.random() for chain in [None, *range(6)]}
        planned.sort(key=lambda leg: rank[leg[1] and leg[1][0]])
    legs = []
    for partition, at, after, keys, kind in planned:
        offset = sum(leg.partition == partition for leg in legs)
        legs.append(Leg(partition, offset, keys, at, after, kind))
    return legs


def is_finished(position, legs, finished):
    """Whether the chain has come this far, with nothing unfinished on the way."""
    chain, number = position
    for leg in legs:
        if leg.at and leg.at[0] == chain:
            if leg not in finished:
                return False
            if leg.at[1] >= number:
                return True
    return False


def outcome(legs, *, skip, release_failed):
    """The legs that succeed and those that are skipped. The rest wait for ever."""
    succeeded, skipped = set(), set()
    while True:
        gone = succeeded | skipped
        for leg in legs:
            if leg in gone or any(leg.follows(other) and other not in gone for other in legs):
                continue
            finished = gone if release_failed else succeeded
            broken = leg.at and any(other.at and other.at[0] == leg.at[0] for other in skipped)
            doomed = leg.unplaceable or (broken and not release_failed)
            if not doomed and not all(is_finished(p, legs, finished) for p in leg.after):
                continue
            if leg.kind == "sound" and not doomed:
                succeeded.add(leg)
            elif skip:
                skipped.add(leg)
        if gone == succeeded | skipped:
            return succeeded, skipped
