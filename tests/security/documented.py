"""The rights that docs/reference/rights.md lists, with the names of tests/security/shop.py."""

import re

from tests.security.broker import Right
from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "reference" / "rights.md").read_text()
NAMES = {
    "app id": "shop",
    "source": "orders",
    "topic": "orders",
    "output": "invoices",
    "dead letters": "orders-dead",
    "agent": "count",
    "table": "totals",
}


def _section(title):
    return re.search(rf"(?ms)^## {title}\n(.*?)(?:^## |\Z)", PAGE)[1]


def _rows(title):
    """Those of the section's first table."""
    lines = re.search(r"(?m)(?:^\|.*\n)+", _section(title))[0].splitlines()
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(heading, row, strict=True)) for row in rows]


def _rights(row, column):
    name = row["Name"].strip("`").format_map(NAMES)
    return {Right(row["Resource"], name, each) for each in re.findall(r"\w+", row[column])}


def worker_rights(*columns, exactly_once=True):
    return {
        right
        for row in _rows("Rights of workers")
        if exactly_once or not row["When"].startswith("Under exactly-once")
        for column in columns
        for right in _rights(row, column)
    }


def command_rights():
    """By command, as in "skip --cancel". Those that need no rights of their own have none."""
    introduction = _section("Rights of commands").partition("|")[0]
    rights = {command: set() for command in re.findall(r"`ext (.*?)`", introduction)}
    for row in _rows("Rights of commands"):
        for command in re.findall(r"`(.*?)`", row["Commands"]):
            rights.setdefault(command, set()).update(_rights(row, "Operations"))
    return rights
