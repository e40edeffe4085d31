"""The tables of docs/reference/, from the code. `python -m tests.docs.reference_tables`."""

import click

from faust_ext.cli.commands import ext
from faust_ext.monitoring.metrics import METRICS, PREFIX
from faust_ext.settings import SETTINGS
from tests.support.paths import ROOT


def _table(heading, rows):
    lines = [f"| {' | '.join(row)} |".replace("|  |", "| |") for row in (heading, *rows)]
    lines.insert(1, "|" + "---|" * len(heading))
    return "\n".join(lines) + "\n"


def _command_rows(name, command):
    arguments = [p.name.upper() for p in command.params if isinstance(p, click.Argument)]
    yield f"`{' '.join([name, *arguments])}`", "", command.help.replace(" - ", " `-` ")
    for option in (p for p in command.params if isinstance(p, click.Option)):
        value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
        default = f" Default: `{option.default}`." if option.show_default else ""
        yield "", f"`{option.opts[0]}{value}`", option.help + default


def tables():
    settings = [(f"`{s.name}`", f"`{s.default!r}`", s.help) for s in SETTINGS.values()]
    commands = [
        row for pair in {"ext": ext, **ext.commands}.items() for row in _command_rows(*pair)
    ]
    metrics = [
        (f"`{PREFIX}{name}`", metric.kind, ", ".join(metric.labels), metric.help)
        for name, metric in METRICS.items()
    ]
    return {
        "settings": _table(("Setting", "Default", "Meaning"), settings),
        "commands": _table(("Command", "Option", "Meaning"), commands),
        "metrics": _table(("Metric", "Type", "Labels", "Meaning"), metrics),
    }


def current_pages():
    """{path: its text}, where each table has taken the place of the one with its heading."""
    pages = {}
    for name, table in tables().items():
        path = ROOT / "docs" / "reference" / f"{name}.md"
        paragraphs, heading = path.read_text().rstrip("\n").split("\n\n"), table.splitlines()[0]
        (place,) = [n for n, text in enumerate(paragraphs) if text.startswith(heading)]
        paragraphs[place] = table.rstrip("\n")
        pages[path] = "\n\n".join(paragraphs) + "\n"
    return pages


if __name__ == "__main__":
    for path, text in current_pages().items():
        path.write_text(text)
