"""A Kafka broker inside this process: librdkafka's mock cluster, from the confluent-kafka wheel.

The wheel's Python API can start one but not create its topics, so this calls the C API.
"""

from __future__ import annotations

import ctypes
import functools
import re
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

_PRODUCER = 0
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_MAX_PARTITIONS = 1024

#: The result type and argument types of each C function.
_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "rd_kafka_conf_new": (c_void_p, []),
    "rd_kafka_conf_set": (c_int, [c_void_p, c_char_p, c_char_p, c_char_p, c_size_t]),
    "rd_kafka_new": (c_void_p, [c_int, c_void_p, c_char_p, c_size_t]),
    "rd_kafka_destroy": (None, [c_void_p]),
    "rd_kafka_err2str": (c_char_p, [c_int]),
    "rd_kafka_mock_cluster_new": (c_void_p, [c_void_p, c_int]),
    "rd_kafka_mock_cluster_destroy": (None, [c_void_p]),
    "rd_kafka_mock_cluster_bootstraps": (c_char_p, [c_void_p]),
    "rd_kafka_mock_group_initial_rebalance_delay_ms": (None, [c_void_p, c_int]),
    "rd_kafka_mock_topic_create": (c_int, [c_void_p, c_char_p, c_int, c_int]),
}


@functools.cache
def _librdkafka() -> ctypes.CDLL:
    try:
        from confluent_kafka import cimpl
    except ImportError as error:
        raise ImportError(
            "EmbeddedBroker needs confluent-kafka. Install faust_ext with its 'testing' extra."
        ) from error
    # Looking a symbol up in the extension module also searches the library it is linked to.
    library = ctypes.CDLL(cimpl.__file__)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class EmbeddedBroker:
    """A broker on a free loopback port, which other processes can use too; a context manager.

    It speaks Kafka's protocol and keeps records in memory. Unlike Kafka it never compacts,
    and drops a partition's oldest records beyond `RETAINED_BYTES` or `RETAINED_BATCHES`.
    A topic that `create_topic` has not made appears on first use with `DEFAULT_PARTITIONS`.
    Groups of more than one member are unreliable on it.
    """

    DEFAULT_PARTITIONS = 4
    RETAINED_BYTES = 5 * 1024 * 1024
    RETAINED_BATCHES = 100_000
    #: How far a producer may safely be ahead of the commits. Whole batches are dropped, so this
    #: leaves room for one that is partly committed.
    SAFE_BYTES_AHEAD = RETAINED_BYTES - 1536 * 1024

    def __init__(self) -> None:
        self._library = _librdkafka()
        self._client: int | None = None
        self._cluster: int | None = None

    def __enter__(self) -> EmbeddedBroker:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._cluster:
            raise RuntimeError(f"This EmbeddedBroker is already running, at {self.address}.")
        library, error = self._library, ctypes.create_string_buffer(512)
        config = library.rd_kafka_conf_new()
        # The client only hosts the cluster, and would remark that it has no broker to talk to.
        library.rd_kafka_conf_set(config, b"log_level", b"3", error, len(error))
        self._client = library.rd_kafka_new(_PRODUCER, config, error, len(error))
        self._cluster = self._client and library.rd_kafka_mock_cluster_new(self._client, 1)
        if not self._cluster:
            self.stop()
            reason = error.value.decode() or "it could not listen on 127.0.0.1"
            raise OSError(f"The embedded broker did not start: {reason}")
        library.rd_kafka_mock_group_initial_rebalance_delay_ms(self._cluster, 0)

    def stop(self) -> None:
        """Stop, and forget every record. Does nothing if it is not running."""
        if self._cluster:
            self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        if self._client:
            self._library.rd_kafka_destroy(self._client)
        self._cluster = self._client = None

    @property
    def address(self) -> str:
        """`host:port`"""
        address: bytes = self._library.rd_kafka_mock_cluster_bootstraps(self._running())
        return address.decode()

    @property
    def faust_settings(self) -> dict[str, Any]:
        """Keywords for `faust.App`: this broker has no CreateTopics request."""
        return {
            "broker": f"kafka://{self.address}",
            "topic_allow_declare": False,
            "topic_disable_leader": True,
            "topic_partitions": self.DEFAULT_PARTITIONS,
        }

    def create_topic(self, name: str, *, partitions: int = DEFAULT_PARTITIONS) -> None:
        """Create a topic, before any client has used it."""
        if not _TOPIC_NAME.fullmatch(name):
            raise ValueError(
                f"{name!r} is no topic name: use 1 to 249 letters, digits, '.', '_' or '-'."
            )
        if not 1 <= partitions <= _MAX_PARTITIONS:
            raise ValueError(f"partitions={partitions!r}: choose from 1 to {_MAX_PARTITIONS}.")
        library = self._library
        if code := library.rd_kafka_mock_topic_create(
            self._running(), name.encode(), partitions, 1
        ):
            reason = library.rd_kafka_err2str(code).decode()
            raise ValueError(f"Cannot create the topic {name!r}: {reason}")

    def _running(self) -> int:
        if not self._cluster:
            raise RuntimeError("This EmbeddedBroker is not running: use `with`, or call start().")
        return self._cluster
