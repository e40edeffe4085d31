"""A stand-in for Amazon Data Firehose that enforces its limits and fails on demand."""

import http.client
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from faust_ext.testing.firehose_server import CONTROL_PREFIX, FirehoseServer
from faust_ext.testing.firehose_service import MALFORMED_SHAPES, InjectedFault

_SERVE = "from faust_ext.testing.firehose_server import serve_for_parent; serve_for_parent()"


@dataclass(frozen=True)
class Call:
    """One call that reached the double, whatever became of it."""

    stream: str
    records: int
    bytes: int
    accepted: int


@dataclass(frozen=True)
class Totals:
    """How many calls came, and how much was accepted."""

    calls: int = 0
    records: int = 0
    lines: int = 0
    bytes: int = 0
    billed_bytes: int = 0


class FirehoseDouble:
    """A loopback server for ``PutRecordBatch`` and ``PutRecord``. Thread-safe.

    Use it in a ``with`` block, or call ``start`` and ``stop``. A fault lasts for ``calls``
    calls, or until ``heal`` if that is ``None``. Faults of whole calls take turns in the
    order given. Where a method takes ``stream``, ``None`` means all of them.

    Args:
        streams: The streams that exist. ``None`` accepts every valid name.
        port: 0 picks a free one.
        directory: Append what each stream accepts to ``<directory>/<stream>.jsonl``.
        keep: ``False`` keeps only ``totals``, so that memory stays flat.
        process: Serve from a child process, off this one's interpreter lock.
    """

    def __init__(
        self,
        streams: Iterable[str] | None = None,
        *,
        port: int = 0,
        directory: str | os.PathLike[str] | None = None,
        keep: bool = True,
        process: bool = False,
    ) -> None:
        if isinstance(streams, str):
            streams = [streams]
        self._streams = None if streams is None else list(streams)
        self._directory = None if directory is None else os.fspath(directory)
        self._keep = keep
        self.port = port
        self._in_process = not process
        self._server: FirehoseServer | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._running = False

    def start(self) -> "FirehoseDouble":
        """Serve, with nothing kept and no faults. After ``stop``, on the same port again."""
        if self._running:
            return self
        arguments = self.port, self._streams, self._directory, self._keep
        if self._in_process:
            self._server = FirehoseServer(*arguments)
            self.port = self._server.port
        else:
            child = subprocess.Popen(
                [sys.executable, "-c", _SERVE, json.dumps(arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            port = child.stdout.readline() if child.stdout else b""
            if not port:
                child.communicate()
                raise RuntimeError("The Firehose double did not start; see its error above.")
            self._child, self.port = child, int(port)
        self._running = True
        return self

    def stop(self) -> None:
        if not self._running:
            return
        self._running = False
        if self._server is not None:
            self._server.stop()
        if self._child is not None:
            self._child.terminate()
            self._child.communicate()

    def __enter__(self) -> "FirehoseDouble":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def endpoint_url(self) -> str:
        if not self.port:
            raise RuntimeError("The Firehose double has no port yet. Call start() first.")
        return f"http://127.0.0.1:{self.port}"

    @property
    def env(self) -> dict[str, str]:
        """Environment variables that send boto3's Firehose calls here, with fake credentials."""
        return {
            "AWS_ENDPOINT_URL_FIREHOSE": self.endpoint_url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_SESSION_TOKEN": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def fail_entries(
        self,
        *,
        every: int = 1,
        containing: bytes = b"",
        code: str = "InternalFailure",
        calls: int | None = None,
    ) -> None:
        """Within an HTTP 200, fail each call's ``every``-th records that hold ``containing``."""
        if every < 1:
            raise ValueError(f"every={every!r} must be 1 or more.")
        needle = containing.decode("latin-1")
        self._add_fault(
            InjectedFault(kind="entries", calls=calls, every=every, containing=needle, code=code)
        )

    def fail_calls(
        self, code: str = "InternalFailure", *, status: int | None = None, calls: int | None = None
    ) -> None:
        """Answer with an error. ``status`` defaults to one that suits ``code``."""
        self._add_fault(InjectedFault(kind="error", calls=calls, code=code, status=status))

    def hang(self, seconds: float | None = None, *, calls: int | None = None) -> None:
        """Accept and answer only after ``seconds``. ``heal`` cuts waiting calls off, unaccepted."""
        self._add_fault(InjectedFault(kind="hang", calls=calls, seconds=seconds))

    def accept_and_drop(self, *, calls: int | None = None) -> None:
        """Keep the records, then close the connection without an answer."""
        self._add_fault(InjectedFault(kind="drop", calls=calls))

    def answer_malformed(self, shape: str = "object", *, calls: int | None = None) -> None:
        """Keep nothing and answer 200, in one of the ``MALFORMED_SHAPES``."""
        if shape not in MALFORMED_SHAPES:
            raise ValueError(f"shape={shape!r} is not one of {', '.join(MALFORMED_SHAPES)}.")
        self._add_fault(InjectedFault(kind="malformed", calls=calls, shape=shape))

    def throttle(
        self, *, records_per_second: float | None = None, bytes_per_second: float | None = None
    ) -> None:
        """Give each stream a quota, with one second's worth as burst."""
        self._ask("throttle", records_per_second, bytes_per_second)

    def heal(self) -> None:
        """End every fault and the quota."""
        self._ask("heal")

    def records(self, stream: str | None = None) -> list[bytes]:
        """The accepted records, each stream's in order of arrival."""
        self._require_keep()
        return [text.encode("latin-1") for text in self._ask("records", stream)]

    def lines(self, stream: str | None = None) -> list[bytes]:
        """The records joined, as in S3, and split at line ends."""
        return b"".join(self.records(stream)).splitlines()

    def events(self, stream: str | None = None) -> list[Any]:
        """``lines``, each read as JSON."""
        return [json.loads(line) for line in self.lines(stream)]

    def calls(self) -> list[Call]:
        self._require_keep()
        return [Call(**call) for call in self._ask("calls")]

    def totals(self, stream: str | None = None) -> Totals:
        return Totals(**self._ask("totals", stream))

    def wait_for(self, lines: int, stream: str | None = None, *, timeout: float = 30.0) -> None:
        """Block until so many lines are accepted, repeats included."""
        deadline = time.monotonic() + timeout
        while (seen := self.totals(stream).lines) < lines:
            if time.monotonic() > deadline:
                raise TimeoutError(f"Firehose had {seen} of {lines} lines after {timeout} s.")
            time.sleep(0.02)

    def _require_keep(self) -> None:
        if not self._keep:
            raise RuntimeError("This double was made with keep=False. Use totals().")

    def _add_fault(self, fault: InjectedFault) -> None:
        self._ask("add_fault", fault)

    def _ask(self, control: str, *arguments: object) -> Any:
        """Call the ``FirehoseService`` method of that name, here or in the child process."""
        if self._server is not None:
            return getattr(self._server.service, control)(*arguments)
        if not self._running:
            raise RuntimeError("The Firehose double is not running. Call start() first.")
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            headers = {"X-Amz-Target": CONTROL_PREFIX + control}
            connection.request("POST", "/", json.dumps(arguments), headers)
            return json.load(connection.getresponse())
        finally:
            connection.close()
