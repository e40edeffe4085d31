"""The tables of docs/reference.md, from the code. `python -m tests.docs.reference_tables`."""

import click

from faust_ext.cli.commands import ext
from faust_ext.monitoring.metrics import METRICS, PREFIX
from faust_ext.settings import SETTINGS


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


def with_current_tables(page):
    """Each table takes the place of the one that has its heading."""
    paragraphs = page.split("\n\n")
    for table in tables().values():
        heading = table.splitlines()[0]
        (place,) = [n for n, text in enumerate(paragraphs) if text.startswith(heading)]
        paragraphs[place] = table.rstrip("\n")
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    from tests.support.paths import ROOT

    path = ROOT / "docs" / "reference.md"
    path.write_text(with_current_tables(path.read_text()))
