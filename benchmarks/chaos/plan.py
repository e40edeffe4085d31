"""What a run will do, worked out from its seed."""

import random
from dataclasses import dataclass

from benchmarks.chaos.facts import SESSION_SECONDS

#: Of each topic's keys, these few carry enough traffic to fill a buffer when they are stuck.
HOT_KEYS = 6

#: For each kind: how long it lasts, as a range of seconds, and its variants.
KINDS = {
    "kill": ((0, 0), [""]),
    "term": ((0, 0), [""]),
    "freeze": ((SESSION_SECONDS + 2, SESSION_SECONDS + 5), [""]),
    "join": ((4, 10), ["term", "kill"]),
    "old release": ((6, 12), ["term", "kill"]),
    "fatal": (
        (0, 0),
        [
            f"{agent} {error}"
            for agent in ("keyed", "causal", "plain", "batch", "tally")
            for error in ("MemoryError", "SystemExit", "ImportError")
        ],
    ),
    "poison": ((0, 0), ["raises", "kills"]),
    "broker killed": ((0, 8), [""]),
    "broker frozen": ((3, 12), [""]),
    "brokers rolled": ((0, 0), [""]),
    "silence": ((0, 0), ["produce", "fetch", "heartbeat"]),
    "cut off": ((2, SESSION_SECONDS + 6), [""]),
    "failing key": ((10, 20), ["keyed", "keyed", "causal", "tally"]),
    "hanging key": ((10, 20), ["keyed", "keyed", "causal", "tally"]),
    "slow thread": ((6, 12), ["keyed"]),
    "outage": ((5, 20), ["keyed", "batch", "database"]),
    "throttle": ((2, 5), [""]),
    "malformed": ((1, 3), ["empty", "object", "html", "cut", "short", "no_ids", "wrong_types"]),
    "refusal": ((1, 3), ["calls", "entries"]),
    "lost reply": ((1, 2), [""]),
}
#: Each of these goes on for most of a minute, so only every second deck has them.
_LONG = ("poison", "brokers rolled")


@dataclass(frozen=True)
class Fault:
    #: When it comes, in seconds of input at the plan's rate. A slow machine takes longer.
    at: float
    kind: str
    seconds: float = 0.0
    variant: str = ""
    #: Chooses the worker, the broker or the key.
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
    #: How long the input takes on a machine that keeps up with it.
    seconds: float
    faults: list[Fault]
    guarantee: str = "at_least_once"
    brokers: int = 3
    #: The run ends once no commit has moved for this long.
    patience: float = 120.0
    soak: bool = False

    @property
    def rate(self):
        return self.records / self.seconds


def kinds_for(guarantee, *, soak=False):
    left_out = set()
    if guarantee == "exactly_once":
        left_out.add("old release")  # which has no such guarantee
    if soak:
        # Its three workers must live through it, so only a fourth one comes and goes.
        left_out |= {"kill", "term", "fatal", "poison"}
    return [kind for kind in KINDS if kind not in left_out]


def deal(seed, count, seconds, kinds=tuple(KINDS)):
    """Shuffled decks of every kind, and of each kind's variants, so that none is left out."""
    rng = random.Random(seed)
    order, decks = [], 0
    while len(order) < count:
        deck = [kind for kind in kinds if kind not in _LONG or decks % 2 == 0]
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
