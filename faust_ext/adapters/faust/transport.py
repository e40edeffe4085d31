"""Gives one app our transport. No class of Faust's is changed."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from faust.agents.models import ReqRepResponse
from faust.transport.conductor import Conductor as FaustConductor
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import Service

from faust_ext.adapters.aiokafka.topics import default_to_cluster_replication
from faust_ext.adapters.faust.agents.ports import topic_of
from faust_ext.adapters.faust.consumer import Consumer
from faust_ext.adapters.faust.producer import Producer
from faust_ext.engine.engine import Engine
from faust_ext.errors import ConfigurationError
from faust_ext.worker.state import Worker

#: Topics that are added within this time of each other cause one rebalance between them.
_GATHER_SECONDS = 0.5


class Conductor(FaustConductor):
    """Subscribes to the topics of ``@ext.agent``s too, but never sees their records.

    Faust subscribes to a topic that is added later only after 45 s, or never if a rebalance is
    under way, and gives a new agent on an old topic nothing until the next rebalance.
    """

    def __init__(self, app: Any, *, worker: Worker, engine: Engine, **kwargs: Any) -> None:
        super().__init__(app, **kwargs)
        self._worker = worker
        self._engine = engine
        #: None until the first subscription, which takes in everything that there is by then.
        self._subscribed: set[str] | None = None
        self._changed = asyncio.Event()

    def agent_started(self, topics: Iterable[str]) -> None:
        if self._subscribed is None:
            return
        self._changed.set()
        consumer = started_consumer(self.app)
        if consumer and consumer.assignments.membership and not self._subscribed.isdisjoint(topics):
            # Partitions get their readers at an assignment. Until then the other agents must not
            # move on, or the new one would miss what is sent from now on.
            consumer.halt_and_rejoin()

    def add(self, topic: Any) -> None:
        if topic.internal:  # such as a plain agent's repartition topic, which is made next
            default_to_cluster_replication(topic)
        if self.app.client_only:
            super().add(topic)
        # Faust adds the reply topic twice. Nothing reads the first, so no reply would be acked.
        elif topic.is_iterator or topic.value_type is not ReqRepResponse:
            if self._subscribed is None:
                super().add(topic)
            else:
                self._topics.add(topic)
                self._changed.set()

    async def on_partitions_assigned(self, assigned: set[TP]) -> None:
        # Faust forgets an isolated partition's channel when its actor crashes, and restarts the
        # actor on that channel all the same.
        app: Any = self.app
        for agent in app.agents.values():
            self._topics |= {each.stream.channel for each in agent._actor_by_partition.values()}
        for channel in list(self._topics):
            if not (channel.active_partitions or set()) <= assigned:
                self._topics.discard(channel)
        await super().on_partitions_assigned(assigned)

    @Service.task
    async def _follow_changes(self) -> None:
        app: Any = self.app
        while not await self.wait_for_stopped(self._changed.wait()):
            await self.sleep(_GATHER_SECONDS)
            if app.rebalancing or self._worker.ending:
                continue
            self._changed.clear()
            before = self._subscribed
            if (topics := await self._update_indices()) != before:
                await app.consumer.subscribe(topics)

    async def _update_indices(self) -> Iterable[str]:
        self._subscribed = self._subscribed or set()
        topics = set(await super()._update_indices())
        app: Any = self.app
        for stage in list(self._engine.stages):
            if stage.topics and topic_of(stage).internal:
                await topic_of(stage).maybe_declare()
            topics.update(stage.topics)
        for agent in app.agents.values():
            # It has no channel while it has no partition, and would then never get one again.
            if agent.isolated_partitions and agent.started:
                topics.update(agent.get_topic_names())
        self._subscribed = topics
        return topics


class Transport(driver.Transport):
    """Faust's aiokafka transport, which makes our consumer, producer and conductor instead."""

    def __init__(
        self,
        app: Any,
        make_consumer: Callable[..., Consumer],
        make_producer: Callable[..., Producer],
        make_conductor: Callable[..., Conductor],
    ) -> None:
        super().__init__(app.conf.broker_consumer, app)
        self._make_consumer = make_consumer
        self._make_producer = make_producer
        self._make_conductor = make_conductor

    def create_consumer(self, callback: object, **kwargs: Any) -> Consumer:
        return self._make_consumer(self, callback=callback, loop=self.loop, **kwargs)

    def create_producer(self, **kwargs: Any) -> Producer:
        return self._make_producer(self, **kwargs)

    def create_conductor(self, **kwargs: Any) -> Conductor:
        return self._make_conductor(self.app, **kwargs)


def check_untouched(app: Any) -> None:
    if app.agents or app._transport is not None:
        early = f"the agent {next(iter(app.agents))!r}" if app.agents else "the app's transport"
        raise ConfigurationError(
            f"faust_ext.install(app) came after {early} was made, too late to take over "
            "fetching and commits. Call it straight after faust.App(...)."
        )


def use_transport(app: Any, make_transport: Callable[[], Transport]) -> None:
    """Faust makes its transport when it first needs one, so the app can still be configured."""
    app._new_transport = make_transport
    app.in_transaction = False  # which keeps Faust's own transactions, one for each partition, off


def started_consumer(app: Any) -> Consumer | None:
    """The app's consumer, if it is a worker's and has connected."""
    consumer: Consumer | None = app._consumer
    if consumer is None or app.client_only or consumer._thread._consumer is None:
        return None
    return consumer if consumer._thread._consumer._coordinator is not None else None


def before_stop(service: Any, wind_down: Callable[[], Awaitable[None]]) -> None:
    """Run ``wind_down`` first when the app or its producer stops, while that still works."""
    stock = service.on_stop

    async def on_stop() -> None:
        await wind_down()
        await stock()

    service.on_stop = on_stop
