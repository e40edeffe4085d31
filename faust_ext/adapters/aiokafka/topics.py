"""Looks topics up and creates them. An outage is waited out, and shows in health."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from aiokafka import errors
from aiokafka.cluster import ClusterMetadata
from aiokafka.protocol.admin import CreateTopicsRequest as StockCreateTopicsRequest
from aiokafka.protocol.admin import CreateTopicsRequest_v1, CreateTopicsResponse_v2
from aiokafka.protocol.api import Request, RequestStruct
from aiokafka.protocol.metadata import MetadataRequest

from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED, Client
from faust_ext.adapters.aiokafka.error_codes import FORBIDDEN, THROTTLED
from faust_ext.adapters.aiokafka.requests import PinnedRequest
from faust_ext.worker.scope import waiting_for_output
from faust_ext.worker.waits import Waits

log = logging.getLogger("faust_ext.transport.topics")
Result = TypeVar("Result")

#: As a replication factor: the cluster's ``default.replication.factor``.
CLUSTER_DEFAULT = -1
_RETRY_SECONDS = 0.2
_CREATE_MS = 10_000


async def until_answered(
    waits: Waits, what: str, client: Client, ask: Callable[[], Awaitable[Result]]
) -> Result:
    """Ask again until Kafka answers. Each try has the limits of its connection."""
    with waits.on(what) as wait:
        while True:
            try:
                return await ask()
            except (*FORBIDDEN, errors.IllegalStateError):
                raise
            except UNANSWERED as error:
                if not wait.error:
                    log.warning("Still waiting for %s: %r", what, error)
                wait.note_error(client.last_error or type(error).__name__)
            await asyncio.sleep(_RETRY_SECONDS)


class _CreateTopicsRequest_v4(RequestStruct):  # type: ignore[misc]
    """The first version in which the replication factor may be left to the cluster."""

    API_KEY, API_VERSION = 19, 4
    RESPONSE_TYPE = CreateTopicsResponse_v2
    SCHEMA = CreateTopicsRequest_v1.SCHEMA


class _CreateWithDefaults(PinnedRequest[_CreateTopicsRequest_v4]):
    """Creates a topic with ``CLUSTER_DEFAULT`` replicas, which older versions refuse."""

    API_KEY = 19


def default_to_cluster_replication(topic: Any) -> None:
    """Faust's own default is one replica, which any broker's restart takes away."""
    app, name = topic.app, "topic_replication_factor"
    given = dict(app._default_options[1])
    if app._config_source:
        given.update(app._load_settings_from_source(app._config_source))
    was_set = name in app._prepare_compat_settings(given) or app.conf.getenv(name.upper())
    if not (topic.replicas or was_set or app.conf.topic_replication_factor != 1):
        topic.replicas = CLUSTER_DEFAULT


class NewTopic(NamedTuple):
    """A topic to create."""

    name: str
    partitions: int
    replicas: int
    config: Mapping[str, object]
    #: Whether it is an error if the topic exists.
    must_be_new: bool = False


def create_request(new: NewTopic, *, validate_only: bool = False) -> Request:
    settings = [(name, str(value)) for name, value in new.config.items()]
    fields: tuple[object, ...] = new.name, new.partitions, new.replicas, [], settings
    kind = _CreateWithDefaults if new.replicas == CLUSTER_DEFAULT else StockCreateTopicsRequest
    return kind([fields], _CREATE_MS, validate_only)


def is_passing(code: int) -> bool:
    """Whether another try may create a topic that Kafka has refused with this code."""
    return errors.for_code(code).retriable or code in (errors.NotControllerError.errno, THROTTLED)


class Topics:
    """Knows the partitions of the topics that one client writes to, and creates topics."""

    def __init__(self, waits: Waits, client: Client) -> None:
        self._waits = waits
        self._client = client
        #: As last listed, since aiokafka forgets a topic that Kafka reports an error for.
        self.partitions: dict[str, list[int]] = {}
        self._listeners: list[Callable[[str], object]] = []
        client.cluster.add_listener(self._remember)

    def add_listener(self, listener: Callable[[str], object]) -> None:
        """Have it called with the name of each topic whose partitions change."""
        self._listeners.append(listener)

    def _remember(self, cluster: ClusterMetadata) -> None:
        for topic in cluster.topics(exclude_internal_topics=False):
            listed = sorted(cluster.partitions_for_topic(topic))
            if listed and listed != self.partitions.get(topic):
                self.partitions[topic] = listed
                for listener in self._listeners:
                    listener(topic)

    async def refresh(self) -> None:
        await self._client.force_metadata_update()

    async def count_partitions(self, topic: str) -> int:
        """0 if there is no such topic. Asking for all topics does not create it."""
        client = self._client
        reply = await until_answered(
            self._waits, "Kafka's list of topics", client, lambda: client.ask_any(MetadataRequest())
        )
        return sum(len(listed[-1]) for listed in reply.topics if listed[1] == topic)

    async def follow(self, topic: str, timeout: float) -> list[int]:
        """Keep ``partitions`` up to date for this topic, and return its entry.

        Raises once Kafka has said for ``timeout`` seconds that there is no such topic.
        """
        client = self._client
        if topic in client._topics and topic in self.partitions:
            return self.partitions[topic]
        client.add_topic(topic)
        deadline = time.monotonic() + timeout
        with self._waits.on(f"the partitions of {topic}", shared=True) as wait:
            while True:
                if await client.force_metadata_update():
                    wait.note_error("Kafka has no such topic")
                else:
                    wait.note_error(client.last_error)
                    with waiting_for_output():  # an outage is no fault of the record in hand
                        while not await client.force_metadata_update():
                            wait.note_error(client.last_error)
                    deadline = time.monotonic() + timeout
                if topic in self.partitions:
                    return self.partitions[topic]
                if topic in client.cluster.unauthorized_topics:
                    raise errors.TopicAuthorizationFailedError(topic)
                if time.monotonic() >= deadline:
                    raise errors.UnknownTopicOrPartitionError(topic)
                await asyncio.sleep(_RETRY_SECONDS)

    async def create(self, new: NewTopic) -> None:
        topic = new.name
        exists = topic in self._client.cluster.topics() or await self.count_partitions(topic)
        if exists and not new.must_be_new:
            return
        log.info("Creating the topic %r", topic)
        code, message = await until_answered(
            self._waits, f"Kafka to create {topic}", self._client, lambda: self._try_to_create(new)
        )
        error = errors.for_code(code)
        if new.replicas == CLUSTER_DEFAULT and error is errors.InvalidReplicationFactorError:
            log.warning("%s gets one replica, not the cluster's default: %s", topic, message)
            await self.create(new._replace(replicas=1))
        elif code and (new.must_be_new or error is not errors.TopicAlreadyExistsError):
            raise error(f"Cannot create topic: {topic} ({code}): {message}")
        await self.refresh()

    async def _try_to_create(self, new: NewTopic) -> tuple[int, str]:
        """Kafka's error code and message. Raises where another try may fare better."""
        client = self._client
        if not await client.force_metadata_update() or client.cluster.controller is None:
            raise errors.NotControllerError
        try:
            reply = await client.send(client.cluster.controller.nodeId, create_request(new))
        except UNSUPPORTED:
            if new.replicas != CLUSTER_DEFAULT:
                return errors.UnsupportedVersionError.errno, "the broker cannot create topics"
            return errors.InvalidReplicationFactorError.errno, "that takes Kafka 2.4"
        _, code, *message = reply.topic_errors[0]
        if is_passing(code):
            raise errors.for_code(code)
        return code, "".join(filter(None, message))
