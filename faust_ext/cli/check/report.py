"""What ``ext check`` found, as text. The verdict comes last, where a terminal leaves it in view."""

from collections.abc import Iterable, Iterator

from faust_ext.cli.check.result import Acl, CheckResult, TopicRow
from faust_ext.common.columns import columns
from faust_ext.common.text import counted, printable

_HOUR_MS = 3_600_000


def check_report(result: CheckResult) -> Iterator[str]:
    yield printable(f"{result['app']} connects by {result['login']}")
    yield from columns(
        "BROKER,ADDRESS,STATE",
        (
            [row["id"], row["address"], "answers" if row["reachable"] else "UNREACHABLE"]
            for row in result["brokers"]
        ),
    )
    yield from columns(
        "TOPIC,USE,STATE,PARTITIONS,REPLICAS,MIN ISR,POLICY,RETENTION",
        map(_topic_cells, result["topics"]),
    )
    yield from columns("ACL ON,NAME,NEEDED,OPTIONAL,STATE", _acl_rows(result["acls"]))
    yield from columns(
        "IAM ACTION (NOT TESTED),RESOURCE",
        ([row["action"], row["resource"]] for row in result["iam"]),
    )
    yield ""
    for each in result["findings"]:
        yield printable(f"{each['level']}: {each['message']}", 2000)
    yield from (printable(f"not checked: {each}", 2000) for each in result["not_checked"])
    errors = sum(each["level"] == "error" for each in result["findings"])
    counts = f"{counted(errors, 'error')}, {counted(len(result['findings']) - errors, 'warning')}"
    if result["ok"] and result["not_checked"]:
        counts += f", {counted(len(result['not_checked']), 'point')} not checked"
    yield f"{'Ready' if result['ok'] else 'Not ready'} to deploy: {counts}."


def _topic_cells(row: TopicRow) -> list[object]:
    retention = row["retention_ms"]
    if retention is None or "delete" not in (row["cleanup_policy"] or ""):
        kept = None
    else:
        kept = "for ever" if retention < 0 else f"{retention / _HOUR_MS:g} h"
    return [
        row["name"],
        ", ".join(row["roles"]),
        row["state"],
        row["partitions"],
        row["replicas"],
        row["min_insync_replicas"],
        row["cleanup_policy"],
        kept,
    ]


def _acl_rows(acls: Iterable[Acl]) -> Iterator[list[object]]:
    """One row for each resource. A star ends a prefix."""
    resources: dict[tuple[str, str], list[Acl]] = {}
    for acl in acls:
        name = acl["name"] + ("*" if acl["pattern"] == "prefixed" else "")
        resources.setdefault((acl["resource"], name), []).append(acl)
    for resource, own in resources.items():
        if missing := _operations(acl for acl in own if acl["granted"] is False):
            state = f"LACKS {missing}"
        else:
            state = "granted" if all(acl["granted"] for acl in own) else "unknown"
        needed = _operations(acl for acl in own if acl["required"])
        yield [*resource, needed, _operations(acl for acl in own if not acl["required"]), state]


def _operations(acls: Iterable[Acl]) -> str | None:
    return ", ".join(acl["operation"] for acl in acls) or None
