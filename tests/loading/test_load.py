import asyncio
import json

import pytest
from aiokafka import AIOKafkaProducer

from faust_ext.loading.jsonlines import InputError, Line, read_lines
from faust_ext.loading.load import LoadError, Pace, load


def send(broker, topic, lines, **options):
    async def run():
        async with AIOKafkaProducer(bootstrap_servers=broker.address) as producer:
            return await load(lines, producer, topic, **options)

    return asyncio.run(run())


def numbered(count, padding=0):
    for number in range(1, count + 1):
        yield Line(number, b"key%d" % (number % 7), b"%d" % number + b" " * padding, number)


def test_every_record_is_stored_and_each_key_in_order(broker):
    topic = broker.create_topic(partitions=3)
    counts = []
    loaded = send(broker, topic, numbered(6000), on_progress=lambda now: counts.append(now.records))
    stored = sorted(broker.read(topic), key=lambda record: record.key)
    assert [record.json for record in stored] == sorted(range(1, 6001), key=lambda n: n % 7)
    assert loaded.end_offsets == {n: end for n, end in broker.end_offsets(topic).items() if end}
    assert counts == list(range(1, 6001))


def test_the_records_before_a_bad_line_are_stored_and_counted(broker, tmp_path):
    topic, path, counts = broker.create_topic(), tmp_path / "input", []
    path.write_text("1\n\n2\noops\n3\n")
    with pytest.raises(InputError, match="line 4"):
        send(broker, topic, read_lines(path), on_progress=lambda n: counts.append(n.records))
    assert [record.json for record in broker.read(topic)] == [1, 2]
    assert counts == [1, 2]


@pytest.mark.parametrize("size", [100_000, 2_000_000], ids=["by the broker", "by the client"])
def test_a_refused_record_is_named_by_line(kafka, size):
    topic = kafka.create_topic(config={"max.message.bytes": 50_000})
    lines = [*numbered(2), Line(9, None, json.dumps("x" * size).encode(), None)]
    with pytest.raises(LoadError, match=r"did not take line 9: .* 2 records before it"):
        send(kafka, topic, lines)
    assert [record.json for record in kafka.read(topic)] == [1, 2]


def test_a_paced_load_loses_nothing_on_a_broker_that_drops_old_records(embedded):
    unpaced, paced = embedded.create_topic(), embedded.create_topic()
    send(embedded, unpaced, numbered(120, padding=100_000))
    assert embedded.read(unpaced)[0].offset > 0

    seen = set()

    async def consume():
        records = await asyncio.to_thread(embedded.read, paced)
        seen.update(record.json for record in records)
        return {0: records[-1].offset + 1}

    send(embedded, paced, numbered(120, padding=100_000), pace=Pace(consume, max_bytes=3_000_000))
    asyncio.run(consume())
    assert seen == set(range(1, 121))
