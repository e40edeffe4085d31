"""Windows whose expiry was held back reach the partition's next owner, which closes them."""

import json
import time

from confluent_kafka.admin import ConfigResource

from tests.adapters.faust.tables.rig import HEAD, QUICK, changelog, closings, long_ago, produce_at

APP = (
    HEAD
    + """
def closed(key, value):
    if not flag("mended"):
        raise ConnectionError
    note("closed", table="counts", key=key[0], start=key[1][0], value=value)

counts = app.Table("counts", default=int, partitions=4, on_window_close=closed)
counts = counts.tumbling(10, expires=10)

@ext.agent(app.topic(TOPIC, key_type=str))
async def count(stream):
    async for key, _ in stream.items():
        counts[key] += 1
"""
)


def test_the_next_owner_closes_what_was_held_back(kafka, workers):
    topic, start = kafka.create_topic(partitions=4), long_ago()
    log = changelog(workers, "counts")
    first = workers.start(APP, topic=topic, settings=QUICK | {"ext_max_record_age": 3600})
    produce_at(kafka, topic, [("early0", 1, start + 1)])
    workers.wait_committed(topic)
    # A write that comes rounds after a window expired is the sign that stock Faust closed it.
    rounds_later = time.time() + 2 * QUICK["table_cleanup_interval"]
    workers.wait_until(lambda: time.time() > rounds_later)
    produce_at(kafka, topic, [("late0", 1, start + 1)])
    workers.wait_committed(topic)
    assert first.stop() == 0

    workers.set_flag("mended")
    workers.start(APP, topic=topic, settings=QUICK)
    workers.wait_events("closed", key="late0")
    assert closings(workers, "counts") == [("early0", start, 1), ("late0", start, 1)]

    workers.wait_until(lambda: len(kafka.read(log)) == 3)
    written, _, mark = kafka.read(log)
    assert json.loads(written.key) == ["early0", [start, start + 9.9]]
    assert (written.value, written.headers) == (b"1", {"faust-ext-closed-through": b""})
    assert (mark.value, mark.headers) == (b"1", {"faust-ext-closed-through": b"%d.9" % (start + 9)})

    (config,) = kafka.admin.describe_configs([ConfigResource("topic", log)]).values()
    assert config.result(30)["retention.ms"].value == "3610000"
