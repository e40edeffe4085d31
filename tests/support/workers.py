"""Real `faust worker` processes, all in one consumer group."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.client import unique
from tests.support.journal import DIRECTORY_VARIABLE, Journal
from tests.support.net import fake_aws_env, free_port
from tests.support.paths import ROOT
from tests.support.wait import wait_until


class Worker:
    def __init__(self, command, *, directory, env, datadir, web_port):
        self.datadir = datadir
        self.web_port = web_port
        self.url = web_port and f"http://127.0.0.1:{web_port}"
        self.log_path = directory / "worker.log"
        self.expected_to_run = True
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=directory,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def running(self):
        return self.process.poll() is None

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_log(self, text, timeout=60):
        def logged():
            running = self.running
            found = text in self.log()
            assert found or running, f"worker {self.pid} exited and never logged {text!r}"
            return found

        wait_until(logged, timeout, f"worker {self.pid} to log {text!r}")

    def wait_ready(self, timeout=60):
        self.wait_log("[^Worker]: Ready", timeout)
        return self

    def signal(self, number):
        self.expected_to_run = False
        self.process.send_signal(number)

    def wait(self, timeout=60):
        """Wait for the exit and return its code, negative if a signal caused it."""
        self.expected_to_run = False
        wait_until(lambda: not self.running, timeout, f"worker {self.pid} to exit", interval=0.02)
        return self.process.returncode

    def stop(self, timeout=60):
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL, for its children too."""
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        return self.wait()


class Workers:
    """Starts workers against `broker` (a KafkaClient), and kills what is left on exit."""

    def __init__(self, broker, directory, *, group=None):
        self.broker = broker
        self.directory = Path(directory)
        self.group = group or unique("app")
        self.started = []
        self._journal = Journal(self.directory / "journal")
        self.events = self._journal.events

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for worker in self.started:
            worker.kill()

    def start(
        self, app, *, topic="", settings=None, env=None, path=(), web=False, datadir=None, **launch
    ):
        """Start a worker on `app`, a Path or source text, and return without waiting for it.

        `topic` becomes `tests.support.app.TOPIC`, and `settings` go to its `make_app`.
        Packages in the directories of `path` beat those of the tests' own environment.
        `launch` may hold `args` (more arguments of `worker`), `loglevel` and `python`.
        """
        directory = self.directory / f"worker-{len(self.started)}"
        directory.mkdir()
        datadir = datadir or directory / "data"
        web_port = free_port() if web else None
        web_args = ["--web-bind=127.0.0.1", "--web-host=127.0.0.1", f"--web-port={web_port}"]
        module, env = self._prepare(app, directory, topic, settings, env, path)

        def command(args=(), loglevel="info", python=sys.executable):
            faust = [python, "-m", "faust", "-A", module, f"--datadir={datadir}", "-l", loglevel]
            return [*faust, "worker", *(web_args if web else ["--without-web"]), *args]

        worker = Worker(
            command(**launch), directory=directory, env=env, datadir=datadir, web_port=web_port
        )
        self.started.append(worker)
        return worker

    def command(self, app, *args, topic="", settings=None, env=None, path=(), timeout=60):
        """Run `faust -A app ARGS...` to its end and return the CompletedProcess."""
        directory = self.directory / unique("command")
        directory.mkdir()
        module, env = self._prepare(app, directory, topic, settings, env, path)
        return subprocess.run(
            [sys.executable, "-m", "faust", "-A", module, *map(str, args)],
            cwd=directory,
            env=env,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def set_flag(self, name):
        """Make `flag(name)` true, and end `until_flag(name)`, in every worker."""
        (self._journal.directory / f"{name}.flag").touch()

    def clear_flag(self, name):
        (self._journal.directory / f"{name}.flag").unlink()

    def committed(self, topic):
        return self.broker.committed(self.group, topic)

    def commits(self, topic):
        return self.broker.commits(self.group, topic)

    def wait_until(self, condition, timeout=60, describe=None):
        """As `wait_until`, but fail at once when all workers have exited of their own accord."""

        def check():
            expected = [worker for worker in self.started if worker.expected_to_run]
            hopeless = expected and not any(worker.running for worker in expected)
            result = condition()
            codes = [worker.process.returncode for worker in expected]
            assert result or not hopeless, f"every worker has exited, with codes {codes}"
            return result

        return wait_until(check, timeout, describe or condition.__qualname__)

    def wait_events(self, event, count=1, *, timeout=60, **fields):
        """Wait for at least `count` such events in the journal, and return them."""
        self.wait_until(
            lambda: len(self.events(event, **fields)) >= count,
            timeout,
            lambda: f"{count} x {event} {fields}; there are {len(self.events(event, **fields))}",
        )
        return self.events(event, **fields)

    def wait_committed(self, topic, offsets=None, *, timeout=60):
        """Wait until the commits equal {partition: offset}; by default, the topic's ends."""
        wanted = self.broker.end_offsets(topic) if offsets is None else offsets

        def reached():
            committed = self.committed(topic)
            if offsets is None and any(committed.get(n, 0) > end for n, end in wanted.items()):
                # A transaction's markers reach its topics a moment after its commit shows.
                wanted.update(self.broker.end_offsets(topic))
            return all(committed.get(number, 0) == offset for number, offset in wanted.items())

        self.wait_until(
            reached, timeout, lambda: f"commits {wanted} on {topic}; got {self.committed(topic)}"
        )

    def wait_members(self, count, *, timeout=60):
        """Wait until the group has exactly `count` members, each with a partition."""

        def settled():
            members = self.broker.members(self.group)
            return len(members) == count and all(members.values())

        wait_until(settled, timeout, lambda: f"{count} in {self.broker.members(self.group)}")

    def _prepare(self, app, directory, topic, settings, env, path=()):
        if not isinstance(app, Path):
            source, app = textwrap.dedent(app), directory / "app_under_test.py"
            app.write_text(source)
        return app.stem, {
            **{name: value for name, value in os.environ.items() if not name.startswith("AWS_")},
            **fake_aws_env(),
            "PYTHONPATH": os.pathsep.join(map(str, [*path, app.resolve().parent, ROOT])),
            "PYTHONUNBUFFERED": "1",
            "SSL_CERT_FILE": os.devnull,  # loading the system's takes a tenth of the start-up
            "TEST_APP_ID": self.group,
            "TEST_TOPIC": topic,
            "TEST_SETTINGS": json.dumps({**self.broker.faust_settings, **(settings or {})}),
            DIRECTORY_VARIABLE: str(self._journal.directory),
            **{name: str(value) for name, value in (env or {}).items()},
        }
