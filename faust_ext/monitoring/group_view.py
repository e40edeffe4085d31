"""Puts members and their replies together, for ``/ext/group`` and ``ext status --all``."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypedDict

from faust_ext.adapters.aiokafka.members import GroupMember, GroupState, Roster
from faust_ext.common.text import counted
from faust_ext.monitoring.peer_status import PeerStatus, Reply
from faust_ext.monitoring.status import PartitionStatus, StuckKey, true_lag
from faust_ext.monitoring.stuck_keys import hide_details

#: Members past so many addresses are listed and not asked.
MAX_ASKED = 256
_STALE_SECONDS = 5

WorkerState = Literal["ok", "degraded", "failed", "asking", "no answer", "unknown"]


class Figures(TypedDict):
    """Of one worker, or summed over those that have answered."""

    rate: float
    running: int
    #: Unfinished and unfetched records, and those of them that more workers would not run.
    lag: int
    blocked: int
    parked: int
    #: Keys that are parked or wait for anything else, of which only some are listed.
    waiting_keys: int


class WorkerView(TypedDict):
    """One member of the group."""

    #: Unique in the group: its address, or else its host and the end of its id.
    name: str
    member: str | None
    url: str | None
    #: Whether it is the worker that made this view.
    this: bool
    state: WorkerState
    #: The reasons for its health, or for the lack of an answer.
    reasons: list[str]
    #: Numbers by topic.
    partitions: dict[str, list[int]]
    #: The rest is empty unless it has answered. This is its host name and process id.
    worker: str | None
    figures: Figures | None
    details: bool
    keys: list[StuckKey]


class GroupView(TypedDict):
    """The whole group."""

    app: str
    #: "partial" if all is well with those that have answered, but some could not be asked.
    status: Literal["ok", "partial", "degraded"]
    group_state: GroupState
    #: What the figures mean for someone who wonders whether to add workers, and what they lack.
    notes: list[str]
    figures: Figures
    workers: list[WorkerView]


def addresses_of(members: Sequence[GroupMember]) -> list[str]:
    """Those to ask, each once."""
    return sorted({member.url for member in members if member.url})[:MAX_ASKED]


def names_of(members: Sequence[GroupMember]) -> list[str]:
    sharers = Counter(member.url for member in members)
    return [
        member.url.partition("://")[2]
        if member.url and sharers[member.url] == 1
        else f"{member.host or 'worker'}#{member.id[-6:] or number}"
        for number, member in enumerate(members, 1)
    ]


def match_replies(
    app: str, members: Sequence[GroupMember], replies: Mapping[str, Reply]
) -> list[Reply | None]:
    """Each member's own, from the replies by address. None while its reply is awaited."""
    asked, ids = set(addresses_of(members)), {member.id for member in members if member.id}
    sharers = Counter(member.url for member in members)

    def reply_of(member: GroupMember) -> Reply | None:
        if member.url is None:
            return Reply(problem=member.why_no_url)
        if member.url not in asked:
            return Reply(problem=f"Only {MAX_ASKED} workers are asked")
        reply = replies.get(member.url)
        if reply is None or (status := reply.status) is None:
            return reply
        if status["app"] != app:
            return Reply(problem="A worker of another app answers at its address")
        if member.id and status.get("member") in ids:
            is_own = status.get("member") == member.id
        else:  # the first release gives no id, and a worker that has just rejoined has a new one
            held = ((row["topic"], row["partition"]) for row in status["partitions"])
            is_own = sharers[member.url] == 1 or not set(member.partitions).isdisjoint(held)
        remedy = "Give each its own --web-host or --web-port"
        return (
            reply if is_own else Reply(problem=f"Another worker answers at its address. {remedy}")
        )

    return [reply_of(member) for member in members]


