"""Under "latest", what was made while the worker ran is read from its start, whoever is down."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka import errors
from aiokafka.consumer.fetcher import OffsetResetStrategy
from aiokafka.structs import TopicPartition

from faust_ext.adapters.aiokafka import resets as module
from faust_ext.adapters.aiokafka.resets import Resets
from tests.support.wait import in_loop

EARLIEST, LATEST = OffsetResetStrategy.EARLIEST, OffsetResetStrategy.LATEST
DEAD, OLD = errors.NodeNotReadyError, NotImplementedError


class Kafka:
    """Stands in for the client and its metadata. A request for ids raises ``error``."""

    def __init__(self, partitions, error=None):
        self.partitions, self.error, self.id = partitions, error, (1, 1)
        self.cluster = self

    def get_random_node(self):
        return 1

    def partitions_for_topic(self, topic):
        return set(range(self.partitions)) or None

    async def fetch_all_metadata(self):
        return self

    async def send(self, node, request):
        if self.error:
            raise self.error
        return SimpleNamespace(topics=[(0, "orders", self.id, False, [()] * self.partitions)])


class Uncommitted:
    has_valid_position = awaiting_reset = False
    start = None

    async def fetch_committed(self):
        return SimpleNamespace(offset=-1)

    def await_reset(self, strategy):
        self.start = strategy


class Fetcher:
    def __init__(self, kafka):
        self._client, self._default_reset_strategy = kafka, LATEST
        self.resets = Resets(self, lambda topic: False)

    async def _update_fetch_positions(self, assignment, node, tps):
        for state in map(assignment.state_value, tps):
            state.start = self._default_reset_strategy if state.start is None else state.start

    async def poll(self):
        self.resets.note_topics({"orders"})
        for _ in range(5):
            await asyncio.sleep(0)

    async def start_of(self, partition):
        state = Uncommitted()
        assignment = SimpleNamespace(state_value=lambda tp: state)
        await self._update_fetch_positions(assignment, 1, [TopicPartition("orders", partition)])
        return state.start


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(module, "_RETRY_SECONDS", 0, raising=False)


@pytest.mark.parametrize("error", [None, DEAD, OLD])
@pytest.mark.parametrize("before", [0, 2])
@in_loop
async def test_a_partition_that_is_added_later_starts_at_its_beginning(error, before):
    fetcher = Fetcher(kafka := Kafka(before, error))
    await fetcher.poll()
    kafka.partitions, kafka.error = 3, OLD if error is OLD else None
    await fetcher.poll()
    starts = [await fetcher.start_of(number) for number in range(3)]
    assert starts == [LATEST] * before + [EARLIEST] * (3 - before)


@in_loop
async def test_ids_are_asked_for_until_a_broker_gives_them():
    fetcher = Fetcher(kafka := Kafka(1, DEAD))
    await fetcher.poll()
    kafka.error = None
    await fetcher.poll()
    kafka.id = (2, 2)
    assert await fetcher.start_of(0) == EARLIEST


@pytest.mark.parametrize(("topic_id", "start"), [((1, 1), LATEST), ((2, 2), EARLIEST)])
@in_loop
async def test_a_partition_waits_until_its_leader_says_whether_it_was_made_again(topic_id, start):
    fetcher = Fetcher(kafka := Kafka(1))
    await fetcher.poll()
    kafka.id, kafka.error = topic_id, DEAD
    assert await fetcher.start_of(0) is None
    kafka.error = None
    assert await fetcher.start_of(0) == start
