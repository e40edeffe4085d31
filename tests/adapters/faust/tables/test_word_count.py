"""The word count gives the right totals however its workers come and go."""

import json
import urllib.request
from collections import Counter

import pytest

from tests.adapters.faust.tables.rig import WORD_COUNT, changelog, repartition, stored, wait_through
from tests.adapters.faust.tables.text import text, totals
from tests.support.paths import ROOT

LINES = ["Hello this is Kafka", "Kafka is great!", "Hello this is Luis"]
TOTALS = {"Hello": 2, "this": 2, "is": 3, "Kafka": 2, "great!": 1, "Luis": 1}


def written(workers):
    return sum(workers.broker.end_offsets(changelog(workers, "counts")).values())


def test_the_example_counts_right_on_one_two_and_three_workers(kafka, workers):
    topic = kafka.create_topic(partitions=3)
    source = (ROOT / "examples" / "word_count.py").read_text()
    for fixed, own in [("word-count", workers.group), ("lines", topic)]:
        assert source.count(f'("{fixed}"') == 1
        source = source.replace(f'("{fixed}"', f'("{own}"')
    words = repartition(topic, "word", "count")
    for number in (1, 2, 3):
        env = {"BROKER_URL": f"kafka://{kafka.address}"}
        worker = workers.start(source, env=env, web=True).wait_ready(120)
        workers.wait_members(number, timeout=120)
        kafka.produce(topic, [(None, line, n) for n, line in enumerate(LINES)])
        wait_through(workers, topic, words)
        assert stored(workers, "counts") == {word: n * number for word, n in TOTALS.items()}
        if number == 1:
            with urllib.request.urlopen(f"{worker.url}/count/is") as response:
                assert json.load(response) == {"is": 3}
    sent = workers.command(source, "send", topic, '"Hello again"', env=env, timeout=120)
    assert sent.returncode == 0, sent.stderr
    wait_through(workers, topic, words)
    assert stored(workers, "counts")["again"] == 1
    assert len(kafka.partitions(words)) == len(kafka.partitions(changelog(workers, "counts"))) == 8


def test_plain_text_is_counted_and_the_changelog_follows_the_partitions_asked_for(kafka, workers):
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [(None, line.encode()) for line in [*LINES, "", 'naïve "x" 12 null']])
    app = WORD_COUNT.replace("partitions=8", "partitions=3")
    workers.start(app, topic=topic, env={"OPTIONS": "dict(value_type=str, value_serializer='raw')"})
    wait_through(workers, topic, repartition(topic, "word", "count"))
    assert stored(workers, "counts") == {**TOTALS, "naïve": 1, '"x"': 1, "12": 1, "null": 1}
    assert len(kafka.partitions(changelog(workers, "counts"))) == 3


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("store", "size"), [("memory://", 1_000_000), ("rocksdb://", 100_000)])
def test_counts_are_exact_while_one_worker_joins_and_another_stops(kafka, workers, store, size):
    topic = kafka.create_topic(partitions=4)
    lines = text(size)
    options = {"topic": topic, "settings": {"store": store, "broker_session_timeout": 30}}
    first = workers.start(WORD_COUNT, **options).wait_ready(120)
    rest = iter(lines)

    def send(count):
        kafka.produce(topic, [(None, next(rest)) for _ in range(count)])

    # Each change finds work under way, however fast the machine is.
    send(len(lines) // 5)
    workers.wait_until(lambda: written(workers) > 0)
    second = workers.start(WORD_COUNT, **options)
    second.wait_log("Joined group", 120)
    send(len(lines) // 5)
    second.wait_log("Worker ready", 300)
    before = written(workers)
    send(len(lines) * 3 // 5)
    workers.wait_until(lambda: written(workers) > before + size // 50, 300)
    assert first.stop() == 0
    wait_through(workers, topic, repartition(topic, "word", "count"), timeout=600)
    assert stored(workers, "counts") == totals(lines)


@pytest.mark.parametrize("store", ["memory://", "rocksdb://"])
def test_no_count_is_too_low_after_kill_9(kafka, workers, store):
    topic = kafka.create_topic(partitions=4)
    lines = text(60_000)
    options = {"topic": topic, "settings": {"store": store}}
    first = workers.start(WORD_COUNT, **options).wait_ready(120)
    kafka.produce(topic, [(None, line) for line in lines])
    workers.wait_until(lambda: written(workers) > 10_000, 120)
    first.kill()
    workers.start(WORD_COUNT, datadir=first.datadir, **options)
    wait_through(workers, topic, repartition(topic, "word", "count"))
    assert not totals(lines) - Counter(stored(workers, "counts"))
