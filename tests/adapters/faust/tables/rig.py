"""What the tests of stateful agents share."""

import json
import time

from confluent_kafka import Producer

from tests.support.client import unique

QUICK = {"stream_recovery_delay": 0, "table_cleanup_interval": 0.2}

HEAD = """
import asyncio, os, time
import faust
from tests.support.app import *
from faust_ext import Retry
app = make_app(table_standby_replicas=1)
ext = faust_ext.install(app)
"""

WORD_COUNT = (
    HEAD
    + """
lines = app.topic(TOPIC, **eval(os.environ.get("OPTIONS", "{}")))
counts = app.Table("counts", default=int)

@ext.agent(lines, concurrency=100)
async def count(stream):
    async for word in stream.flat_map(str.split).group_by(lambda w: w, name="word", partitions=8):
        counts[word] += 1
"""
)


def repartition(topic, name, agent):
    return f"app_under_test.{agent}-{topic}-{name}-repartition"


def changelog(workers, table):
    return f"{workers.group}-{table}-changelog"


def stored(workers, table):
    """What a worker would recover. Keys that are lists in JSON stay as their text."""
    found = {}
    for record in workers.broker.read(changelog(workers, table)):
        key = json.loads(record.key)
        found[key if isinstance(key, str) else record.key.decode()] = record.value and record.json
    return found


def wait_through(workers, *topics, timeout=180):
    """Wait until each topic in turn is committed to its end."""
    for topic in topics:
        workers.wait_until(lambda: workers.broker.partitions(topic), timeout, topic)  # noqa: B023
        workers.wait_committed(topic, timeout=timeout)


def produce_at(kafka, topic, records):
    """Each record is a key, a value and a time, and goes to the partition that its key ends in.

    They go in a transaction, so that a backlog ends in an offset that is no record.
    """
    name = unique("test")
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": name})
    producer.init_transactions(30)
    producer.begin_transaction()
    for key, value, seconds in records:
        place = {"partition": int(key[-1]) % 4, "timestamp": int(seconds * 1000)}
        producer.produce(topic, json.dumps(value), key, **place)
    producer.commit_transaction(30)
    kafka.wait_for_markers(name)


def long_ago():
    return time.time() // 10 * 10 - 600


def closings(workers, table, **fields):
    events = workers.events("closed", table=table, **fields)
    return sorted((event["key"], event["start"], event["value"]) for event in events)
