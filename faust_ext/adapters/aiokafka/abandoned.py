"""Notices records that wait in a repartition topic which the app no longer reads.

The topic's name holds that of its agent, so a deploy that renames or moves the agent starts on a
new topic. What had been forwarded to the old one is committed at its source, and would never run.
"""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable

from aiokafka.protocol.commit import OffsetFetchRequest
from faust.types import TP

from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.adapters.aiokafka.connections import UNANSWERED, UNSUPPORTED
from faust_ext.adapters.aiokafka.group import GroupClient
from faust_ext.adapters.aiokafka.peers import owned_in_group
from faust_ext.common.text import counted
from faust_ext.worker.waits import Notices, set_notice

log = logging.getLogger("faust_ext.transport.subscription")

REPARTITION_SUFFIX = "-repartition"
_SOURCE = "abandoned repartition topics"
_LOOK_SECONDS = 5.0


class AbandonedTopicWatch:
    """Looks once in each generation of the group, and again for as long as it finds some."""

    def __init__(self, notices: Notices, group: GroupClient, connect: Callable[[], Admin]) -> None:
        self._notices = notices
        self._group = group
        self._connect = connect

    async def run(self) -> None:
        cleared = None
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if (membership := self._group.membership) in (None, cleared):
                continue
            # An outage shows in health already, through fetches and commits.
            with contextlib.suppress(*UNANSWERED):
                try:
                    commits = await self._group.call(self._unread_commits())
                except UNSUPPORTED:
                    return  # the embedded broker cannot say
                if commits is None:
                    continue
                lags = await self._lags(commits)
                reason = _describe(lags) if lags else None
                set_notice(self._notices, _SOURCE, reason, log, logging.ERROR)
                if not lags:
                    cleared = membership

    async def _unread_commits(self) -> dict[TP, int] | None:
        """Those on repartition topics that no member has, or None if Kafka cannot say just now."""
        coordinator = self._group.coordinator
        owned = await owned_in_group(coordinator)
        if owned is None or (node := coordinator.coordinator_id) is None:
            return None
        read = {tp.topic for tp in owned}
        reply = await self._group.client.send(node, OffsetFetchRequest(coordinator.group_id, None))
        if reply.error_code:
            return None
        return {
            TP(topic, partition): offset
            for topic, partitions in reply.topics
            if topic.endswith(REPARTITION_SUFFIX) and topic not in read
            for partition, offset, *_ in partitions
        }

    async def _lags(self, commits: dict[TP, int]) -> Counter[str]:
        lags: Counter[str] = Counter()
        if commits:
            names = {tp.topic for tp in commits}
            async with self._connect() as admin:
                topics = await admin.topics()
                spans = await admin.spans([tp for name in names for tp in topics.get(name, ())])
            for tp, span in spans.items():
                lags[tp.topic] += span.end - max(span.start, commits.get(tp, 0))
        return +lags


def _describe(lags: Counter[str]) -> str:
    return (
        f"up to {counted(lags.total(), 'record')} will never run, since no agent reads "
        f"{', '.join(sorted(lags))} any more. Deploy the agent under its earlier name until "
        "that is empty, or delete the topic to give them up"
    )
