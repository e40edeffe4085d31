"""Writes that Kafka turns away, and those that a tracer must see."""

from tests.e2e.apps import HEAD
from tests.outages.apps import COPIER, by_key, numbers


def test_with_acks_0_a_refused_write_is_still_not_lost(kafka, workers):
    topic, out = kafka.create_topic(), kafka.create_topic(config={"max.message.bytes": 2000})
    kafka.produce(topic, [("key", "small"), ("key", "large" * 1000)])
    worker = workers.start(COPIER, topic=topic, env={"OUT": out}, settings={"producer_acks": 0})

    assert worker.wait() == 70
    assert "producer_acks=0" in worker.log()
    assert "MESSAGE_SIZE_TOO_LARGE" in worker.log()
    assert workers.committed(topic).get(0, 0) <= 1
    assert [record.json for record in kafka.read(out)] == ["small"]


def test_a_batch_above_the_topics_limit_is_split_and_keeps_its_order(kafka, workers):
    topic, out = kafka.create_topic(), kafka.create_topic(config={"max.message.bytes": 1000})
    records = kafka.produce(topic, numbers(0, 2000))
    settings = {"producer_compression_type": "zstd", "producer_linger": 0.05}
    workers.start(COPIER, topic=topic, env={"OUT": out}, settings=settings)

    workers.wait_committed(topic)
    assert by_key(kafka.read(out)) == by_key(records)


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
