"""Whatever the protocol allows in a record runs, and health stays true."""

import time
from types import SimpleNamespace

import pytest

from faust_ext.adapters.aiokafka.record_batches import FetchedRecords
from faust_ext.core.offsets.progress import Progress, key_hash
from faust_ext.core.offsets.sieve import Sieve
from tests.consumer.kafka_rig import (
    CONTROL,
    TRANSACTIONAL,
    produce_raw,
    raw_batch,
    reasons_given,
    wait_reasons,
)
from tests.e2e.apps import HEAD, REPORT

RAW = (
    HEAD
    + REPORT
    + """
topic = app.topic(TOPIC, TOPIC + "-appended", value_serializer="raw")

async def body(stream, name):
    async for event in stream.events():
        with handling(name, event, headers=[name for name, _ in event.message.headers]):
            if event.value == b"stuck":
                await until_flag("go")

@ext.agent(topic)
async def ours(stream):
    await body(stream, "ours")

@app.agent(topic)
async def plain(stream):
    await body(stream, "plain")
"""
)


def test_unusual_records_run(kafka, workers):
    config = {"retention.ms": -1, "message.timestamp.after.max.ms": 2**63 - 1}
    topic = kafka.create_topic(partitions=2, config=config | {"max.message.bytes": 8_000_000})
    appended = kafka.create_topic(
        name=f"{topic}-appended", partitions=2, config={"message.timestamp.type": "LogAppendTime"}
    )
    headers = [(b"twice", None), (b"twice", b""), (b"", b"x"), (b"\xff", b"\xff")]
    odd = [(None, None, ()), (b"", b"", ()), (b"\xff", b"1", headers), (b"k", None, ())]
    batches = [raw_batch(odd, timestamp=each) for each in (-1, 0, 1, 2**62)]
    batches += [raw_batch(odd, zipped=True), raw_batch([(b"k", b"x" * 3_000_000, ())])]
    produce_raw(kafka, topic, batches, partitions=(0, 1))
    produce_raw(kafka, appended, batches[:1])
    workers.start(RAW, topic=topic, settings={"ext_max_record_age": 3})
    workers.wait_committed(topic)
    workers.wait_committed(appended)
    for agent in ("ours", "plain"):
        done = workers.events("done", agent=agent, topic=topic, partition=1)
        assert sorted(event["offset"] for event in done) == list(range(21))
        assert [each["headers"] for each in done if each["headers"]] == [
            ["twice", "twice", "", "\ufffd"]
        ] * 5
    assert not reasons_given(workers)

    future = int(time.time() + 10**6) * 1000
    produce_raw(kafka, topic, [raw_batch([(b"k", b"stuck", ())], timestamp=future)])
    wait_reasons(workers, "retention could delete it")


def test_every_committed_record_is_taken_once_however_the_batches_are_cut():
    base = 2**40

    def batch(offset, values, **options):
        records = [(b"k", value, ()) for value in values]
        return raw_batch(records, offset=base + offset, **options)

    def marker(offset, producer, values=(b"marker",)):
        return batch(offset, values, span=1, flags=TRANSACTIONAL | CONTROL, producer=producer)

    log = [
        batch(0, [b"before", b"a", b"b"], zipped=True),
        batch(3, [b"aborted"] * 2, flags=TRANSACTIONAL, producer=7),
        batch(5, [b"c"], flags=TRANSACTIONAL, producer=8),
        marker(6, 7, values=()),  # compaction has emptied it
        batch(7, [b"d", b"e"], flags=TRANSACTIONAL, producer=7, zipped=True),
        marker(9, 7),
        batch(10, [b"aborted"], flags=TRANSACTIONAL, producer=7),
        marker(11, 7),
        batch(12, [b"f"], span=3),
        batch(15, [], span=5),
        batch(20, [b"cut short"])[:-1],
    ]
    for count, size in [(1, 999), (2, 999), (99, 1), (99, 4), (99, 999)]:
        aborted = [(7, base + 3), (7, base + 10)]
        stock = SimpleNamespace(
            _aborted_transactions=aborted, _check_crcs=True, next_fetch_offset=base + 1
        )
        source, values = FetchedRecords(stock, b"".join(log)), []
        while not source.exhausted:
            records, _ = source.take(count, size)
            assert len(records) <= min(count, size)
            values += [record.value for record in records]
            source.release()
        assert (b"".join(values), source.next_fetch_offset) == (b"abcdef", base + 20)


@pytest.mark.parametrize(("count", "size"), [(1, 999), (2, 999), (99, 1), (99, 999)])
@pytest.mark.parametrize(
    ("made_for", "expected"), [(0, [0, 3, 4, 6, 7, 9, 10, 11]), (1, list(range(12)))]
)
def test_a_sieve_applies_only_from_the_offset_it_was_made_for(count, size, made_for, expected):
    """Key a is stuck, offset 4 of key b is not done, and the checkpoint ends in the last batch."""
    records = [(key, b"value", [(b"\xff", b"")] * (key == b"c")) for key in (b"a", b"b", b"c")]
    log = [raw_batch(records, offset=n, zipped=n == 3) for n in range(0, 12, 3)]
    stock = SimpleNamespace(_aborted_transactions=[], _check_crcs=True, next_fetch_offset=0)
    source, taken, hashes = FetchedRecords(stock, b"".join(log)), [], {key_hash(b"a")}
    while not source.exhausted:
        start = source.next_fetch_offset + made_for
        taken += source.take(count, size, Sieve(start, 10, [Progress(0, 10, [4, 5])], hashes))[0]
    assert ([record.offset for record in taken], source.next_fetch_offset) == (expected, 12)
