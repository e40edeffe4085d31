"""Bodies that read their stream from other tasks, or under a time-out, lose nothing."""

import pytest

from tests.e2e.apps import HEAD, numbered
from tests.support.promises import check_lane_order, check_nothing_lost

ORPHAN = (
    HEAD
    + """
async def blip_once():
    if flag("blip"):
        await asyncio.Event().wait()
    await until_flag("blip")
    raise ConnectionError

async def consume(values):
    while True:
        value = await anext(values)
        with handling():
            await until_flag("go")
            await asyncio.sleep(0.1)
            if value["stuck"] and not flag("mended"):
                raise ValueError

@ext.agent(topic, concurrency=1, retry=Retry(initial=0.01, maximum=0.05))
async def work(stream):
    note("body")
    values = eval(os.environ["VALUES"])
    await asyncio.gather(consume(values), blip_once())
"""
)


@pytest.mark.parametrize("with_a_record", [True, False])
@pytest.mark.parametrize("values", ["stream", "aiter(stream)"])
def test_a_reader_that_outlives_its_body_takes_no_more(broker, workers, values, with_a_record):
    topic = broker.create_topic()
    work = numbered(8, keys=2, stuck=[3])
    records = broker.produce(topic, work[:1]) if with_a_record else []
    workers.start(ORPHAN, topic=topic, env={"VALUES": values})
    workers.wait_events("start" if with_a_record else "body")
    workers.set_flag("blip")
    workers.wait_events("body", 2)
    records += broker.produce(topic, work[len(records) :])
    workers.set_flag("go")
    workers.wait_events("failed", 3, offset=3)
    workers.wait_events("done", offset=6)
    workers.wait_committed(topic, {0: 3})
    workers.set_flag("mended")
    workers.wait_committed(topic)
    check_nothing_lost(records, workers.events())
    if values == "stream":  # only then is the reader known, and cancelled
        check_lane_order(records, workers.events())


@pytest.mark.parametrize("values", ["aiter(stream)", "stream.take(10, within=600)"])
def test_two_waits_at_once_end_the_worker_with_nothing_committed(broker, workers, values):
    app = (
        HEAD
        + f"""
@ext.agent(topic, concurrency=1)
async def work(stream):
    values = {values}
    await asyncio.gather(anext(values), anext(values))
    await asyncio.Event().wait()
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, numbered(10, keys=10))
    worker = workers.start(app, topic=topic, settings={"ext_drain_timeout": 0})
    assert worker.wait() == 70
    assert "wait for a record of one stream" in worker.log()
    assert workers.committed(topic).get(0, 0) == 0


def test_a_time_out_around_take_hands_over_what_had_arrived(broker, workers):
    app = (
        HEAD
        + """
@ext.agent(topic, concurrency=1)
async def work(stream):
    batches = stream.take(100, within=600)
    while True:
        try:
            batch = await asyncio.wait_for(anext(batches), 0.2)
        except asyncio.TimeoutError:
            continue
        note("batch", numbers=[value["n"] for value in batch])
"""
    )
    topic = broker.create_topic()
    broker.produce(topic, numbered(10, keys=10))
    workers.start(app, topic=topic)
    workers.wait_committed(topic)
    assert [n for event in workers.events("batch") for n in event["numbers"]] == list(range(10))
