"""What a run will do, worked out from its seed."""

import random
from dataclasses import dataclass

#: Faust's assignor would give a fourth worker none of six.
PARTITIONS = 8
SESSION_SECONDS = 6.0
#: Of each topic's keys, these few carry enough traffic to fill a buffer when they are stuck.
HOT_KEYS = 6

#: For each kind: how long it lasts, as a range of seconds, and its variants.
KINDS = {
    "kill": ((0, 0), [""]),
    "term": ((0, 0), [""]),
    "freeze": ((SESSION_SECONDS + 2, SESSION_SECONDS + 5), [""]),
    "join": ((4, 10), ["term", "kill"]),
    "broker": ((0, 3), ["term", "kill"]),
    "fatal": (
        (0, 0),
        [
            f"{agent} {error}"
            for agent in ("keyed", "causal", "plain")
            for error in ("MemoryError", "SystemExit", "ImportError")
        ],
    ),
    "failing key": ((10, 20), ["keyed", "keyed", "causal"]),
    "hanging key": ((10, 20), ["keyed", "keyed", "causal"]),
    "throttle": ((2, 5), [""]),
    "malformed": ((1, 3), ["empty", "object", "html", "cut", "short", "no_ids", "wrong_types"]),
    "refusal": ((1, 3), ["calls", "entries"]),
    "lost reply": ((1, 2), [""]),
}
#: A soak's three workers must live through it, so only a fourth one comes and goes.
SOAK_KINDS = [kind for kind in KINDS if kind not in ("kill", "term", "fatal", "broker")]
_DECKS_PER_BROKER_RESTART = 3


@dataclass(frozen=True)
class Fault:
    at: float
    kind: str
    seconds: float = 0.0
    variant: str = ""
    #: Chooses the worker or the key.
    pick: int = 0
    #: Aim at the worker that has most on disk, where a hand-over is hardest.
    at_spill: bool = False
    #: Its seconds count from the first run that fails, however late a busy machine makes that.
    after_failure: bool = False


@dataclass(frozen=True)
class Plan:
    app: str
    seed: int
    records: int
    #: How long the input is fed for.
    seconds: float
    faults: list[Fault]
    #: How long the workers get, after the last fault, to commit everything.
    patience: float = 120.0
    soak: bool = False

    @property
    def rate(self):
        return self.records / self.seconds


def deal(seed, count, seconds, kinds=tuple(KINDS)):
    """Shuffled decks of every kind, and of each kind's variants, so that none is left out."""
    rng = random.Random(seed)
    order, decks = [], 0
    while len(order) < count:
        deck = [k for k in kinds if k != "broker" or decks % _DECKS_PER_BROKER_RESTART == 0]
        order += rng.sample(deck, len(deck))
        decks += 1
    variants = {kind: [] for kind in kinds}
    faults = []
    for number, kind in enumerate(order[:count]):
        span, choices = KINDS[kind]
        variants[kind] = variants[kind] or rng.sample(choices, len(choices))
        at = (number + rng.random()) * seconds / (count + 1)
        pick, at_spill = rng.randrange(1000), rng.random() < 0.5
        faults.append(Fault(at, kind, rng.uniform(*span), variants[kind].pop(), pick, at_spill))
    return faults
