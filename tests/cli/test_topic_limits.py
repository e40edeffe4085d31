"""The commands on topics with a small size limit, and on topics with transactions."""

import json

from confluent_kafka import Producer

from faust_ext.core.scheduling.control_records import encode_control
from tests.cli.commands import Ext, headers
from tests.support.client import unique

SMALL = {"max.message.bytes": 65536}


def mixed(count):
    """Small records first, so that batches have been taken by the time that one is refused."""
    return [{"n": n, "key": n % 5, "text": "x" * (900 if n > 600 else 1)} for n in range(count)]


def numbers(kafka, topic):
    return [record.json["n"] for record in sorted(kafka.read(topic), key=lambda r: r.key)]


def test_send_fits_its_batches_to_the_topic_and_names_a_record_that_cannot(
    kafka, workers, tmp_path
):
    topic, path = kafka.create_topic(partitions=2, config=SMALL), tmp_path / "input"
    values = [*mixed(2000), {"n": 2000, "key": 0, "text": "x" * 65_000}]
    path.write_text("\n".join(map(json.dumps, values)))
    ext = Ext(workers, topic=topic)
    assert ext.json("send", topic, path, "--key", "key")["records"] == 2001
    assert numbers(kafka, topic) == sorted(range(2001), key=lambda n: n % 5)

    other = kafka.create_topic(config=SMALL)
    path.write_text(f'1\n"{"x" * 70_000}"\n3\n')
    refusal = ext.refusal("send", other, path)
    assert all(part in refusal for part in ("line 2", "70,002 bytes", other, "max.message.bytes"))
    assert [record.json for record in kafka.read(other)] == [1]


def test_redrive_fits_its_batches_and_stops_exactly_before_a_record_that_cannot(kafka, workers):
    topic, dead = kafka.create_topic(partitions=2, config=SMALL), kafka.create_topic()
    values = mixed(1500)
    values[1200]["text"] = "x" * 70_000
    letters = [(str(v["key"]), v, 0, headers(topic, v["key"] % 2)) for v in values]
    kafka.produce(dead, letters)
    ext = Ext(workers, topic=topic)
    refusal = ext.refusal("redrive", dead)
    assert all(part in refusal for part in ("offset 1200", "70,0", topic, "max.message.bytes"))
    assert "credentials" not in refusal
    assert numbers(kafka, topic) == sorted(range(1200), key=lambda n: n % 5)
    assert ext.json("redrive", dead, "--pass-over")["passed_over"] == 1
    assert numbers(kafka, topic) == sorted({*range(1500)} - {1200}, key=lambda n: (n % 5, n))


def test_a_record_that_the_topic_rejects_is_not_blamed_on_credentials(kafka, workers):
    topic, dead = kafka.create_topic(config={"cleanup.policy": "compact"}), kafka.create_topic()
    kafka.produce(dead, [(None, 1, 0, headers(topic))])
    refusal = Ext(workers, topic=topic).refusal("redrive", dead)
    assert "without a key" in refusal
    assert "credentials" not in refusal


def test_the_commands_see_only_committed_records(kafka, workers):
    topic, dead = kafka.create_topic(), kafka.create_topic()
    control = kafka.create_topic(name=f"{workers.group}-ext-control")
    for n, ending in enumerate(["abort", "commit", "abort"]):
        kafka.produce(dead, [("key", n, 0, headers(topic))], transaction=ending)
        kafka.produce(control, [encode_control(b"key%d" % n, on=True)], transaction=ending)
    ext = Ext(workers, topic=topic)
    assert ext.json("redrive", dead)["records"] == {topic: 1}

    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": unique("open")})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(dead, "3", "key", headers=headers(topic))
    producer.produce(control, *reversed(encode_control(b"key3", on=True)))
    assert producer.flush(30) == 0
    assert "behind an open transaction" in ext("redrive", dead)
    assert [each["key"] for each in ext.json("status")["paused"]] == ["key1"]
    producer.commit_transaction(30)
    workers.wait_until(lambda: kafka.end_offsets(dead) == {0: 8})
    assert ext.json("redrive", dead)["records"] == {topic: 1}
    assert [record.json for record in kafka.read(topic)] == [1, 3]
