"""The engine's ports, for a Faust app."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from aiokafka.errors import KafkaError
from faust.types import TP, AppT, ChannelT, TopicT

from faust_ext.adapters.faust.decoding import ChannelDecoder, TopicDecoder
from faust_ext.adapters.faust.events import current_event_variable, follow_executors
from faust_ext.adapters.faust.observers import StageSensors
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.core.scheduling.job import Decoder
from faust_ext.core.transactions.writes import Write
from faust_ext.engine.stage import Stage
from faust_ext.worker.kafka import Headers, WriteCallback


class ChannelSource:
    """A Faust topic or in-memory channel, as a stage's ``Source``."""

    def __init__(self, app: AppT, channel: ChannelT[Any]) -> None:
        self._app = app
        self.channel = channel

    @property
    def topics(self) -> Sequence[str]:
        return self.channel.topics if isinstance(self.channel, TopicT) else ()

    def empty(self) -> bool:
        return self.channel.empty()

    def decoder(self, tp: TP) -> Decoder:
        if isinstance(self.channel, TopicT):
            return TopicDecoder(self._app, self.channel, tp)
        return ChannelDecoder(self._app, tp)


def channel_of(stage: Stage) -> ChannelT[Any]:
    """The Faust topic or channel that a stage reads."""
    assert isinstance(stage.source, ChannelSource)
    return stage.source.channel


def topic_of(stage: Stage) -> TopicT:
    """The same, for a stage that is known to read Kafka."""
    topic = channel_of(stage)
    assert isinstance(topic, TopicT)
    return topic


class AppHost:
    """A Faust app, as the ``Host`` of its stages."""

    current_event: ContextVar[object] = current_event_variable

    def __init__(self, app: Any) -> None:
        #: Its consumer and producer are ours, and are made only when first used.
        self._app = app

    def observers(self, stage: str) -> StageSensors:
        return StageSensors(self._app, stage)

    def reread(self, tp: TP, stage: str) -> None:
        self._app.consumer.assignments.reread(tp, stage)

    def share_of(self, topics: Sequence[str]) -> float:
        consumer = self._app.consumer
        own = [tp for tp in consumer.assignments.assigned if tp.topic in topics]
        total = 0
        for topic in topics:
            # The group's leader may know of new partitions before this worker's metadata does.
            at_least = max((tp.partition + 1 for tp in own if tp.topic == topic), default=0)
            total += max(at_least, consumer.group.count_partitions(topic))
        return len(own) / max(1, total)

    def watch_executors(self) -> Callable[[], None]:
        return follow_executors()

    def make_write(
        self, topic: str, key: bytes | None, value: bytes | None, headers: Headers
    ) -> Write:
        writer: RecordWriter = self._app.producer.record_writer
        return writer.make_write(topic, writer.partition_for(topic, key), key, value, headers)

    def write_dead_letter(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        callback: WriteCallback,
    ) -> None:
        writer: RecordWriter = self._app.producer.record_writer
        try:
            partition = writer.partition_for(topic, key)
            writer.send(topic, partition, key, value, headers, callback, fenced=True)
        except KafkaError as error:
            callback.refused(error)
