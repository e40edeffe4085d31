"""What the tests of exactly-once on Apache Kafka share."""

from tests.adapters.faust.tables.rig import changelog
from tests.support.wait import wait_until

HEAD = """
import asyncio, os, random, time
import faust
from tests.support.app import *
from faust_ext import Causal, DeadLetter, FirehoseSink, Retry
app = make_app(
    processing_guarantee="exactly_once",
    ext_transaction_timeout=3,
    stream_recovery_delay=0,
    table_standby_replicas=1,
    topic_partitions=2,
)
ext = faust_ext.install(app)
source = app.topic(TOPIC)
out = app.topic(f"{TOPIC}-out")
AT_ONCE = Retry(attempts=3, initial=0.01, maximum=0.05)
"""


def topics(client, partitions=2, config=None):
    """A source, and the topic that ``HEAD`` calls ``out``."""
    topic = client.create_topic(partitions=partitions)
    return topic, client.create_topic(name=f"{topic}-out", partitions=partitions, config=config)


def values(client, topic):
    """What a ``read_committed`` reader gets."""
    return [record.json for record in client.read(topic)]


def wait_values(workers, topic, count, timeout=60):
    """Kafka writes a transaction's markers one by one, so output can show after its offsets."""
    client = workers.broker
    workers.wait_until(
        lambda: len(client.read(topic)) >= count,
        timeout,
        lambda: f"{count} records in {topic}; there are {len(client.read(topic))}",
    )
    return values(client, topic)


def wait_equal(read, wanted, timeout=30):
    """For the same reason."""
    wait_until(lambda: read() == wanted, timeout, lambda: f"{wanted!r:.600}; got {read()!r:.600}")


def committed_states(workers, table):
    """The table after each transaction. A marker ends each, and leaves a gap in the offsets."""
    state, records = {}, workers.broker.read(changelog(workers, table))
    for record, following in zip(records, [*records[1:], None], strict=True):
        assert record.partition == 0
        state[record.key] = record.json
        if following is None or following.offset > record.offset + 1:
            yield dict(state)
