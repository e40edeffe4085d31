"""Feed records to an app, wait until they are done, and look at what came out."""

import asyncio
import contextlib
import json
import tempfile
import warnings
from collections import Counter
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import TimeoutError as FutureTimeout
from dataclasses import KW_ONLY, dataclass
from typing import IO, Any

from aiokafka import AIOKafkaProducer
from faust.utils.json import dumps

from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.common.checks import is_count
from faust_ext.loading.jsonlines import Line
from faust_ext.loading.load import RecordMetadata, load
from faust_ext.monitoring.status_text import worker_report
from faust_ext.sinks.keyed import GivenHeaders, header_list
from faust_ext.testing.broker import EmbeddedBroker
from faust_ext.testing.firehose import FirehoseDouble
from faust_ext.testing.sandbox import NO_TRANSACTIONS, Sandbox, WorkerExited

_LOG_LINES_SHOWN = 40


@dataclass(frozen=True)
class Input:
    """One record for ``run_app``, where a ``(key, value)`` pair cannot say enough."""

    key: str | bytes | None
    value: object
    _: KW_ONLY
    headers: GivenHeaders = ()
    #: None leaves it to the key.
    partition: int | None = None


Inputs = Mapping[str, Iterable[tuple[str | bytes | None, object] | Input]]


class StillWaiting(TimeoutError):
    """Some records were not done in time. The message says which, and why."""


@dataclass(frozen=True)
class TopicRecord:
    """One record that a topic held when the run ended."""

    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes | None]

    def json(self) -> Any:
        return None if self.value is None else json.loads(self.value)


@dataclass(frozen=True)
class Results:
    """What a run left in Firehose and Kafka, and what its worker logged."""

    #: The lines that each Firehose stream accepted, in order of arrival.
    streams: dict[str, list[bytes]]
    #: What each topic holds, by partition and offset; None if the broker has dropped some.
    topics: dict[str, list[TopicRecord] | None]
    log: str

    def events(self, stream: str) -> list[Any]:
        """The stream's lines, each read as JSON."""
        if stream not in self.streams:
            raise KeyError(f"No sink fed the stream {stream!r}. There are {list(self.streams)}.")
        return [json.loads(line) for line in self.streams[stream]]

    def records(self, topic: str) -> list[TopicRecord]:
        if topic not in self.topics:
            raise KeyError(f"Nothing used the topic {topic!r}. There are {sorted(self.topics)}.")
        if (records := self.topics[topic]) is None:
            raise LookupError(f"{topic!r} outgrew the embedded broker. Feed fewer records.")
        return records


def run_app(
    app: str,
    inputs: Inputs,
    *,
    timeout: float = 60.0,
    settings: Mapping[str, object] | None = None,
    broker: EmbeddedBroker | None = None,
    firehose: FirehoseDouble | None = None,
) -> Results:
    """Start a worker, send it ``inputs``, and return once they and all they led to are done.

    Args:
        app: What ``faust -A`` takes, such as ``"orders"`` or ``"shop.main:app"``. It is imported
            in a child process, which sees this one's environment but not its patches.
        inputs: ``(key, value)`` pairs by topic. Bytes go as they are, text keys as UTF-8,
            ``None`` as null, and other values, Faust models included, as JSON. An ``Input``
            in place of a pair can have headers and a partition.
        timeout: Seconds, the worker's start included, before ``StillWaiting`` is raised.
        settings: Faust settings that beat the app's own.
        broker: A running broker; by default, a new one.
        firehose: A running double, perhaps with faults set; by default, a new one.

    Raises ``WorkerExited``, with the end of its log, if the worker dies or surrenders.
    """
    if not isinstance(app, str):
        raise TypeError(f"app is {app!r}. Give its name, as for `faust -A`: 'module:app'.")
    with contextlib.ExitStack() as stack:
        broker = broker or stack.enter_context(EmbeddedBroker())
        firehose = firehose or stack.enter_context(FirehoseDouble())
        log = stack.enter_context(tempfile.TemporaryFile("a+b"))
        # The caller may be running an event loop of its own.
        thread = stack.enter_context(ThreadPoolExecutor(1))
        sandbox = stack.enter_context(Sandbox(app, broker, firehose, settings=settings, log=log))
        try:
            thread.submit(
                asyncio.run, asyncio.wait_for(_send_and_wait(sandbox, inputs), timeout)
            ).result()
            sandbox.stop()
        except WorkerExited as error:
            raise WorkerExited(f"{error}{_log_tail(log)}") from None
        except (asyncio.TimeoutError, FutureTimeout):
            status = sandbox.status
            state = "\n".join(worker_report(status)) if status else "The app has not started."
            raise StillWaiting(f"Not done after {timeout:g} s.\n{state}{_log_tail(log)}") from None
        if sandbox.status and sandbox.status["exactly_once"]:
            warnings.warn(NO_TRANSACTIONS, stacklevel=2)
        streams = {call.stream for call in firehose.calls()} | _declared_streams(sandbox)
        topics = thread.submit(asyncio.run, _read_topics(sandbox.connect())).result()
        return Results(
            {name: firehose.lines(name) for name in sorted(streams)}, topics, _log_text(log)
        )


