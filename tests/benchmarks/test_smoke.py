"""The benchmarks run and report. Nothing here looks at speed."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from benchmarks import docs
from benchmarks.results import Results
from benchmarks.rig import sample
from benchmarks.suites import OPTIONAL, SUITES
from tests.support.kafka import BROKER_VARIABLE
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "performance.md"


def test_suites_run_merge_into_one_file_and_fill_the_page(kafka, tmp_path):
    path = tmp_path / "results.json"
    for suites in (["sleep-100", "plain"], ["firehose", "processes", "dependency"]):
        run = subprocess.run(
            [sys.executable, "-m", "benchmarks", "--quick", f"--results={path}", *suites],
            cwd=ROOT,
            env={**os.environ, BROKER_VARIABLE: kafka.address},
            capture_output=True,
            text=True,
        )
        assert run.returncode == 0, run.stderr
    stored = json.loads(path.read_text())
    assert list(stored) == ["sleep-100", "plain", "firehose", "processes", "dependency"]
    results = Results(path)
    targets = [t for suite in stored for each in results.sections(suite) for t in each.targets]
    assert len(targets) == 10
    assert all(target["value"] > 0 for target in targets)
    assert sum(target["met"] is not None for target in targets) == 9

    page = tmp_path / PAGE.name
    shutil.copy(PAGE, page)
    with pytest.raises(SystemExit, match="--quick"):
        docs.rewrite(results, page)
    for suite in results.suites.values():
        suite["trial"] = False
    docs.rewrite(results, page)
    text = page.read_text()
    assert "| stock, put_record_batch |" in text
    assert stored["plain"]["machine"] in text
    assert (tmp_path / "images" / "rates.png").read_bytes().startswith(b"\x89PNG")
    docs.rewrite(results, page)
    assert page.read_text() == text


def test_the_page_has_a_place_for_every_suite():
    text = PAGE.read_text()
    assert [name for name in SUITES | OPTIONAL if f"<!-- results: {name} -->" not in text] == []


def test_a_run_that_repeats_one_record_and_misses_another_is_refused():
    report = {"records": 4, "timed": 3, "seconds": 1.5, "cpu_seconds": 1}
    assert sample({**report, "checksum": 0 + 1 + 2 + 3}, 4)["rate"] == 2
    with pytest.raises(RuntimeError, match="twice"):
        sample({**report, "checksum": 0 + 1 + 2 + 2}, 4)
