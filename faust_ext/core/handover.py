"""Who gets each partition in this generation, when members go on running while they rejoin.

A member that *holds* a partition may be running its records, so nobody else can have it yet. If it
is to move, the holder gets it once more, marked as *leaving*. The holder drains it and rejoins
without it, and the next generation gives it away. No partition is ever without an owner, so
whoever dies in between strands nothing.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple


class Plan(NamedTuple):
    """For one set of co-partitioned topics, by partition number."""

    owners: dict[int, str]
    #: The member that each leaving partition is meant for.
    leaving: dict[int, str]


def plan_handover(wanted: Mapping[int, str], holders: Mapping[int, str]) -> Plan:
    """``wanted`` is a balanced assignment that takes no notice of who holds what."""
    holders = {number: holder for number, holder in holders.items() if number in wanted}
    targets = _without_needless_moves(wanted, holders)
    leaving = {n: targets[n] for n, holder in holders.items() if targets[n] != holder}
    return Plan(targets | holders, leaving)


def _without_needless_moves(
    wanted: Mapping[int, str], holders: Mapping[int, str]
) -> dict[int, str]:
    """As well balanced, but a held partition moves only from a member that has too many.

    Otherwise each hand-over's second generation could begin another one.
    """
    targets, counts = dict(wanted), Counter(wanted.values())
    changed = True
    while changed:
        changed = False
        gains: dict[str, list[int]] = {}
        for number, member in targets.items():
            if holders.get(number) != member:
                gains.setdefault(member, []).append(number)
        for number, holder in holders.items():
            if (receiver := targets[number]) == holder:
                continue
            gained = gains.get(holder, [])
            while gained and targets[gained[-1]] != holder:
                gained.pop()
            if gained:
                targets[gained.pop()] = receiver
            elif counts[holder] < counts[receiver]:
                counts[holder] += 1
                counts[receiver] -= 1
            else:
                continue
            targets[number], changed = holder, True
    return targets
