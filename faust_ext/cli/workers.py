"""``ext status --all``: the live view of every worker, each asked at the address it advertises."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence

from faust_ext.cli.lag import GroupStatus, group_report, group_status
from faust_ext.cli.target import Target
from faust_ext.common.columns import columns
from faust_ext.common.text import counted, printable
from faust_ext.monitoring.group_view import GroupView, addresses_of, group_view, match_replies
from faust_ext.monitoring.peer_status import PeerStatus, Reply, ask_peer
from faust_ext.monitoring.status_text import worker_report

_AT_ONCE = 64


class WholeStatus(GroupStatus):
    """What ``ext status --all --json`` prints."""

    #: As at ``/ext/group``.
    group: GroupView
    #: What each worker has answered, by its member id.
    reports: dict[str, PeerStatus]


async def whole_status(
    target: Target, token: str | None, timeout: float, lag_timeout: float | None
) -> WholeStatus:
    lag, roster = await group_status(target, timeout, lag_timeout, wait_until_stable=True)
    slots = asyncio.Semaphore(_AT_ONCE)

    async def ask(url: str) -> tuple[str, Reply]:
        async with slots:
            return url, await ask_peer(url, token, timeout)

    answers = await asyncio.gather(*map(ask, addresses_of(roster.members)))
    replies = match_replies(target.group, roster.members, dict(answers))
    return {
        **lag,
        "group": group_view(target.group, roster, replies, details=True),
        "reports": {
            member.id: reply.status
            for member, reply in zip(roster.members, replies, strict=True)
            if reply and reply.status
        },
    }


def whole_report(status: WholeStatus) -> Iterator[str]:
    group = status["group"]
    yield from group_report(status, advice=False)
    yield ""
    yield f"{counted(len(group['workers']), 'worker')}: {group['status']}"
    yield from (f"  {printable(note)}" for note in group["notes"])
    if group["group_state"] in ("unknown", "rebalancing"):
        yield "  To ask one worker, give its address with --url."
    names = ("rate", "running", "lag", "blocked", "parked")
    yield from columns(
        "WORKER,STATE,RECORDS/S,RUNNING,TRUE LAG,BLOCKED,PARKED KEYS,PARTITIONS",
        (
            [
                worker["name"],
                worker["state"],
                *(dict(worker["figures"] or {}).get(name) for name in names),
                _partitions(worker["partitions"]),
            ]
            for worker in group["workers"]
        ),
    )
    for worker in group["workers"]:
        yield from ("", printable(f"== {worker['name']}"))
        report = status["reports"].get(worker["member"] or "")
        told = report["health"]["reasons"] if report else ()
        yield from (printable(reason) for reason in worker["reasons"] if reason not in told)
        if report is not None:
            yield from worker_report(report)


def _partitions(topics: Mapping[str, Sequence[int]]) -> str | None:
    parts = (f"{topic}[{','.join(map(str, numbers))}]" for topic, numbers in topics.items())
    return " ".join(parts) or None
