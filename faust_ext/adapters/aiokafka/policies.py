"""Notices a topic of ours whose cleanup policy would delete records that are still needed."""

import asyncio
import contextlib
import logging
from collections.abc import Set

from aiokafka.errors import UnknownTopicOrPartitionError
from aiokafka.protocol.admin import DescribeConfigsRequest
from faust.types import TopicT

from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED, Client
from faust_ext.worker.waits import Notices, set_notice

log = logging.getLogger("faust_ext.transport.policies")

#: Kafka's number for a topic, among the resources that have settings.
TOPIC_RESOURCE = 2
_SETTING = "cleanup.policy"
_LONGEST_INTERVAL = 60.0
#: While a policy is wrong, so that health clears soon after it has been mended.
_SHORTEST_INTERVAL = 2.0


def declared_policy(topic: TopicT) -> set[str]:
    if named := (topic.config or {}).get(_SETTING):
        return _parse(named)
    flags = {"compact": topic.compacting, "delete": topic.deleting}
    return {name for name, wanted in flags.items() if wanted} or {"delete"}


def _parse(policy: str) -> set[str]:
    return {part.strip() for part in policy.split(",")} - {""}


def policy_problem(topic: str, policy: str, wanted: Set[str]) -> str | None:
    """What is wrong with the topic's ``policy``, and the command that mends it."""
    # A policy that deletes less than the declared one loses nothing.
    if _parse(policy) <= wanted:
        return None
    right = ",".join(sorted(wanted))
    return (
        f"the topic {topic} has {_SETTING}={policy}, so Kafka may delete records that are "
        "still needed. Run: kafka-configs.sh --bootstrap-server BROKER --alter --entity-type "
        f"topics --entity-name {topic} --add-config {_SETTING}="
        + (right if len(wanted) == 1 else f"[{right}]")
    )


class PolicyCheck:
    """Compares topics' cleanup policies with what the app declares, and reports in health.

    A topic may have been made by hand, by the broker on first use, or changed since.
    """

    def __init__(self, client: Client, notices: Notices, slow_seconds: float) -> None:
        self._notices = notices
        self._usual_interval = min(_LONGEST_INTERVAL, slow_seconds)
        self._client = client
        self._wanted: dict[str, set[str]] = {}
        self._added = asyncio.Event()

    def watch(self, topic: TopicT) -> None:
        self._wanted[topic.get_topic_name()] = declared_policy(topic)
        self._added.set()

    async def run(self) -> None:
        await self._added.wait()
        usual = self._usual_interval
        while True:
            self._added.clear()
            settled = False
            with contextlib.suppress(*UNANSWERED):
                settled = await self._check()
            interval = usual if settled else min(usual, _SHORTEST_INTERVAL)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._added.wait(), interval)

    async def _check(self) -> bool:
        """Whether nothing is wrong or unknown. A topic that we may not describe passes."""
        resources = [(TOPIC_RESOURCE, name, [_SETTING]) for name in self._wanted]
        try:
            reply = await self._client.ask_any(DescribeConfigsRequest(resources))
        except UNSUPPORTED:
            return True
        settled = True
        for code, _, _, topic, entries in reply.resources:
            policies = [entry[1] for entry in entries if entry[0] == _SETTING]
            if policies:
                settled &= self._judge(topic, policies[0] or "")
            else:
                settled &= code != UnknownTopicOrPartitionError.errno  # it is yet to be made
        return settled

    def _judge(self, topic: str, policy: str) -> bool:
        reason = policy_problem(topic, policy, self._wanted[topic])
        set_notice(self._notices, f"policy of {topic}", reason, log)
        return reason is None
