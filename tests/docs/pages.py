"""The manual's pages, and the examples in them."""

import re

from tests.support.paths import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = sorted((DOCS / "guides").glob("*.md"))
#: Its examples are the modules of one package, which tests/security runs on a secured broker.
DEPLOYING = DOCS / "guides" / "deploying.md"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def save_files(text, directory):
    """Those that a page tells its reader to save."""
    for name, content in re.findall(r"[Ss]ave `([^`]*)`:\n\n```\w+\n(.*?)```", text, re.S):
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        if path.parent != directory:
            path.with_name("__init__.py").touch()
