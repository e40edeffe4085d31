"""Processes of one version of faust_ext or the other, each of which proves which it is."""

from dataclasses import dataclass
from pathlib import Path

from tests.support.client import unique

#: The start of every app. Both versions run the same text, as in a real upgrade.
HEAD = """
import asyncio, os
from tests.support.app import *
from tests.upgrade.origin import loaded_code
from faust_ext import Causal, DeadLetter, Retry
app = make_app(broker_session_timeout=30, stream_recovery_delay=0)
ext = faust_ext.install(app)
topic = app.topic(TOPIC, key_type=str)
note("loaded", launch=os.environ["LAUNCH"], code=loaded_code())
"""


@dataclass(frozen=True)
class Version:
    """Where a version's faust_ext lies, its series of aiokafka, and the PYTHONPATH to get them."""

    package: Path
    aiokafka: str
    path: tuple = ()

    @property
    def code(self):
        """What `loaded_code()` must return in a process of this version."""
        return {"packages": [str(self.package)], "aiokafka": self.aiokafka}

    def start(self, workers, app, **options):
        """Start a worker, and return it once it has imported this version and no other."""
        launch = unique("worker")
        worker = workers.start(app, path=self.path, env={"LAUNCH": launch}, **options)
        (loaded,) = workers.wait_events("loaded", launch=launch, pid=worker.pid)
        assert loaded["code"] == self.code
        return worker

    def ext(self, workers, app, *arguments, **options):
        """Run `faust ext ARGUMENTS`, which must succeed."""
        launch = unique("command")
        result = workers.command(
            app, "ext", *arguments, path=self.path, env={"LAUNCH": launch}, **options
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert [event["code"] for event in workers.events("loaded", launch=launch)] == [self.code]
