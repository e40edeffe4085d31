"""Faust's tracing sensors, and others that keep something on a message."""

from collections import Counter

import pytest

from tests.e2e.apps import HEAD

OPENTRACING = """
import os, faust, opentracing
from opentracing.mocktracer import MockTracer
from faust.sensors.distributed_tracing import TracingSensor
from faust.utils.tracing import current_span
from tests.support.app import TOPIC, faust_ext, make_app, note

class Tracer(MockTracer):
    def _append_finished_span(self, span):
        note("span", name=span.operation_name, id=span.context.span_id, parent=span.parent_id)

class Stamp(faust.Sensor):
    def on_message_in(self, tp, offset, message):
        message.stamp = offset

    def on_message_out(self, tp, offset, message):
        note("out", stamp=message.stamp)

opentracing.tracer = Tracer()
app = make_app()
ext = faust_ext.install(app)
app.sensors.add(TracingSensor())
app.sensors.add(Stamp())

async def body(stream):
    async for event in stream.events():
        note("ran", stamp=event.message.stamp, traced=current_span() is not None)

for number, kind in enumerate(os.environ["KINDS"].split()):
    (ext if kind == "ext" else app).agent(app.topic(TOPIC), name=f"agent{number}")(body)
"""


@pytest.mark.parametrize("kinds", ["ext", "ext ext plain"])
def test_a_record_has_one_span_with_a_child_for_each_agent(kafka, workers, kinds):
    topic, count, agents = kafka.create_topic(), 100, len(kinds.split())
    kafka.produce(topic, [(f"key{n % 7}", n) for n in range(count)])
    worker = workers.start(OPENTRACING, topic=topic, env={"KINDS": kinds})
    workers.wait_events("ran", count * agents, timeout=40)
    workers.wait_committed(topic)

    consumed = [span["id"] for span in workers.events("span", name=f"consume-from-{topic}")]
    parents = Counter(span["parent"] for span in workers.events("span", name=f"job-{topic}"))
    assert len(consumed) == count
    assert parents == dict.fromkeys(consumed, agents)
    assert sorted(each["stamp"] for each in workers.events("out")) == list(range(count))
    assert len(workers.events("ran", traced=True)) >= count
    assert "AttributeError" not in worker.log()


OPENTELEMETRY = """
import asyncio
from faust.contrib.opentelemetry import setup_opentelemetry
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from tests.support.app import TOPIC, faust_ext, make_app, note

def describe(span):
    return {"name": span.name, "trace": span.get_span_context().trace_id}

class Journal(SpanProcessor):
    def on_end(self, span):
        note("span", **describe(span))

provider = TracerProvider()
provider.add_span_processor(Journal())
trace.set_tracer_provider(provider)
app = make_app()
ext = faust_ext.install(app)
setup_opentelemetry(app)

def parity(value):
    note("key", value=value, **describe(trace.get_current_span()))
    return str(value % 2)

@ext.agent(app.topic(TOPIC), concurrency=3)
async def work(stream):
    async for value in stream.group_by(parity, name="parity", partitions=1):
        await asyncio.sleep(0.01)
        note("body", value=value, **describe(trace.get_current_span()))
"""


def test_a_sensors_span_is_current_on_both_sides_of_group_by(kafka, workers):
    topic, values = kafka.create_topic(), range(1, 9)
    headers = {n: [("traceparent", f"00-{n:032x}-{n:016x}-01".encode())] for n in values}
    kafka.produce(topic, [("key", n, 0, headers[n]) for n in values])
    worker = workers.start(OPENTELEMETRY, topic=topic)
    spans = workers.wait_events("span", 2 * len(values))

    assert Counter(span["trace"] for span in spans) == dict.fromkeys(values, 2)
    for place, ending in (("key", f"{topic} process"), ("body", "-repartition process")):
        seen = workers.events(place)
        assert sorted((each["value"], each["trace"]) for each in seen) == [(n, n) for n in values]
        assert all(each["name"].endswith(ending) for each in seen)
    assert "Failed to detach" not in worker.log()


