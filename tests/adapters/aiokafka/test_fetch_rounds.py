"""aiokafka's fetcher goes on fetching whenever it is woken, with our rounds in its place."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka.cluster import ClusterMetadata
from aiokafka.consumer.fetcher import Fetcher
from aiokafka.consumer.subscription_state import SubscriptionState
from aiokafka.protocol.metadata import MetadataResponse_v1
from aiokafka.structs import TopicPartition

from faust_ext.adapters.aiokafka import fetch_rounds
from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies
from faust_ext.settings import SETTINGS

TP = TopicPartition("t", 0)


@pytest.mark.asyncio
@pytest.mark.parametrize("passes", range(5))
async def test_a_seek_just_as_a_task_ends_does_not_stop_the_fetching(monkeypatch, passes):
    monkeypatch.setattr(fetch_rounds, "_REPEAT_SECONDS", 3600)
    cluster, asked = ClusterMetadata(), asyncio.Event()
    topics = [(0, "t", False, [(0, 0, 1, [1], [1])])]
    cluster.update_metadata(MetadataResponse_v1([(1, "127.0.0.1", 1, None)], 1, topics))

    async def send(node, request):
        asked.set()
        await asyncio.Future()

    async def find_position(assignment, node, tps):
        fetcher.seek_to(TP, 7)
        for _ in range(passes):
            await asyncio.sleep(0)
        return False

    loop, subscriptions = asyncio.get_running_loop(), SubscriptionState()
    client = SimpleNamespace(_loop=loop, _metadata_max_age_ms=1000, cluster=cluster, send=send)
    fetcher, replies = Fetcher(client, subscriptions), FetchReplies(2**20)
    replies.attach(fetcher)
    settings = SimpleNamespace(**{name: each.default for name, each in SETTINGS.items()})
    fetch_rounds.FetchRounds(fetcher, replies, settings, lambda: None)
    fetcher._update_fetch_positions = find_position
    subscriptions.assign_from_user({TP})
    try:
        await asyncio.wait_for(asked.wait(), 20)
    finally:
        await fetcher.close()
