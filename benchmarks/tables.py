"""Sections as Markdown, for the terminal and for the docs."""

import statistics

HEADINGS = {
    "rate": "Records/s",
    "cpu": "CPU µs a record",
    "core": "% of a core",
    "memory": "Peak MiB",
    "records": "Records",
    "threads": "Threads",
    "seconds": "Seconds",
    "kept": "Kept",
    "p50": "p50 ms",
    "p99": "p99 ms",
    "longest": "Longest ms",
    "snapshot": "ms to build a commit",
    "round_trip": "ms for its round trip",
    "metadata": "Metadata characters",
    "billed": "Billed bytes an event",
    "from_detection": "From detection",
    "from_fault": "From the fault",
    "stock": "Stock, from the fault",
    "steps": "Steps",
    "refused": "Calls refused",
    "catch_up": "Seconds from its return to the last record",
    "hop": "ms a hop",
    "stay_pause": "Longest pause if it stays, s",
    "move_pause": "If it moves, s",
    "moves": "Moves",
    "cancelled": "Cancelled",
    "faults": "Keys with a fault",
    "restart_memory": "Peak MiB after a restart",
    "run_again": "Run again",
    "mend": "Seconds to finish once mended",
}


def number(value):
    whole = abs(value) >= 100 or value == int(value)
    return f"{value:,.0f}" if whole else f"{value:.3g}"


def cell(samples, figure):
    """The median, and the range if the rounds differ."""
    values = [sample[figure] for sample in samples if sample.get(figure) is not None]
    if not values:
        return ""
    if isinstance(values[0], str):
        return ", ".join(dict.fromkeys(values))
    low, middle, high = map(number, (min(values), statistics.median(values), max(values)))
    text = middle if low == high else f"{middle} ({low} to {high})"
    capped = figure == "records" and any(sample.get("capped") for sample in samples)
    return f"{text}, time cap" if capped else text


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def target_row(target):
    unit = {"x": "\N{MULTIPLICATION SIGN}", "": ""}.get(target["unit"], f" {target['unit']}")
    value = "not measured" if target["value"] is None else number(target["value"]) + unit
    bounds = [
        f"at {end} {number(target[end])}{unit}"
        for end in ("least", "most")
        if target[end] is not None
    ]
    verdict = {True: "met", False: "**missed**", None: ""}[target["met"]]
    return [target["label"], value, "".join(bounds), verdict]


def render(section):
    parts = [f"**{section.title}**"]
    if section.rows:
        headings = ["", *(HEADINGS.get(column, column) for column in section.columns)]
        rows = [
            [name, *(cell(samples, column) for column in section.columns)]
            for name, samples in section.rows.items()
        ]
        parts.append(table(headings, rows))
    if section.targets:
        parts.append(table(["", "Measured", "Target", ""], map(target_row, section.targets)))
    return "\n\n".join([*parts, *section.notes])
