import json
import signal
import subprocess
import sys
import time

import pytest
from confluent_kafka import Producer

from tests.cli.commands import BARE_APP, Ext, headers
from tests.support.wait import wait_until

APP = """
from tests.support.app import TOPIC, faust_ext, flag, handling, make_app
app = make_app()
ext = faust_ext.install(app)
policy = faust_ext.DeadLetter(TOPIC + "-dead")
@ext.agent(app.topic(TOPIC), retry=faust_ext.Retry(attempts=1), on_failure=policy)
async def work(stream):
    async for value in stream:
        with handling():
            if not flag("mended"):
                raise ValueError("not yet")
"""


def contents(records):
    return [(r.partition, r.key, r.value, r.headers) for r in records]


def test_dead_letters_go_back_as_they_came(kafka, workers):
    topic = kafka.create_topic(partitions=3)
    dead = kafka.create_topic(name=f"{topic}-dead", partitions=2)
    sent = [("a", {"n": 1}, 2, {"trace": b"7"}), ("a", None, 0), (None, None, 1)]
    originals = sorted(contents(kafka.produce(topic, sent)))
    workers.start(APP, topic=topic)
    workers.wait_committed(topic)
    ext = Ext(workers, APP, topic=topic)

    assert ext("redrive", dead, "--dry-run") == f"Would send 3 records back to {topic}.\n"
    assert len(kafka.read(topic)) == 3
    assert ext.json("redrive", dead)["records"] == {topic: 3}
    workers.wait_committed(topic)
    workers.set_flag("mended")
    assert ext.json("redrive", dead)["records"] == {topic: 3}
    workers.wait_events("done", 3)
    assert "no dead letters left" in ext("redrive", dead)
    assert contents(kafka.read(topic)) == [record for record in originals for _ in range(3)]


def test_a_record_that_cannot_go_back_stops_the_run_until_it_is_passed_over(kafka, workers):
    topic, dead = kafka.create_topic(), kafka.create_topic()
    marks = [headers(topic), None, headers(topic, 5), headers(topic, version=2), headers(topic)]
    kafka.produce(dead, [("key", n, 0, mark) for n, mark in enumerate(marks)])
    ext = Ext(workers, topic=topic)
    assert f"Did you mean '{dead}'" in ext.refusal("redrive", dead[:-1])
    assert "offset 1, because it lacks a dead letter's headers" in ext.refusal("redrive", dead)
    assert ext.json("redrive", dead, "--pass-over")["passed_over"] == 3
    assert [record.json for record in kafka.read(topic)] == [0, 4]


def test_letters_older_than_a_saved_place_can_be_go_back_only_when_asked_for(kafka, workers):
    topic, dead = kafka.create_topic(), kafka.create_topic(config={"retention.ms": -1})
    producer = Producer({"bootstrap.servers": kafka.address})

    def write_an_old_letter():
        written = int((time.time() - 8 * 86400) * 1000)
        producer.produce(dead, b"1", headers=headers(topic), timestamp=written)
        assert producer.flush(30) == 0

    write_an_old_letter()
    ext = Ext(workers, topic=topic)
    assert "8 days old" in ext.refusal("redrive", dead)
    assert kafka.read(topic) == []
    assert ext.json("redrive", dead, "--include-old")["records"] == {topic: 1}
    write_an_old_letter()
    assert ext.json("redrive", dead)["records"] == {topic: 1}


TOTAL = 40_000


@pytest.fixture
def under_way(kafka, workers, tmp_path, monkeypatch):
    """A redrive of TOTAL records, frozen soon after its start."""
    topic, dead = kafka.create_topic(), kafka.create_topic()
    kafka.produce(dead, [("key", n, 0, headers(topic)) for n in range(TOTAL)])
    (tmp_path / "bare.py").write_text(BARE_APP)
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    monkeypatch.setenv("TEST_APP_ID", workers.group)
    monkeypatch.setenv("TEST_SETTINGS", json.dumps(kafka.faust_settings))
    command = [sys.executable, "-m", "faust", "-A", "bare", "ext", "redrive", dead]

    def step():
        # It runs only between looks, so it cannot finish while a look is slow.
        process.send_signal(signal.SIGCONT)
        time.sleep(0.05)
        process.send_signal(signal.SIGSTOP)
        return kafka.end_offsets(topic)[0] > 1000

    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            wait_until(step, 120, interval=0)
            assert kafka.end_offsets(topic)[0] < TOTAL
            yield process, topic, dead
        finally:
            process.kill()


def test_a_killed_run_resumes_and_loses_nothing(kafka, workers, under_way):
    process, topic, dead = under_way
    process.kill()
    assert 0 < Ext(workers, topic=topic).json("redrive", dead)["records"][topic] < TOTAL
    numbers = [record.json for record in kafka.read(topic)]
    assert list(dict.fromkeys(numbers)) == list(range(TOTAL))
    assert len(numbers) <= TOTAL + 500


def test_a_run_stops_at_the_end_that_it_saw_at_its_start(kafka, under_way):
    process, topic, dead = under_way
    kafka.produce(dead, [("key", "late", 0, headers(topic))])
    process.send_signal(signal.SIGCONT)
    assert process.wait(120) == 0
    assert [record.json for record in kafka.read(topic)] == list(range(TOTAL))
