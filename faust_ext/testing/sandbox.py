"""A real worker, in a child process, that knows only the embedded broker and the double.

A process of its own imports the app afresh, under fake AWS credentials, and can be ended
whatever its agents do.
"""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO

from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.loading.load import Pace
from faust_ext.monitoring.status import Status
from faust_ext.testing.broker import EmbeddedBroker
from faust_ext.testing.firehose import FirehoseDouble

_POLL_SECONDS = 0.05
_STOP_SECONDS = 30.0

NO_TRANSACTIONS = (
    "The embedded broker has no transactions, so it cannot give exactly-once. A failed attempt "
    "still leaves no trace, but a worker that is killed here may repeat output."
)


class WorkerExited(RuntimeError):
    """The app's worker ended when it should not have, or not cleanly."""


@dataclass(frozen=True)
class WorkerConfig:
    """What the child process needs to run the app: the first message on the pipe to it."""

    app: str
    broker: str
    firehose_env: dict[str, str]
    datadir: str
    web_port: int | None
    loglevel: str
    settings: dict[str, object]


def local_aws_env(env: Mapping[str, str], firehose: Mapping[str, str]) -> dict[str, str]:
    """``env`` with no way to an AWS account: every service's endpoint is the double."""
    kept = {name: value for name, value in env.items() if not name.startswith("AWS_")}
    no_proxy = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
    return {
        **kept,
        **firehose,
        "AWS_ENDPOINT_URL": firehose["AWS_ENDPOINT_URL_FIREHOSE"],
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), no_proxy),
    }


class Sandbox:
    """Starts the worker, follows its status and creates its topics; a context manager.

    ``app`` is what ``faust -A`` takes. Without ``web_port`` the worker runs no web server.
    """

    def __init__(
        self,
        app: str,
        broker: EmbeddedBroker,
        firehose: FirehoseDouble,
        *,
        web_port: int | None = None,
        loglevel: str = "warn",
        settings: Mapping[str, object] | None = None,
        log: IO[bytes] | None = None,
    ) -> None:
        self._broker = broker
        self._log = log
        self._config = partial(
            WorkerConfig,
            app=app,
            broker=broker.address,
            firehose_env=firehose.env,
            web_port=web_port,
            loglevel=loglevel,
            settings=dict(settings or {}),
        )
        self._env = local_aws_env(os.environ, firehose.env)
        #: The worker's last report, as ``/ext/status`` gives it.
        self.status: Status | None = None

    def __enter__(self) -> "Sandbox":
        self._datadir = tempfile.TemporaryDirectory(prefix="faust-ext-")
        self._pipe, child_end = multiprocessing.Pipe()
        with child_end:
            self._pipe.send(self._config(datadir=self._datadir.name))
            self._process = subprocess.Popen(
                [sys.executable, "-m", "faust_ext.testing.sandboxed", str(child_end.fileno())],
                env={**self._env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                # Ctrl-C must not reach it, so that it is stopped once, and before its broker.
                start_new_session=True,
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._listener.join(_STOP_SECONDS)
        self._datadir.cleanup()

    def _listen(self) -> None:
        """Take the child's status reports, and create the topics that it asks for."""
        with self._pipe, contextlib.suppress(EOFError, OSError):
            while True:
                kind, *arguments = self._pipe.recv()
                if kind == "status":
                    (self.status,) = arguments
                    continue
                topic, partitions = arguments
                # The topic exists already, or is invalid, which the worker reports on using it.
                with contextlib.suppress(ValueError):
                    self._broker.create_topic(topic, partitions=partitions)
                self._pipe.send(None)

    def stop(self) -> None:
        """Let the worker drain and exit."""
        self._process.terminate()
        try:
            code = self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            raise WorkerExited(f"The worker did not stop in {_STOP_SECONDS:g} s.") from None
        if code not in (0, -signal.SIGTERM):
            raise WorkerExited(f"The worker exited with code {code}.")

    def connect(self) -> Admin:
        return Admin({"bootstrap_servers": self._broker.address})

    async def poll(self) -> None:
        """Sleep for one turn of a polling loop. Raises ``WorkerExited`` if the worker has."""
        if (code := self._process.poll()) is not None:
            raise WorkerExited(f"The worker exited with code {code}.")
        await asyncio.sleep(_POLL_SECONDS)

    async def wait_ready(self) -> Status:
        while not ((status := self.status) and status["flowing"]):
            await self.poll()
        return status

    async def _committed(self, admin: Admin) -> dict[TP, int]:
        status = await self.wait_ready()
        tps = [TP(row["topic"], row["partition"]) for row in status["partitions"]]
        commits = await admin.commits(status["app"], tps) if tps else {}
        return {tp: commits[tp].offset if tp in commits else 0 for tp in tps}

    def pace(self, admin: Admin, topic: str) -> Pace:
        """Holds a load back, so that the broker drops no record that is not committed."""

        async def committed() -> dict[int, int]:
            await self.poll()
            offsets = await self._committed(admin)
            return {tp.partition: offset for tp, offset in offsets.items() if tp.topic == topic}

        return Pace(committed, max_bytes=EmbeddedBroker.SAFE_BYTES_AHEAD)

    async def wait_done(self, admin: Admin) -> None:
        """Wait until the worker has committed everything in the topics that it reads.

        A record is committed only after its output is written. So end offsets that are read
        after the commits include all that the committed records sent on to other agents.
        """
        while True:
            committed = await self._committed(admin)
            if all(committed[tp] >= s.end for tp, s in (await admin.spans(committed)).items()):
                return
            await self.poll()
