"""A few seconds' worth of seeded schedules. They can fail, and a seed replays its schedule."""

import re
import subprocess
import sys

import pytest

from faust_ext.core.transactions.staging import Staging
from tests.schedules.schedule import WORLDS, Schedule
from tests.support.paths import ROOT

#: Commits overlook a record that is failing.
WITH_A_BUG = """
from faust_ext.core.offsets.tracker import OffsetTracker
from tests.schedules.__main__ import main

def progress(self, sound=OffsetTracker.progress, **options):
    self.pending = {offset: job for offset, job in self.pending.items() if job.failure is None}
    return sound(self, **options)

OffsetTracker.progress = progress
if __name__ == "__main__":
    main()
"""


def run(*arguments):
    environment = {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_no_schedule_breaks_a_promise():
    result = run("-m", "tests.schedules", "--count=100", "--processes=1")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "schedules: 100" in result.stdout
    names = {name for world in WORLDS.values() for name in world.names}
    assert [name for name in names if f"  {name}: " not in result.stdout] == []


def test_a_failure_prints_a_seed_that_replays_it(tmp_path):
    (script := tmp_path / "with_a_bug.py").write_text(WITH_A_BUG)
    result = run(script, "--count=12", "--processes=1")
    assert result.returncode == 1
    error, seed = re.findall(r"(.*)\n  To replay: .* --replay (\d+)", result.stdout)[-1]
    replay = run(script, "--replay", seed)
    assert replay.returncode == 1
    assert error in replay.stderr


def test_a_schedule_notices_a_lost_update_under_exactly_once(tmp_path, monkeypatch):
    monkeypatch.setattr(Staging, "stale_reads", lambda self, attempt: [])
    with pytest.raises(AssertionError, match="read"):
        for schedule in map(Schedule, range(100)):
            if schedule.world.exactly_once:
                schedule.play(tmp_path)
