"""The reference, alert rules and dashboard agree with the code, and the tutorial works."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from faust_ext.monitoring.metrics import METRICS, PREFIX
from tests.docs.pages import save_files
from tests.docs.reference_tables import current_pages
from tests.support.net import free_port
from tests.support.paths import ROOT
from tests.support.wait import wait_until


def test_the_reference_tables_are_the_codes():
    for path, text in current_pages().items():
        assert path.read_text() == text, "run: python -m tests.docs.reference_tables"


def test_the_alert_rules_name_only_real_metrics():
    named = set(re.findall(rf"{PREFIX}(\w+)", (ROOT / "examples" / "alerts.yml").read_text()))
    assert named
    assert named <= METRICS.keys()


def test_the_alert_for_capacity_leaves_out_what_waits_behind_stuck_keys():
    rules = (ROOT / "examples" / "alerts.yml").read_text()
    rule = re.search(r"(?s)alert: FaustExtFallingBehind\n(.*?)\n\n", rules)[1]
    assert set(re.findall(rf"{PREFIX}(\w+)", rule)) == {"runnable_records"}


def test_the_dashboard_names_only_real_metrics_and_their_labels():
    dashboard = json.loads((ROOT / "examples" / "grafana-dashboard.json").read_text())
    labels = {name: {"app", "instance", *metric.labels} for name, metric in METRICS.items()}
    for name in (name for name, metric in METRICS.items() if metric.kind == "histogram"):
        labels[f"{name}_bucket"] = labels.pop(name) | {"le"}
    assert set(re.findall(rf"{PREFIX}(\w+)", json.dumps(dashboard))) <= labels.keys()
    panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
    assert panels
    for target in (target for panel in panels for target in panel["targets"]):
        query = target["expr"]
        names = re.findall(r'(\w+)\{app="\$app"', query)
        assert names, query
        used = {
            *re.findall(r'(\w+)(?:=|!=|=~)"', query),
            *re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))),
            *re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")),
        }
        assert all(used <= labels[name.removeprefix(PREFIX)] for name in names), query


class Terminal:
    def __init__(self, directory, port):
        self.directory = directory
        self.started = []
        self._env = {
            **{name: value for name, value in os.environ.items() if "PYTEST" not in name},
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "WEB_PORT": str(port),
            "PYTHONUNBUFFERED": "1",
        }

    def start(self, command):
        """Returns a function that gives its output so far."""
        log = self.directory / f"{len(self.started)}.log"
        with log.open("w") as file:
            options = {"cwd": self.directory, "env": self._env, "stdout": file, "stderr": file}
            self.started.append(subprocess.Popen(["bash", "-c", f"exec {command}"], **options))
        return log.read_text

    def run(self, command):
        output = self.start(command)
        self.started[-1].wait(120)
        return output()


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path, port := free_port())
    terminal.port = port
    yield terminal
    for process in terminal.started:
        process.kill()
        process.wait()


def wait_to_show(output, lines):
    """Spacing is free, and `...` stands for anything."""
    words = [[".*" if w == "..." else re.escape(w) for w in line.split()] for line in lines]
    pattern = re.compile(r"(?s:.*)".join(" +".join(line) for line in words))
    last = ""

    def shown():
        nonlocal last
        return pattern.search(last := output())

    wait_until(shown, 90, lambda: f"{lines} in:\n{last}")


def test_the_tutorial_does_what_it_says(terminal):
    page = (ROOT / "docs" / "tutorial.md").read_text().replace("6066", str(terminal.port))
    save_files(page, terminal.directory)
    console = "".join(re.findall(r"```console\n(.*?)```", page, re.S))
    dev, *others = [step.splitlines() for step in re.split(r"(?m)^\$ ", console)[1:]]
    dev_output = terminal.start(dev[0])
    wait_to_show(dev_output, dev[1:])
    for command, *lines in others:
        wait_to_show(lambda command=command: terminal.run(command), lines)
    terminal.started[0].send_signal(signal.SIGINT)
    assert terminal.started[0].wait(90) == 0, dev_output()
    assert "Firehose accepted 4 records" in dev_output()
    assert not (terminal.directory / "ext-dev" / "broker").exists()
