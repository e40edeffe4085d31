"""The trace context that goes into the headers of what is sent."""

from typing import TYPE_CHECKING, Any

from aiokafka import AIOKafkaProducer
from faust.types import FutureMessage, PendingMessage, TopicT

from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.worker.kafka import Headers

if TYPE_CHECKING:
    from faust_ext.adapters.faust.spans import Tracer


def sends_are_traced() -> bool:
    return hasattr(AIOKafkaProducer.send, "__wrapped__")


def trace_headers(record_writer: RecordWriter) -> Headers:
    """Empty where aiokafka is instrumented, since that adds its own."""
    tracer = record_writer.sensors.tracer
    return () if tracer is None or sends_are_traced() else tracer.headers()


def continue_trace(tracer: "Tracer", headers: Headers) -> Headers:
    """A forwarded record's headers, with the running code's trace context in place of its own."""
    trace = tracer.headers()
    names = {name for name, _ in trace}
    kept = [header for header in headers if header[0] not in names]
    return kept if sends_are_traced() else [*kept, *trace]


async def send_traced(
    topic: TopicT, partition: int, key: bytes | None, value: bytes | None, headers: Headers
) -> None:
    """Send bytes the long way, as Faust's own ``group_by`` does, so that the tracer sees them."""
    fields: Any = (topic, key, value, partition, None, list(headers), None, None, None)
    await topic.publish_message(FutureMessage(PendingMessage(*fields)), wait=False)
