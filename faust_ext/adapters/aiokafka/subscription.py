"""Sees to it that every partition of every subscribed topic has an owner in the group.

Only the group's leader looks for new topics and partitions, once in five minutes, and after a
static leader's restart nobody does.
"""

import asyncio
import contextlib
import logging
import time
from typing import Any

from aiokafka import errors
from aiokafka.protocol.metadata import MetadataRequest
from faust.types import TP

from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED
from faust_ext.adapters.aiokafka.group import GroupClient
from faust_ext.adapters.aiokafka.peers import owned_in_group
from faust_ext.adapters.aiokafka.session import Session
from faust_ext.common.backoff import backoff_delay
from faust_ext.consumer.ports import Membership
from faust_ext.worker.waits import Notices, set_notice

log = logging.getLogger("faust_ext.transport.subscription")

#: Between checks: while all is well, and while something is wrong or unknown.
_USUAL_SECONDS, _RECHECK_SECONDS = 5.0, 1.0
#: Between rebalances that did not help, since each one stops the whole group.
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0
_NAMES_SHOWN = 5
_HIDDEN = errors.TopicAuthorizationFailedError.errno


class SubscriptionWatch:
    """Reports missing topics in health, and forces a rebalance for partitions without an owner.

    Either must be seen twice in a row, since topics and assignments take a moment to make.
    """

    def __init__(self, notices: Notices, group: GroupClient, session: Session) -> None:
        self._notices = notices
        self._group = group
        self._session = session
        self._owned: tuple[Membership, set[TP]] | None = None
        self._missing: dict[str, int] = {}
        self._unowned: set[TP] = set()
        #: Rebalances forced since every partition last had an owner, and when the next may be.
        self._rebalances, self._next_rebalance = 0, 0.0

    async def run(self) -> None:
        interval = _RECHECK_SECONDS
        while True:
            await asyncio.sleep(interval)
            # An outage shows in health already, through fetches and commits.
            with contextlib.suppress(*UNANSWERED):
                missing, unowned = await self._group.call(self._look())
                self._report_missing(missing)
                if unowned is not None:
                    self._report_unowned(unowned)
                interval = _RECHECK_SECONDS if missing or unowned != set() else _USUAL_SECONDS

    async def _look(self) -> tuple[dict[str, int], set[TP] | None]:
        """The missing topics with Kafka's error codes, and the partitions without an owner.

        The latter is None during a rebalance. It runs on the consumer thread.
        """
        coordinator = self._group.coordinator
        client, topics = coordinator._client, list(coordinator._subscription.topics)
        if not topics:
            return {}, set()
        reply = await client.ask_any(MetadataRequest(topics, allow_auto_topic_creation=False))
        missing = dict.fromkeys(topics, errors.UnknownTopicOrPartitionError.errno)
        listed: set[TP] = set()
        for code, topic, *_, partitions in reply.topics:
            listed.update(TP(topic, partition[1]) for partition in partitions)
            if not partitions:
                missing[topic] = code
                continue
            missing.pop(topic, None)
            if len(partitions) != len(client.cluster.partitions_for_topic(topic) or ()):
                client.force_metadata_update()  # if this member leads, it then rebalances
        owned = await self._owned_in_group(coordinator, listed)
        return missing, None if owned is None else listed - owned

    async def _owned_in_group(self, coordinator: Any, listed: set[TP]) -> set[TP] | None:
        membership, subscription = self._group.membership, coordinator._subscription
        if subscription.reassignment_in_progress or coordinator.coordinator_id is None:
            return None
        if listed <= subscription.assigned_partitions():
            return listed
        if self._owned is None or self._owned[0] != membership:
            try:
                owned = await owned_in_group(coordinator)
            except UNSUPPORTED:
                return listed  # the embedded broker cannot say
            if owned is None:
                return None
            self._owned = membership, owned
        return self._owned[1]

    def _report_missing(self, missing: dict[str, int]) -> None:
        lasting, self._missing = sorted(missing.keys() & self._missing.keys()), missing
        names = [
            f"{topic} ({'not authorized' if missing[topic] == _HIDDEN else 'no such topic'})"
            for topic in lasting
        ]
        remedy = "Check the name, create it, or let this app describe and read it"
        reason = f"nobody reads {_some(names)}. {remedy}" if names else None
        set_notice(self._notices, "missing topics", reason, log)

    def _report_unowned(self, unowned: set[TP]) -> None:
        lasting, self._unowned = sorted(unowned & self._unowned), unowned
        names = [f"{topic}[{partition}]" for topic, partition in lasting]
        reason = f"no worker owns {_some(names)}" if names else None
        set_notice(self._notices, "unowned partitions", reason, log)
        if not unowned:
            self._rebalances, self._next_rebalance = 0, 0.0
        elif lasting and (now := time.monotonic()) >= self._next_rebalance:
            self._rebalances += 1
            pause = backoff_delay(self._rebalances, first=_FIRST_PAUSE, longest=_LONGEST_PAUSE)
            self._next_rebalance = now + pause
            self._group.call_soon(self._session.force_rebalance)


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