async def _send_and_wait(sandbox: Sandbox, inputs: Inputs) -> None:
    read = Counter(row["topic"] for row in (await sandbox.wait_ready())["partitions"])
    if unread := sorted(inputs.keys() - read):
        raise ValueError(f"No agent reads {unread}. The app reads {sorted(read)}.")
    async with sandbox.connect() as admin:
        for topic, records in inputs.items():
            producer = _InputProducer(await admin.producer())
            lines = _lines(records, read[topic])
            await load(lines, producer, topic, pace=sandbox.pace(admin, topic))
        await sandbox.wait_done(admin)


class _Value(bytes):
    """A value on its way through the loader, which knows only keys and bytes."""

    is_null: bool
    headers: list[tuple[str, bytes | None]]
    to_partition: int | None


class _InputProducer:
    """Wraps a producer, to send each ``_Value`` with all that it carries."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        self._producer = producer

    async def send(
        self, topic: str, *, key: bytes | None, value: bytes
    ) -> Awaitable[RecordMetadata]:
        assert isinstance(value, _Value)
        data = None if value.is_null else bytes(value)
        future: Awaitable[RecordMetadata] = await self._producer.send(
            topic, key=key, value=data, headers=value.headers, partition=value.to_partition
        )
        return future


def _lines(records: Iterable[object], partitions: int) -> Iterator[Line]:
    for number, record in enumerate(records, 1):
        given = _as_input(number, record)
        if given.partition is not None and not is_count(
            given.partition, least=0, most=partitions - 1
        ):
            raise ValueError(
                f"Record {number} has partition={given.partition!r}. Give one from 0 to "
                f"{partitions - 1}, or declare the topic with more partitions."
            )
        value = b"" if given.value is None else given.value
        data = _Value(value if isinstance(value, bytes) else _as_bytes(dumps(value)))
        data.is_null, data.to_partition = given.value is None, given.partition
        data.headers = header_list(given.headers)
        yield Line(number, None if given.key is None else _as_bytes(given.key), data, given.value)


def _as_input(number: int, record: object) -> Input:
    match record:
        case Input(str() | bytes() | None as key, value) | (str() | bytes() | None as key, value):
            if key is not None or value is not None:
                return record if isinstance(record, Input) else Input(key, value)
    raise ValueError(
        f"Record {number} is {record!r:.200}. Give a (key, value) pair, not both "
        "None, whose key is text, bytes or None."
    )


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _declared_streams(sandbox: Sandbox) -> set[str]:
    sinks = sandbox.status["sinks"] if sandbox.status else []
    return {name for sink in sinks for name in sink["streams"]}


async def _read_topics(admin: Admin) -> dict[str, list[TopicRecord] | None]:
    topics: dict[str, list[TopicRecord] | None] = {}
    async with admin:
        for name, partitions in (await admin.topics()).items():
            spans = await admin.spans(partitions)
            found = [
                TopicRecord(r.partition, r.offset, r.key, r.value, dict(r.headers))
                for tp, span in spans.items()
                async for records in admin.read(tp, span)
                for r in records
            ]
            topics[name] = None if any(span.start for span in spans.values()) else found
    return topics


def _log_text(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace")


def _log_tail(log: IO[bytes]) -> str:
    lines = _log_text(log).splitlines()[-_LOG_LINES_SHOWN:]
    return "\n\nThe worker's log ends:\n" + "\n".join(lines) if lines else ""
