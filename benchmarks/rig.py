"""Starts measured processes, checks what they counted, and alternates their rounds."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.client import unique
from tests.support.net import fake_aws_env
from tests.support.paths import ROOT
from tests.support.wait import wait_until
from tests.support.workers import Worker

FAUST_KINDS = ("ext", "plain", "stock")
_SPENT = ("pid", "began", "checksum", "timed", "cpu_seconds", "out_of_order")


class Unavailable(Exception):
    """A contestant or suite cannot run on this machine. The message says why."""


class Process(Worker):
    """A module of benchmarks.apps, under `faust worker` if the job's `kind` is one of Faust's.

    A `command` runs in place of the module.
    """

    def __init__(self, module, job, *, command=None, prefix=(), loop="aio", path=(), env=None):
        self.directory = Path(job["directory"])
        self.directory.mkdir()
        module = f"benchmarks.apps.{module}"
        arguments = [module]
        if job.get("kind") in FAUST_KINDS:
            arguments = ["faust", "-A", module, "-L", loop, "-l", "warn", "worker", "--without-web"]
        env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AWS_")},
            **fake_aws_env(),
            "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT])),
            "BENCH_JOB": json.dumps(job),
            **(env or {}),
        }
        command = [*prefix, *(command or [sys.executable, "-m", *arguments])]
        super().__init__(command, directory=self.directory, env=env, datadir=None, web_port=None)

    def reported(self, name):
        path = self.directory / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def wait_report(self, name, timeout=120):
        def arrived():
            running = self.running
            if not (report := self.reported(name)) and not running:
                raise RuntimeError(f"{self.process.args} exited:\n{self.log()[-4000:]}")
            return report

        return wait_until(arrived, timeout, lambda: f"{name}:\n{self.log()[-4000:]}")


class Rig:
    def __init__(self, kafka, directory, results, *, quick, rounds, only=(), wrap=()):
        self.kafka = kafka
        self.directory = Path(directory)
        self.results = results
        self.quick = quick
        self.rounds = rounds
        self.only = only
        self.wrap = wrap
        self._topics = {}

    def size(self, records):
        return max(records // 100, 200) if self.quick else records

    def topic(self, load):
        if load not in self._topics:
            self._topics[load] = load.topic(self.kafka)
        return self._topics[load]

    @contextlib.contextmanager
    def start(self, module, launch=None, **job):
        """A running Process, in a new consumer group unless the job names one."""
        job = {"group": unique("bench"), "broker": self.kafka.address, **job}
        job["directory"] = str(self.directory / unique(module))
        launch = dict(launch or {})
        launch["prefix"] = [*self.wrap, *launch.get("prefix", ())]
        process = Process(module, job, **launch)
        try:
            yield process
        finally:
            if self.wrap and (report := process.reported("run")):
                # A profiler writes its file once the program under it has ended.
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.kill(report["pid"], signal.SIGKILL)
                    process.process.wait(30)
            process.kill()

    def run(self, module, load=None, launch=None, *, cap=6.0, **job):
        """Time one process over `load`, for at most `cap` seconds, and return its sample."""
        if load is not None:
            job = {"topic": self.topic(load), "records": load.records, "keys": load.keys, **job}
        with self.start(module, launch, cap=cap, **job) as process:
            report = process.wait_report("run", cap + 120)
        return sample(report, job["records"], job.get("checksum"), job.get("ordered", True))

    def wait_shared(self, group, topic, count):
        """Wait until `count` members of the group each hold a part of the topic."""

        def shared():
            members = self.kafka.members(group).values()
            return sum(any(name == topic for name, _ in held) for held in members) == count

        wait_until(shared, 120, f"{count} workers to share {topic}")

    def compare(self, section, contestants, *, rounds=None):
        """Call each of {name: function} once a round, and add the samples to `section`."""
        names = [name for name in contestants if not self.only or name in self.only]
        for number in range(rounds or self.rounds):
            for name in names[:: -1 if number % 2 else 1]:
                try:
                    section.add(name, contestants[name]())
                except Unavailable as reason:
                    section.notes.append(f"{name} was skipped: {reason}")
                    names.remove(name)


def sample(report, expected, checksum=None, ordered=True):
    """A stopwatch's report as rates, once the records that it counted prove the right ones."""
    records = report["records"]
    checksum = expected * (expected - 1) // 2 if checksum is None else checksum
    if records == expected and report["checksum"] != checksum:
        raise RuntimeError(
            f"The sum of {expected:,} records is {report['checksum']:,} instead of {checksum:,}: "
            "some ran twice, or not at all."
        )
    if ordered and (wrong := report.get("out_of_order")):
        raise RuntimeError(f"{wrong:,} records were not the next of their key.")
    timed = report["timed"]
    return {
        **{name: value for name, value in report.items() if name not in _SPENT},
        "rate": timed / report["seconds"],
        "cpu": report["cpu_seconds"] / timed * 1e6 if timed else None,
        "core": report["cpu_seconds"] / report["seconds"] * 100,
        "capped": records < expected,
    }
