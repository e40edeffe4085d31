"""The app that a command acts on, and the way to its Kafka."""

import asyncio
import contextlib
import difflib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

from aiokafka import errors
from faust.types import TP, AppT

from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.adapters.aiokafka.connections import UNANSWERED
from faust_ext.adapters.aiokafka.diagnosis import Options
from faust_ext.adapters.aiokafka.group import connection_options
from faust_ext.adapters.aiokafka.survey import Survey
from faust_ext.cli.remedies import describe_advertised, describe_hidden, describe_unreachable

_DIAGNOSIS_SECONDS = 5.0
#: How aiokafka reports a broker that it could not use, whatever the reason.
_NO_CONNECTION = (
    errors.KafkaConnectionError,
    errors.NodeNotReadyError,
    errors.RequestTimedOutError,
    errors.KafkaTimeoutError,
    asyncio.TimeoutError,
)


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

    def connection_options(self) -> Options:
        return {"bootstrap_servers": self.broker} if self.broker else connection_options(self.app)

    @contextlib.asynccontextmanager
    async def connect(self, timeout: float | None = None) -> AsyncIterator[Admin]:
        """If a broker cannot be used, raises a ``CommandError`` that says why.

        ``timeout`` is the seconds to wait for each answer.
        """
        connected = False
        try:
            async with self._admin(timeout) as admin:
                connected = True
                yield admin
        except Exception as error:
            suspect = not connected or isinstance(error, _NO_CONNECTION)
            if suspect and (problem := await self._diagnose(timeout or _DIAGNOSIS_SECONDS)):
                raise CommandError(problem) from error
            raise

    async def _diagnose(self, timeout: float) -> str | None:
        with contextlib.suppress(*UNANSWERED):
            async with Survey(self.connection_options(), timeout) as survey:
                for node, failure in survey.bad_brokers.items():
                    return describe_advertised(node, failure)
                if survey.bad_addresses and not survey.connected:
                    return describe_unreachable(survey.bad_addresses[0])
        return None

    def _admin(self, timeout: float | None) -> Admin:
        conf: Any = self.app.conf  # Faust types its partitioner as if it were a method
        producer: dict[str, object] = {
            "max_request_size": max(conf.producer_max_request_size, 1024 * 1024)
        }
        if (partitioner := conf.producer_partitioner) is not None:
            producer["partitioner"] = partitioner
        return Admin(self.connection_options(), producer, timeout=timeout)


def partitions_of(topic: str, topics: Mapping[str, list[TP]]) -> list[TP]:
    if topic not in topics:
        close = difflib.get_close_matches(topic, topics, n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else "Check its name, or create it."
        raise CommandError(f"Kafka has no topic {topic!r}. {remedy}")
    return topics[topic]


async def refuse_hidden(admin: Admin, *topics: str) -> None:
    """Kafka leaves a topic that we may not describe out of its answers, as if it did not exist."""
    if hidden := await admin.hidden(topics):
        raise CommandError(describe_hidden(hidden[0]))
