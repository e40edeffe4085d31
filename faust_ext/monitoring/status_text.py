"""A worker's status as text, for ``ext status --url`` and for ``run_app``'s time-out."""

from collections.abc import Iterator

from faust_ext.common.columns import columns
from faust_ext.common.text import printable
from faust_ext.monitoring.peer_status import PeerStatus
from faust_ext.monitoring.status import KeyText, Status

_SINK_COUNTS = ("accepted_records", "buffered_records", "retried_records")


def key_label(row: KeyText) -> str | None:
    return f"{row['key']} (--hex {row['key_hex']})" if row["key_hex"] else row["key"]


def worker_report(status: Status | PeerStatus) -> Iterator[str]:
    health = status["health"]
    yield printable(f"{status['app']} on {status['worker']}: {health['status']}")
    yield from (f"  {printable(reason)}" for reason in health["reasons"])
    yield from columns(
        "STATE,KEY,AGENT,TOPIC,PARTITION,OFFSET,FOR,ATTEMPTS,WHY",
        (
            [
                row["state"],
                key_label(row) if status["details"] else "(hidden)",
                row["agent"],
                row["topic"],
                row["partition"],
                row["offset"],
                _age(row["seconds"]),
                row["attempts"],
                row["error"] or row["waits_for"],
            ]
            for row in status["keys"]
        ),
    )
    if status["keys"] and not status["details"]:
        yield "Keys and errors are hidden. Set ext_status_token on the worker, and pass --token."
    yield from columns(
        "TOPIC,PARTITION,AGENT,DONE,RUNNING,DELIVERING,WAITING,UNFETCHED,COMMITTED,OLDEST",
        (
            [
                row["topic"],
                row["partition"],
                reader["agent"] or "(plain agents)",
                reader["done"],
                reader["running"],
                reader["delivering"],
                reader["waiting"],
                row["unfetched"],
                row["committed"],
                _age(row["oldest_age"]),
            ]
            for row in status["partitions"]
            for reader in row["readers"]
        ),
    )
    if blocked := sum(row.get("blocked", 0) for row in status["partitions"]):
        yield f"A lag of {blocked:,} waits for stuck keys, a stopped agent or a sink, not capacity."
    yield from columns(
        "SINK,ACCEPTED,BUFFERED,RETRIED,STATE",
        (
            [
                sink["name"],
                *(int(sink["stats"].get(name, 0)) for name in _SINK_COUNTS),
                sink["trouble"] or "ok",
            ]
            for sink in status["sinks"]
        ),
    )


def _age(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
