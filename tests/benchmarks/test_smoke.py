"""The benchmarks run and report. Nothing here looks at speed."""

import json
import os
import re
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest

from benchmarks import docs, environments
from benchmarks.results import Results
from benchmarks.rig import Unavailable, sample
from benchmarks.suites import OPTIONAL, SUITES
from benchmarks.suites.deploy import Entry, count_faults
from tests.support.kafka import BROKER_VARIABLE
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "performance.md"


def run_quickly(kafka, path, *arguments):
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--quick", f"--results={path}", *arguments],
        cwd=ROOT,
        env={**os.environ, BROKER_VARIABLE: kafka.address},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr


def test_suites_run_merge_into_one_file_and_fill_the_page(kafka, tmp_path):
    path = tmp_path / "results.json"
    for suites in (["sleep-100", "plain"], ["firehose", "processes", "dependency"]):
        run_quickly(kafka, path, *suites)
    stored = json.loads(path.read_text())
    assert list(stored) == ["sleep-100", "plain", "firehose", "processes", "dependency"]
    results = Results(path)
    targets = [t for suite in stored for each in results.sections(suite) for t in each.targets]
    assert len(targets) == 12
    assert all(target["value"] > 0 for target in targets)
    assert sum(target["met"] is not None for target in targets) == 11

    page = tmp_path / PAGE.name
    shutil.copy(PAGE, page)
    with pytest.raises(SystemExit, match="--quick"):
        docs.rewrite(results, page)
    for suite in results.suites.values():
        suite["trial"] = False
    docs.rewrite(results, page)
    text = page.read_text()
    assert "| Stock Faust with boto3 batches |" in text
    assert "Parallel Consumer |" not in text
    assert stored["plain"]["machine"].partition(";")[0] in text
    assert (tmp_path / "images" / "rates.png").read_bytes().startswith(b"\x89PNG")
    docs.rewrite(results, page)
    assert page.read_text() == text


def test_the_suites_of_stuck_keys_and_deploys_find_no_fault(kafka, tmp_path):
    rows = ["stuck, 5,000 records", "10% of 10,000 stuck", "cooperative, with a table"]
    run_quickly(
        kafka,
        path := tmp_path / "results.json",
        "stuck",
        "crowd",
        "deploy",
        *(f"--only={row}" for row in rows),
    )
    stuck, crowd, deploy = (
        Results(path).sections(name)[0] for name in ("stuck", "crowd", "deploy")
    )
    assert stuck.median(rows[0], "records") == 4950
    assert (crowd.median(rows[1], "run_again"), deploy.median(rows[2], "faults")) == (0, 0)


@pytest.mark.parametrize(
    ("steps", "faults"),
    [
        ("start 1, done 1 1, start 2, done 2 2", 0),
        ("start 1, done 1 1", 1),
        ("start 1, done 1 1, start 1, done 1 1, start 2, done 2 2", 1),
        ("start 1, start 2, done 1 1, done 2 2", 1),
        ("start 1, done 1 1, start 2, done 2 3", 1),
    ],
    ids=["sound", "lost", "repeated", "overlapping", "wrong total"],
)
def test_a_deploys_faults_are_counted(steps, faults):
    entries = [
        Entry(0, kind, 0, {"key": "a", "n": int(n)}, int(total[0]) if total else None, 1)
        for kind, n, *total in map(str.split, steps.split(", "))
    ]
    assert count_faults(entries, {"a": 2}) == faults


def test_the_page_has_the_stored_results_and_stays_short(tmp_path):
    page = Path(shutil.copy(PAGE, tmp_path))
    docs.rewrite(Results(ROOT / "benchmarks" / "results.json"), page)
    assert page.read_text() == PAGE.read_text(), "run: make bench ARGS=--docs"
    assert len(PAGE.read_text().splitlines()) <= 150


def test_every_suite_has_its_method_and_its_results_can_be_shown():
    patterns = re.findall(r"`([\w*-]+)`", (ROOT / "benchmarks" / "README.md").read_text())
    command = [sys.executable, "-m", "benchmarks", "--show"]
    shown = subprocess.check_output(command, cwd=ROOT, text=True)
    for name in SUITES | OPTIONAL:
        assert any(fnmatch(name, pattern) for pattern in patterns), name
        assert f"## {name}\n" in shown
    assert "| Measured | Target |" in shown


def test_a_run_that_repeats_one_record_and_misses_another_is_refused():
    report = {"records": 4, "timed": 3, "seconds": 1.5, "cpu_seconds": 1}
    assert sample({**report, "checksum": 0 + 1 + 2 + 3}, 4)["rate"] == 2
    with pytest.raises(RuntimeError, match="twice"):
        sample({**report, "checksum": 0 + 1 + 2 + 2}, 4)


def test_a_run_with_a_key_out_of_order_is_refused_unless_it_promises_none():
    report = {"records": 2, "timed": 2, "seconds": 1, "cpu_seconds": 1, "checksum": 1}
    assert sample({**report, "out_of_order": 1}, 2, ordered=False)["rate"] == 2
    with pytest.raises(RuntimeError, match="next of their key"):
        sample({**report, "out_of_order": 1}, 2)


def test_without_java_parallel_consumer_is_skipped_with_the_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match="no `java` on PATH"):
        environments.parallel_consumer_classpath()
