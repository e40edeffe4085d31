"""Errors that reach the failure policy inside an exception group or Faust's DecodeError."""

import sys

import pytest

from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
from collections import Counter
from faust.serializers import codecs

tries = Counter()

def reach(value, place):
    if value["fails in"] == place:
        tries[value["id"]] += 1
        if tries[value["id"]] <= value["times"]:
            raise eval(value["with"])(f"{place} is away")

class Remote(codecs.Codec):
    def _loads(self, data):
        reach(json.loads(data), "codec")
        return json.loads(data)

class Registry(faust.Schema):
    def loads_value(self, app, message, **options):
        reach(json.loads(message.value), "schema")
        return super().loads_value(app, message, **options)

async def call(value):
    reach(value, "group")

async def nested(value):
    async with asyncio.TaskGroup() as group:
        group.create_task(call(value))

@ext.agent(
    app.topic(TOPIC, schema=Registry(value_serializer=Remote())),
    retry=Retry(attempts=3, initial=0.01, on=ConnectionError),
    on_failure=DeadLetter(os.environ["DEAD"]),
    **OPTIONS,
)
async def work(stream):
    async for value in stream:
        async with asyncio.TaskGroup() as group:
            group.create_task(nested(value))
        note("ran", id=value["id"])
"""
)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs asyncio.TaskGroup")
@pytest.mark.parametrize("options", ["{}", "dict(key=lambda value: value['id'])"])
def test_the_cause_decides_on_retries_and_is_named(kafka, workers, options):
    topic, dead = kafka.create_topic(), kafka.create_topic()
    places = ["group", "codec", "schema"]
    kinds = {"blip": ("ConnectionResetError", 1), "down": ("ConnectionError", 99)}
    kinds["bad"] = ("KeyError", 99)
    values = [
        {"id": f"{place} {kind}", "fails in": place, "with": error, "times": times}
        for place in places
        for kind, (error, times) in kinds.items()
    ]
    kafka.produce(topic, [(value["id"], value) for value in values])
    worker = workers.start(APP, topic=topic, env={"DEAD": dead, "OPTIONS": options})
    workers.wait_committed(topic)
    assert {event["id"] for event in workers.events("ran")} == {f"{p} blip" for p in places}
    letters = {letter.key.decode(): dict(letter.headers) for letter in kafka.read(dead)}
    for place in places:
        down, bad = letters.pop(f"{place} down"), letters.pop(f"{place} bad")
        assert (down["faust-ext-attempts"], bad["faust-ext-attempts"]) == (b"3", b"1")
        assert f"ConnectionError: {place} is away".encode() in down["faust-ext-error"]
        assert b"KeyError" in bad["faust-ext-error"]
        assert down["faust-ext-version"] == b"1"
    assert not letters
    assert "ConnectionResetError" in worker.log()