EVERY_WAY_OUT = """
from faust.contrib.opentelemetry import setup_opentelemetry
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from faust_ext import BatchSink, DeadLetter, Retry
from tests.support.app import TOPIC, faust_ext, make_app, note

class Journal(SpanProcessor):
    def on_end(self, span):
        note(
            "span", name=span.name, trace=span.context.trace_id, id=span.context.span_id,
            parent=span.parent and span.parent.span_id, error=span.attributes.get("error.type"),
            ok=span.status.is_ok, links=[link.context.span_id for link in span.links],
        )

provider = TracerProvider()
provider.add_span_processor(Journal())
trace.set_tracer_provider(provider)
app = make_app()
ext = faust_ext.install(app)
setup_opentelemetry(app)
out, dead = app.topic(TOPIC + "-out"), DeadLetter(TOPIC + "-dead")

def store(values):
    note("store", span=trace.get_current_span().get_span_context().span_id)

@ext.agent(app.topic(TOPIC), sink=[out, BatchSink(store)], retry=Retry(attempts=2), on_failure=dead)
async def work(stream):
    async for value in stream.group_by(str, name="self", partitions=1):
        if value == "bad":
            raise KeyError(value)
        await out.send(value="send")
        out.send_soon(value="send_soon")
        yield "sink"
"""


def test_attempts_are_spans_and_the_context_goes_on_by_every_way_out(kafka, workers):
    topic = kafka.create_topic()
    kafka.create_topic(name=f"{topic}-out")
    values = {1: "good", 2: "bad", 3: b"{not json"}
    sent = {n: f"00-{n:032x}-{n:016x}-01".encode() for n in values}
    kafka.produce(topic, [("key", values[n], 0, [("traceparent", sent[n])]) for n in values])
    workers.start(EVERY_WAY_OUT, topic=topic)
    workers.wait_events("span", 8)
    workers.wait_until(lambda: len(kafka.read(f"{topic}-dead")) == 2)

    def parent(record):
        _, trace, span, _ = record.headers["traceparent"].split(b"-")
        return int(trace, 16), int(span, 16)

    forwarded, body, write = workers.events("span", trace=1, ok=True)
    assert (forwarded["parent"], body["parent"]) == (1, forwarded["id"])
    assert (write["parent"], write["links"]) == (body["id"], [body["id"]])
    assert workers.events("store")[0]["span"] == write["id"]
    assert {record.json: parent(record) for record in kafka.read(f"{topic}-out")} == dict.fromkeys(
        ("send", "send_soon", "sink"), (1, body["id"])
    )

    forwarded, *attempts = workers.events("span", trace=2)
    assert [(each["parent"], each["ok"], each["error"]) for each in attempts] == [
        (forwarded["id"], False, "KeyError")
    ] * 2
    undecoded = [(each["parent"], each["error"]) for each in workers.events("span", trace=3)]
    assert undecoded == [(3, "ValueDecodeError")] * 2
    assert sorted(map(parent, kafka.read(f"{topic}-dead"))) == [(2, forwarded["id"]), (3, 3)]


def test_a_trace_goes_on_through_group_by_and_sends(kafka, workers):
    app = (
        HEAD
        + """
from opentelemetry import trace
from opentelemetry.instrumentation.aiokafka import AIOKafkaInstrumentor
from opentelemetry.sdk.trace import TracerProvider

trace.set_tracer_provider(TracerProvider())
AIOKafkaInstrumentor().instrument()
out = app.topic(os.environ["OUT"])

class Tracer(faust.Sensor):
    '''Makes a span current for each record, in the trace that its headers name.'''

    def on_stream_event_in(self, tp, offset, stream, event):
        from opentelemetry import context, propagate
        parent = propagate.extract({name: data.decode() for name, data in event.headers.items()})
        span = trace.get_tracer("test").start_span("record", parent)
        note("span", topic=tp.topic, trace=f"{span.get_span_context().trace_id:032x}")
        return {"token": context.attach(trace.set_span_in_context(span))}

app.sensors.add(Tracer())

@ext.agent(topic)
async def work(stream):
    async for value in stream.group_by(str, name="value", partitions=1):
        await out.send(value=value)
"""
    )
    topic, out = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, [("key", 1)])
    workers.start(app, topic=topic, env={"OUT": out})
    workers.wait_until(lambda: kafka.read(out))

    before, after = workers.events("span")
    assert (before["topic"], after["trace"]) == (topic, before["trace"])
    assert before["trace"] in kafka.read(out)[0].headers["traceparent"].decode()
