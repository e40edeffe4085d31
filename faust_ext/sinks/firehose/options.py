"""The options of a ``FirehoseSink``, checked."""

import concurrent.futures
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard
from urllib.parse import urlsplit

from faust_ext.common.checks import as_seconds, is_count, is_plain_function, is_seconds
from faust_ext.errors import ConfigurationError
from faust_ext.sinks.firehose.encoding import Serializer
from faust_ext.sinks.firehose.limits import STREAM_NAME
from faust_ext.sinks.sink import ON_REJECT_CHOICES, OnReject, is_on_reject

if TYPE_CHECKING:
    import boto3
    from mypy_boto3_firehose import FirehoseClient as BotoClient


@dataclass(frozen=True)
class Options:
    """The arguments of ``FirehoseSink``, which describes them. A bad one is refused at once."""

    stream_name: str | Callable[[Any], str]
    executor: concurrent.futures.Executor | None
    max_in_flight: int
    linger: float
    region_name: str | None
    endpoint_url: str | None
    session: "boto3.Session | None"
    client: "BotoClient | None"
    serializer: Serializer | None
    delimiter: bytes
    pack: bool
    on_reject: OnReject
    max_buffered_records: int
    max_buffered_bytes: int
    call_timeout: float
    refusal_timeout: float
    max_streams: int
    name: str | None

    def __post_init__(self) -> None:
        stream = self.stream_name
        if not (is_stream_name(stream) or is_plain_function(stream)):
            self._refuse(
                "stream_name",
                "the name, not the ARN: 1 to 64 of a-z A-Z 0-9 _ . -, or a function, not async, "
                "from a value to such a name",
            )
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            self._refuse("name", "a text that is not empty")
        self._check_numbers()
        self._check_executor()
        self._check_connection()
        self._check_encoding()

    def _refuse(self, option: str, wanted: str) -> NoReturn:
        raise ConfigurationError(
            f"FirehoseSink cannot use {option}={getattr(self, option)!r}. Pass {wanted}."
        )

    def _check_numbers(self) -> None:
        for option in (
            "max_in_flight",
            "max_buffered_records",
            "max_buffered_bytes",
            "max_streams",
        ):
            if not is_count(getattr(self, option)):
                self._refuse(option, "a whole number, 1 or more")
        if self.max_in_flight > 256:
            self._refuse("max_in_flight", "256 or fewer: each call in flight takes a thread")
        for option in ("linger", "call_timeout", "refusal_timeout"):
            seconds = as_seconds(getattr(self, option))
            if not is_seconds(seconds, zero=True):
                self._refuse(option, "a finite number of seconds, not negative")
            object.__setattr__(self, option, seconds)
        if self.call_timeout == 0:
            self._refuse("call_timeout", "more than 0 seconds")

    def _check_executor(self) -> None:
        isolated = (
            concurrent.futures.ProcessPoolExecutor,
            getattr(concurrent.futures, "InterpreterPoolExecutor", ()),
        )
        if isinstance(self.executor, isolated):
            self._refuse(
                "executor",
                "a thread pool: a boto3 client cannot be sent to another process, and the "
                "calls wait on the network, not on the CPU",
            )
        if not isinstance(self.executor, concurrent.futures.Executor | None):
            self._refuse("executor", "a thread-based concurrent.futures.Executor, or None")

    def _check_connection(self) -> None:
        if self.client is not None:
            put = getattr(self.client, "put_record_batch", None)
            if not is_plain_function(put) or hasattr(self.client, "__aenter__"):
                self._refuse("client", "a boto3 Firehose client, which is synchronous")
            for option in ("session", "region_name", "endpoint_url"):
                if getattr(self, option) is not None:
                    raise ConfigurationError(
                        f"FirehoseSink was given both client= and {option}=, but a client "
                        "has its own. Leave one of them out."
                    )
        if self.session is not None and not hasattr(self.session, "client"):
            self._refuse("session", "a boto3.Session")
        if self.region_name is not None and not (
            isinstance(self.region_name, str) and re.fullmatch(r"[\w-]+", self.region_name)
        ):
            self._refuse("region_name", "a region such as 'eu-west-1'")
        if self.endpoint_url is not None and not _is_http_url(self.endpoint_url):
            self._refuse("endpoint_url", "a URL that starts with https:// or http://")

    def _check_encoding(self) -> None:
        if self.serializer is not None and not is_plain_function(self.serializer):
            self._refuse("serializer", "a function, not async, from a value to bytes or str")
        if not isinstance(self.delimiter, bytes):
            self._refuse("delimiter", "bytes or str; b'' for none")
        if not isinstance(self.pack, bool):
            self._refuse("pack", "True or False")
        if not is_on_reject(self.on_reject):
            self._refuse("on_reject", ON_REJECT_CHOICES)


def is_stream_name(name: object) -> TypeGuard[str]:
    return isinstance(name, str) and re.fullmatch(STREAM_NAME, name) is not None


def _is_http_url(url: object) -> bool:
    try:
        parts = urlsplit(str(url))
    except ValueError:
        return False
    return isinstance(url, str) and parts.scheme in ("http", "https") and bool(parts.hostname)
