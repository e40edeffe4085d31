"""The manual's examples load, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from tests.docs.pages import DEPLOYING, GUIDES, PAGES, examples
from tests.support.paths import ROOT

# test_guides.py runs each guide's first example.
EXAMPLES = [
    pytest.param(source, id=f"{page.name}-{number}")
    for page in PAGES
    for number, source in enumerate(examples(page))
    if page != DEPLOYING and (number or page not in GUIDES)
]


@pytest.mark.parametrize("source", EXAMPLES)
def test_example_loads(source, tmp_path):
    (tmp_path / "example.py").write_text(source)
    result = subprocess.run(
        [sys.executable, "-c", "import example"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "benchmarks" / "README.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
