"""The page on architecture names real files, and its layers and state tables are the code's."""

import re
from pathlib import Path

import pytest

import faust_ext
from faust_ext.consumer import partition_state
from faust_ext.worker import state
from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "internals" / "architecture.md").read_text()
PACKAGE = Path(faust_ext.__file__).parent


def section(title):
    return re.search(rf"(?ms)^#+ {title}\n(.*?)^#", PAGE)[1]


def test_every_path_exists():
    paths = set(re.findall(r"`([\w/]+(?:/|\.py|\.html))`", PAGE)) - {"faust_ext/"}
    assert "consumer/committer.py" in paths
    assert [
        p for p in paths if not ((ROOT if p.startswith("tests") else PACKAGE) / p).exists()
    ] == []


def test_the_diagram_has_the_enforced_layers_in_order():
    diagram = re.search(r"(?s)```text\n(.*?)```", section("Layers"))[1]
    rows = re.findall(r"(?m)^ (\w+)(?:/|\.py)(?: {3}(\w+)(?:/|\.py))?", diagram)
    enforced = re.search(r"(?s)\nlayers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text())[1]
    assert [" | ".join(filter(None, row)) for row in rows] == re.findall(r'"(.*)"', enforced)


@pytest.mark.parametrize(
    ("title", "transitions"),
    [("The worker", state.TRANSITIONS), ("A partition", partition_state.TRANSITIONS)],
)
def test_a_state_table_is_the_codes(title, transitions):
    rows = re.findall(r"(?m)^\| `(\w+)` \|.*\|(.*)\|$", section(title))
    assert {name: dict(re.findall(r"(\w+) → (\w+)", moves)) for name, moves in rows} == {
        before.name: {event.name: after.name for event, after in moves.items()}
        for before, moves in transitions.items()
    }
