"""The manual's examples, and those in examples/, pass mypy and pyright."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import faust_ext
from tests.docs.pages import DEPLOYING, PAGES, examples, save_files
from tests.support.paths import ROOT

CHECKERS = {
    "mypy": ["--check-untyped-defs", "--warn-unused-ignores", "--follow-imports=silent"],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_the_examples_pass(checker, tmp_path):
    save_files(DEPLOYING.read_text(), tmp_path)
    for page in set(PAGES) - {DEPLOYING}:
        for number, source in enumerate(examples(page)):
            (tmp_path / f"{page.stem.replace('-', '_')}_{number}.py").write_text(source)
    for path in [*(ROOT / "examples").glob("*.py"), Path(__file__).with_name("typed_app.py")]:
        shutil.copy(path, tmp_path)
    files = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.py"))
    # Neither checker can follow an editable install.
    shutil.copytree(Path(faust_ext.__file__).parent, tmp_path / "faust_ext")
    settings = {"reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-asyncpg.*]\nfollow_untyped_imports = True\n")
    command = [sys.executable, "-m", checker, *CHECKERS[checker], *files]
    env = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it looks for a new version
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
