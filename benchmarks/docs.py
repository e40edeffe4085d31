"""Rewrites what stands between the markers of docs/performance.md, and its plot."""

import re
import sys
from typing import NamedTuple

from benchmarks.plots import plot_rates
from benchmarks.tables import HEADINGS, cell, number, table

_BLOCK = re.compile(r"(<!-- results: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_PLOTTED = ("empty", "sleep-1000", "word-count", "firehose")
#: What the page calls a row of the benchmarks' own output.
_NAMES = {
    "stock": "Stock Faust",
    "stock, put_record_batch": "Stock Faust with boto3 batches",
    "stock, exactly once": "Stock Faust, exactly once",
    "aiokafka": "A bare aiokafka loop",
    "faust_ext": "`pack=False`",
    "eager": '`ext_rebalance="eager"`',
    "none stuck, 5,000,000 records": "None stuck",
    "none of 1,000,000 stuck": "None stuck",
}


class Row(NamedTuple):
    work: str
    suite: str
    baseline: str | None = None
    ours: str = "faust_ext"
    figure: str = "rate"
    section: int = 0


_PEER, _EXACT = "Parallel Consumer", "exactly once"
RATES = [
    Row("Empty body", "empty", _PEER),
    Row("", "empty", "stock"),
    Row("10 ms wait, 1,000 at once", "sleep-1000", _PEER),
    Row("", "sleep-1000", "stock"),
    Row("10 ms wait, 10,000 at once", "sleep-10000", _PEER),
    Row("Word count with `group_by` and a table", "word-count", "stock"),
    Row("Kafka to the Firehose double", "firehose", "stock, put_record_batch"),
    Row("A plain agent, empty body", "plain", "stock", "installed"),
    Row("Word count, exactly once", "exactly-once", "at least once", _EXACT),
    Row("", "exactly-once", "stock, exactly once", _EXACT),
    Row(
        "`BatchSink`, 10 keys, 20 ms a call",
        "batch-sink",
        "function sink that waits",
        "BatchSink, async",
    ),
    Row("200 µs of CPU in `ProcessPool(2)`", "processes", "one process", "ProcessPool(2)"),
    Row("Zipf keys, 1 ms body", "zipf", "the hottest key's limit"),
    Row(
        "5,000,000 records beside a stuck key",
        "stuck",
        "none stuck, 5,000,000 records",
        "stuck, 5,000,000 records",
    ),
    Row(
        "1,000,000 keys, one in ten stuck",
        "crowd",
        "none of 1,000,000 stuck",
        "10% of 1,000,000 stuck",
    ),
]
OTHERS = [
    Row("Caught up at 1,000 records a second", "caught-up", "stock", figure="core"),
    Row("", "caught-up", "stock", figure="p99"),
    Row("Caught up at 100 a second", "caught-up", "stock", figure="core", section=1),
    Row("Idle with 1,000 partitions", "idle", "aiokafka", figure="core", section=1),
    Row("Exactly once, from a send to its reader", "exactly-once", None, _EXACT, "p99", 2),
    Row("A partition in a rolling deploy", "deploy", "eager", "cooperative", "stay_pause"),
    Row("", "deploy", "eager", "cooperative", "move_pause"),
    Row("Takeover after `sys.exit()` in a body", "takeover", None, "sys.exit()", "from_fault"),
    Row("A restart behind 5,000,000 records that are done", "restart", figure="seconds"),
    Row("2,000 keys, their dependency down for 20 s", "dependency", figure="refused"),
    Row("`Throttled` at an unknown limit of 100 a second", "dependency", section=1),
    Row("A causal parent on another worker", "causal", None, "other worker", "hop", 1),
    Row(
        "200-byte events with `pack=True`",
        "firehose",
        "faust_ext",
        "faust_ext, pack=True",
        "billed",
    ),
]
_UNITS = HEADINGS | {"from_fault": "Seconds", "move_pause": "Longest pause if it moves, s"}


def _measured(results, rows):
    for row in rows:
        if sections := results.sections(row.suite):
            yield row, sections[row.section]


def _name(baseline):
    return _NAMES.get(baseline, baseline[0].upper() + baseline[1:])


def _rates(results, page):
    lines = []
    for row, section in _measured(results, RATES):
        memory = (section.median(name, "memory") for name in (row.ours, row.baseline))
        lines.append(
            [
                row.work,
                cell(section.rows[row.ours], "rate") if row.work else "",
                _name(row.baseline),
                cell(section.rows[row.baseline], "rate"),
                f"{number(section.ratio('rate', row.ours, row.baseline))}\N{MULTIPLICATION SIGN}",
                " and ".join(number(round(each)) for each in memory if each),
            ]
        )
    return table(["Work", "Records/s", "Against", "Its records/s", "Ratio", "Peak MiB"], lines)


def _others(results, page):
    lines = []
    for row, section in _measured(results, OTHERS):
        theirs = row.baseline and cell(section.rows[row.baseline], row.figure)
        against = f"{_name(row.baseline)}: {theirs}" if theirs else ""
        ours = cell(section.rows[row.ours], row.figure)
        lines.append([row.work, _UNITS[row.figure], ours, against])
    return table(["Situation", "Measure", "faust_ext", "Against"], lines)


def _plot(results, page):
    (path := page.parent / "images" / "rates.png").parent.mkdir(exist_ok=True)
    plot_rates([each for suite in _PLOTTED for each in results.sections(suite)], path)
    return f"![Records a second](images/{path.name})"


def _machines(results, page):
    suites = {}
    for row, _ in _measured(results, [*RATES, *OTHERS]):
        hardware = results.suites[row.suite]["machine"].partition(";")[0]
        suites.setdefault(hardware, {})[f"`{row.suite}`"] = None
    usual, *others = sorted(suites, key=lambda hardware: -len(suites[hardware]))
    exceptions = (f" {', '.join(suites[each])} ran on {each}." for each in others)
    return f"Measured on {usual}.{''.join(exceptions)}"


_BLOCKS = {"rates": _rates, "others": _others, "plot": _plot, "machine": _machines}


def rewrite(results, page):
    if not results.suites:
        sys.exit(f"{results.path} holds no results. Run `make bench` first.")
    if trials := [suite for suite, stored in results.suites.items() if stored["trial"]]:
        sys.exit(
            f"{', '.join(trials)} in {results.path} ran with --quick, --only or --wrap. "
            "Run them again without."
        )

    def fill(match):
        return f"{match[1]}\n{_BLOCKS[match[2]](results, page)}\n\n{match[3]}"

    page.write_text(_BLOCK.sub(fill, page.read_text()))