def group_view(
    app: str,
    roster: Roster,
    replies: Sequence[Reply | None],
    *,
    details: bool,
    this: GroupMember | None = None,
) -> GroupView:
    """``replies`` go with the members. Without ``details`` no key shows, whatever a peer sent."""
    members = roster.members
    workers = [
        _worker(name, member, reply, details=details, this=member is this)
        for name, member, reply in zip(names_of(members), members, replies, strict=True)
    ]
    workers.sort(key=lambda worker: worker["name"])
    known = [worker["figures"] for worker in workers if worker["figures"]]
    figures: Figures = {
        "rate": round(sum(each["rate"] for each in known), 1),
        "running": sum(each["running"] for each in known),
        "lag": sum(each["lag"] for each in known),
        "blocked": sum(each["blocked"] for each in known),
        "parked": sum(each["parked"] for each in known),
        "waiting_keys": sum(each["waiting_keys"] for each in known),
    }
    missing = len(workers) - len(known)
    troubled = any(worker["state"] in ("degraded", "failed", "no answer") for worker in workers)
    whole = bool(workers) and not missing and roster.state != "unknown"
    return {
        "app": app,
        "status": "degraded" if troubled else "ok" if whole else "partial",
        "group_state": roster.state,
        "notes": list(_notes(roster, figures, missing)),
        "figures": figures,
        "workers": workers,
    }


def _notes(roster: Roster, figures: Figures, missing: int) -> Iterator[str]:
    lag, blocked = figures["lag"], figures["blocked"]
    if blocked and blocked == lag and not missing:
        yield (
            f"The group is idle, not short of capacity: all that is left ({_records(lag)}) waits "
            "behind stuck keys, a stopped agent or a sink."
        )
    elif 2 * blocked > lag:
        share = "All the known lag" if blocked == lag else "Most of the lag"
        yield (
            f"{share} ({blocked:,} of {_records(lag)}) waits behind stuck keys, a "
            "stopped agent or a sink. More workers would not run that part."
        )
    if missing:
        yield f"The figures and keys leave out {counted(missing, 'worker')} with no status."
    if roster.state == "rebalancing":
        yield "The group is rebalancing, so partitions may be about to move."
    elif roster.state == "empty":
        yield "The group has no members."
    elif roster.state == "unknown":
        yield f"The group's present members are unknown: {roster.problem}."


def _records(count: int) -> str:
    return "1 record" if count == 1 else f"{count:,} records"


def _worker(
    name: str, member: GroupMember, reply: Reply | None, *, details: bool, this: bool
) -> WorkerView:
    view: WorkerView = {
        "name": name,
        "member": member.id or None,
        "url": member.url,
        "this": this,
        "state": "asking" if reply is None else "no answer" if reply.silent else "unknown",
        "reasons": [reply.problem] if reply and reply.problem else [],
        "partitions": {},
        "worker": None,
        "figures": None,
        "details": False,
        "keys": [],
    }
    partitions: Sequence[tuple[str, int]] = member.partitions
    if reply is not None and (status := reply.status) is not None:
        health, stale = status["health"], status["age"] > _STALE_SECONDS
        unwell = health["status"] == "ok" and (stale or not health["ready"])
        view["state"] = "degraded" if unwell else health["status"]
        view["reasons"] += health["reasons"]
        if stale:
            view["reasons"].append(f"its figures are {status['age']:.0f} s old")
        view["worker"], view["figures"] = status["worker"], _figures(status)
        view["details"] = details and status["details"]
        view["keys"] = status["keys"] if details else [hide_details(k) for k in status["keys"]]
        partitions = [(row["topic"], row["partition"]) for row in status["partitions"]]
    for topic, number in partitions:
        view["partitions"].setdefault(topic, []).append(number)
    return view


def _figures(status: PeerStatus) -> Figures:
    stages = [stage for agent in status["agents"] for stage in agent["stages"]]
    stuck = {(k["topic"], k["partition"]) for k in status["keys"] if k["state"] != "slow"}
    return {
        "rate": status["throughput"][-1][1] if status["throughput"] else 0.0,
        "running": sum(stage["running"] for stage in stages),
        "lag": sum(true_lag(row) for row in status["partitions"]),
        "blocked": sum(
            _blocked(row, (row["topic"], row["partition"]) in stuck) for row in status["partitions"]
        ),
        "parked": sum(stage["parked"] for stage in stages),
        "waiting_keys": sum(s["parked"] + s["retrying"] + s["causal"] for s in stages)
        + sum(sum(s["flow"]["waiting"].values()) for s in stages if "flow" in s),
    }


def _blocked(row: PartitionStatus, has_stuck_key: bool) -> int:
    if "blocked" in row:
        return row["blocked"]
    # The first release does not count them, but with nothing running they are all that wait.
    idle = not any(reader["running"] or reader["delivering"] for reader in row["readers"])
    return true_lag(row) - row["unfetched"] if has_stuck_key and idle else 0
