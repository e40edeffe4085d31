"""``take()`` goes on when the buffer fills before its batch does."""

import pytest

from tests.e2e.apps import HEAD, REPORT, wait_reason

LIMITS = {
    "records": {"ext_max_buffered_records": 40},
    "bytes": {"ext_max_buffered_bytes": 2**20},
}
TAKING = """
async def work(stream):
    async for batch in stream.take(100, within=None):
        note("batch", size=len(batch))
"""


def produce(kafka, count, partitions=1):
    """Any further partitions stay idle, and so always have room."""
    topic = kafka.create_topic(partitions=partitions)
    kafka.produce(topic, [(f"key{n}", "x" * 20_000, 0) for n in range(count)])
    return topic


@pytest.mark.parametrize("limit", LIMITS)
def test_a_batch_that_has_no_room_to_fill_runs(kafka, workers, limit):
    topic = produce(kafka, 200, partitions=2)
    workers.start(HEAD + "\n@ext.agent(topic)" + TAKING, topic=topic, settings=LIMITS[limit])
    assert all(20 <= batch["size"] < 100 for batch in workers.wait_events("batch", 3, timeout=30))


def test_a_partitions_first_batch_has_what_came_in_a_second_fetch(kafka, workers):
    topic = kafka.create_topic(partitions=2)
    records = [(f"key{n}", "x" * 20_000, 0) for n in range(200)]
    kafka.produce(topic, records[:30], batch=30), kafka.produce(topic, records[30:])
    workers.start(HEAD + "\n@ext.agent(topic)" + TAKING, topic=topic, settings=LIMITS["bytes"])
    assert workers.wait_events("batch")[0]["size"] > 30


def test_batches_stay_whole_while_other_copies_will_make_room(kafka, workers):
    app = HEAD + "\n@ext.agent(topic)" + TAKING + "        await asyncio.sleep(0.5)\n"
    topic = produce(kafka, 300)
    workers.start(app, topic=topic, settings={"ext_max_buffered_records": 150})
    workers.wait_committed(topic)
    assert [batch["size"] for batch in workers.events("batch")] == [100] * 3


@pytest.mark.parametrize("limit", LIMITS)
def test_fetching_goes_on_for_a_plain_agents_batch(kafka, workers, limit):
    topic = produce(kafka, 200, partitions=2)
    workers.start(HEAD + "\n@app.agent(topic)" + TAKING, topic=topic, settings=LIMITS[limit])
    workers.wait_committed(topic, timeout=30)
    assert [batch["size"] for batch in workers.events("batch")] == [100] * 2


def test_fetching_stops_at_the_size_of_a_plain_batch_and_health_says_so(kafka, workers):
    app = """
@app.agent(topic)
async def never_acknowledges(stream):
    async for batch in stream.noack_take(100, within=None):
        note("batch", size=len(batch))

@app.agent(topic)
async def wants_more(stream):
    async for batch in stream.take(70, within=None):
        pass
"""
    settings = {**LIMITS["records"], "ext_slow_record_timeout": 1}
    workers.start(HEAD + REPORT + app, topic=produce(kafka, 300), settings=settings)
    workers.wait_events("batch", timeout=30)
    wait_reason(workers, "the buffer is full")
    assert len(workers.events("batch")) == 1
