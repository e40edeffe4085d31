"""Apps that write to Kafka, and report their health, for tests in which Kafka misbehaves."""

from tests.e2e.apps import HEAD

HEALTH = """
import threading, time

def report():
    while True:
        note("report", **vars(ext.health()))
        time.sleep(0.1)

threading.Thread(target=report, daemon=True).start()
out = app.topic(os.environ.get("OUT", "unused"))
"""

#: Sends each value on under its key.
COPIER = (
    HEAD
    + HEALTH
    + """
@ext.agent(topic, **OPTIONS)
async def work(stream):
    async for key, value in stream.items():
        with handling():
            await out.send(key=key, value=value)
"""
)
#: The same, but the body waits for Kafka's answer.
AWAITING_COPIER = COPIER.replace("await out.send(", "await (await out.send(").replace(
    "value=value)", "value=value))"
)


def numbers(first, last, keys=4):
    return [(f"key{n % keys}", n) for n in range(first, last)]


def by_key(records):
    """{key: its values, in the order of the log}"""
    found = {}
    for record in records:
        found.setdefault(record.key, []).append(record.json)
    return found
