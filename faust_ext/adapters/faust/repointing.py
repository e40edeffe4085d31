"""Moves an app that has not started to another broker or event loop, for tests and ``ext dev``."""

import asyncio
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from faust.exceptions import AlreadyConfiguredWarning

from faust_ext.adapters.aiokafka.topics import NewTopic, Topics
from faust_ext.adapters.faust.producer import Producer


def follow_running_loop(app: Any) -> None:
    """Untie an app that has not started from an earlier test's event loop."""
    loop = asyncio.get_running_loop()
    if not app.started:
        app.loop = loop
        if isinstance(app._producer, Producer) and app._producer.loop is not loop:
            app._producer = None


def has_started_producer(app: Any) -> bool:
    return isinstance(app._producer, Producer) and app._producer.started


async def close_producer(app: Any) -> None:
    """Unless it is a running app's. The next send connects afresh."""
    if has_started_producer(app) and not app.started:
        await app._producer.stop()
        app._producer = None


def repoint(app: Any, settings: Mapping[str, Any], create: Callable[[str, int], None]) -> None:
    """Give an app that has not started another broker, with no credentials.

    ``settings`` beat the app's own. ``create`` stands in for Kafka's CreateTopics request.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AlreadyConfiguredWarning)
        for name, value in settings.items():
            setattr(app.conf, name, value)
    app.conf.__dict__.update(_broker_credentials=None, _ssl_context=None)
    # Defining an agent makes the transport, and any of these keeps the address that it saw.
    app.transport.url = app.conf.broker_consumer
    app._producer = app._consumer = app._producer_transport = None
    _create_topics_with(app, create)


def _create_topics_with(app: Any, create: Callable[[str, int], None]) -> None:
    stock = app._new_producer

    async def for_producer(topics: Topics, new: NewTopic) -> None:
        create(new.name, new.partitions)
        await topics.refresh()

    def new_producer() -> Producer:
        producer: Producer = stock()
        producer.create_topics_with(for_producer)
        producer.do_without_transactions()
        return producer

    async def for_consumer(
        owner: object, client: object, topic: str, partitions: int, *args: object, **kwargs: object
    ) -> None:
        create(topic, partitions)

    app._new_producer = new_producer
    app.transport._create_topic = for_consumer  # where app.consumer.create_topic() ends
