"""A topic, and workers that send it to the double through each form of agent."""

import textwrap

PRELUDE = """
import asyncio, os, threading
from concurrent.futures import ThreadPoolExecutor
from tests.support.app import TOPIC, faust_ext, make_app, note

app = make_app()
ext = faust_ext.install(app)
topic = app.topic(TOPIC)
sink = faust_ext.FirehoseSink("events", {options})

@app.timer(0.2)
async def report():
    health = ext.health()
    threads = threading.active_count()
    note("report", status=health.status, reasons=str(health.reasons), threads=threads,
         received=app.monitor.messages_received_total,
         pauses=sum(app.monitor.topic_buffer_full.values()),
         **sink.stats())

def output(value):
    return "x" * 1_024_000 if value.get("oversize") else value
"""

AGENTS = {
    "ext sink=": """
        @ext.agent(topic, sink=[sink])
        async def work(stream):
            async for value in stream:
                yield output(value)
        """,
    "ext put": """
        @ext.agent(topic)
        async def work(stream):
            async for value in stream:
                await sink.put(output(value))
        """,
    "plain sink=": """
        @app.agent(topic, sink=[sink])
        async def work(stream):
            async for value in stream:
                yield output(value)
        """,
    "plain put": """
        @app.agent(topic, concurrency=4)
        async def work(stream):
            async for value in stream:
                await sink.put(output(value))
        """,
    "plain take": """
        @app.agent(topic, sink=[sink])
        async def work(stream):
            async for values in stream.take(10, within=0.2):
                for value in values:
                    yield output(value)
        """,
}
PLAIN = [form for form in AGENTS if form.startswith("plain")]


class Job:
    """One topic of numbered records, and the workers that send it to the double."""

    def __init__(self, kafka, workers, double):
        self.kafka, self.workers, self.double = kafka, workers, double
        self.topic = kafka.create_topic()
        self.records = []

    def produce(self, count, special=None):
        numbers = range(len(self.records), len(self.records) + count)
        values = [(f"key{n}", {"n": n, **(special or {}).get(n, {})}) for n in numbers]
        self.records += self.kafka.produce(self.topic, values)

    def start(self, agent="ext sink=", options="", prefix="", **settings):
        body = textwrap.dedent(AGENTS.get(agent, agent))
        source = prefix + PRELUDE.format(options=options) + body
        return self.workers.start(source, topic=self.topic, env=self.double.env, settings=settings)

    def finish(self):
        self.workers.wait_committed(self.topic)

    def committed(self):
        return self.workers.committed(self.topic).get(0, 0)

    def delivered(self):
        return sorted(event["n"] for event in self.double.events("events"))

    def report(self, condition):
        """Wait for a report, newer than this call, that meets `condition`."""
        seen = len(self.workers.events("report"))
        return self.workers.wait_until(
            lambda: next(filter(condition, self.workers.events("report")[seen:]), None),
            describe=lambda: f"a report; the last is {self.workers.events('report')[-1:]}",
        )

    def let_commits_pass(self):
        """Wait while the worker goes through several commit intervals."""
        self.workers.wait_events("report", len(self.workers.events("report")) + 5)
