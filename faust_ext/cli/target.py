"""The app that a command acts on, and the way to its Kafka."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from faust.types import TP, AppT

from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.adapters.aiokafka.group import connection_options


class CommandError(Exception):
    """A command cannot go on. The message gives the cause and the remedy."""


@dataclass(frozen=True)
class Target:
    """The app that a command acts on: its group, its topics and how to reach its brokers."""

    app: AppT
    #: ``host:port``, reached in plain text, in place of the app's own brokers.
    broker: str | None = None

    @property
    def group(self) -> str:
        return str(self.app.conf.id)

    @property
    def declared_topics(self) -> set[str]:
        """What the agents read. Their repartition topics are known only once they have run."""
        return {name for agent in self.app.agents.values() for name in agent.get_topic_names()}

    def connect(self) -> Admin:
        conf: Any = self.app.conf  # Faust types its partitioner as if it were a method
        producer: dict[str, object] = {
            "max_request_size": max(conf.producer_max_request_size, 1024 * 1024)
        }
        if (partitioner := conf.producer_partitioner) is not None:
            producer["partitioner"] = partitioner
        options = {"bootstrap_servers": self.broker} if self.broker else None
        return Admin(options or connection_options(self.app), producer)


def partitions_of(topic: str, topics: Mapping[str, list[TP]]) -> list[TP]:
    if topic not in topics:
        close = difflib.get_close_matches(topic, topics, n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else "Check its name, or create it."
        raise CommandError(f"Kafka has no topic {topic!r}. {remedy}")
    return topics[topic]
