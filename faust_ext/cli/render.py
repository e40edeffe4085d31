"""Reports as text for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from faust_ext.common.text import printable


def _cell(value: object) -> str:
    return "-" if value is None else printable(str(value))


def _table(heading: str, rows: Iterable[Sequence[object]]) -> Iterator[str]:
    cells = [heading.split(","), *([_cell(value) for value in row] for row in rows)]
    if len(cells) > 1:
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        yield ""
        for row in cells:
            yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _age(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _key(row: dict[str, Any]) -> object:
    return f"{row['key']} (--hex {row['key_hex']})" if row["key_hex"] else row["key"]


def group_report(status: dict[str, Any]) -> Iterator[str]:
    partitions = status["partitions"]
    lag, true_lag = (sum(row[name] for row in partitions) for name in ("lag", "true_lag"))
    yield f"{status['app']}: lag {lag:,}, true lag {true_lag:,}"
    fields = ("topic", "partition", "committed", "end", "lag", "true_lag")
    yield from _table(
        "TOPIC,PARTITION,COMMITTED,END,LAG,TRUE LAG,NOTE",
        ([*(row[name] for name in fields), row["note"] or ""] for row in partitions),
    )
    yield from _table("MISSING TOPIC", ([name] for name in status["missing_topics"]))
    yield from _table("PAUSED KEY", ([_key(row)] for row in status["paused"]))
    yield from _table("SKIP,PARTITION,OFFSET", (list(row.values()) for row in status["skips"]))


def worker_report(status: dict[str, Any]) -> Iterator[str]:
    health = status["health"]
    yield _cell(f"{status['app']} on {status['worker']}: {health['status']}")
    yield from (f"  {_cell(reason)}" for reason in health["reasons"])
    yield from _table(
        "STATE,KEY,AGENT,TOPIC,PARTITION,OFFSET,FOR,ATTEMPTS,WHY",
        (
            [
                row["state"],
                _key(row) if status["details"] else "(hidden)",
                *(row[name] for name in ("agent", "topic", "partition", "offset")),
                _age(row["seconds"]),
                row["attempts"],
                row["error"] or row["waits_for"],
            ]
            for row in status["keys"]
        ),
    )
    if status["keys"] and not status["details"]:
        yield "Keys and errors are hidden. Set ext_status_token on the worker, and pass --token."
    yield from _table(
        "TOPIC,PARTITION,AGENT,DONE,RUNNING,DELIVERING,WAITING,UNFETCHED,COMMITTED,OLDEST",
        (
            [
                row["topic"],
                row["partition"],
                reader["agent"] or "(plain agents)",
                *(reader[name] for name in ("done", "running", "delivering", "waiting")),
                row["unfetched"],
                row["committed"],
                _age(row["oldest_age"]),
            ]
            for row in status["partitions"]
            for reader in row["readers"]
        ),
    )
    counts = ("accepted_records", "buffered_records", "retried_records")
    yield from _table(
        "SINK,ACCEPTED,BUFFERED,RETRIED,STATE",
        (
            [sink["name"], *(int(sink["stats"].get(n, 0)) for n in counts), sink["trouble"] or "ok"]
            for sink in status["sinks"]
        ),
    )
