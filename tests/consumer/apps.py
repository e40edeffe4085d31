"""An app and input whose checkpoint does not fit into a commit."""

import random

from tests.e2e.apps import HEAD

COUNT = 3000
SETTINGS = {"ext_max_checkpoint_chars": 300, "ext_max_buffered_records": 200}

APP = (
    HEAD
    + """
@ext.agent(topic, retry=Retry(attempts=1, initial=600, maximum=600), **OPTIONS)
async def work(stream):
    async for value in stream:
        with handling():
            assert value["healthy"] or flag("mended")
"""
)


def produce_some_stuck(kafka, topic):
    """Each on its own key, and scattered, so that no checkpoint can compress them away."""
    draw = random.Random(1).random
    values = [{"n": n, "healthy": draw() > 0.3} for n in range(COUNT)]
    records = kafka.produce(topic, [(f"key{each['n']}", each) for each in values], batch=50)
    return records, sum(each["healthy"] for each in values)
