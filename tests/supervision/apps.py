"""The app that most crash tests run, and what they check about a surrender."""

from confluent_kafka import Consumer

from faust_ext.core.offsets.checkpoint import read_checkpoint
from faust_ext.core.offsets.extension import read_extension
from tests.support.wait import wait_until

EXIT_CODE = 70
#: So long that no take-over in these tests can be owed to it.
PATIENT = {"broker_session_timeout": 300, "broker_request_timeout": 300}

HEAD = """
import asyncio, ctypes, logging, os, sys, threading, time
import faust
from tests.support.app import *
app = make_app()

def on_surrender(fault):
    note("surrender", cause=fault.cause, agent=fault.agent, offset=fault.offset,
         partition=fault.partition, live=ext.health().live)

class Doom(BaseException): ...
class Custom(Exception): ...

def throw(error):
    raise error

async def later(action):
    await asyncio.sleep(0)
    action()

async def forever():
    await asyncio.Event().wait()

async def shrug():
    while True:
        try:
            await forever()
        except asyncio.CancelledError:
            pass

def cancel(name):
    for task in asyncio.all_tasks():
        if name in task.get_name():
            task.cancel()

sensor = eval(f"faust_ext.CrashSensor({os.environ.get('SENSOR', 'on_surrender=on_surrender')})")
ext = faust_ext.install(app, crash_sensor=sensor)
topic = app.topic(TOPIC)
agent = {"ext": ext.agent, "plain": app.agent}[os.environ.get("KIND", "ext")]
"""

#: `faulty` puts code in it, which runs on the record whose value is "bad".
FAULTY = (
    HEAD
    + """
@agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            if value == "bad":
                pass  # FAULT
"""
)

BAD = 3


def faulty(fault, app=FAULTY):
    return app.replace("pass  # FAULT", fault)


def produce_with_one_bad(broker):
    """One lane, with offset BAD in the middle of it."""
    topic = broker.create_topic()
    broker.produce(topic, [("key", "bad" if n == BAD else "good") for n in range(2 * BAD)])
    return topic


def next_member_starts_at(kafka, workers, topic):
    """The first offset that Kafka gives a new member, with no checkpoint to skip any after it."""
    for commit in workers.commits(topic).values():
        assert (read_checkpoint(*commit), read_extension(commit).sections) == ({}, None)
    config = {"group.id": workers.group, "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": kafka.address, "enable.auto.commit": False, **config})
    try:
        consumer.subscribe([topic])
        return wait_until(lambda: consumer.poll(0.2), 60, "a record").offset()
    finally:
        consumer.close()
