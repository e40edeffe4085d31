"""Marks failed attempts' spans, and carries their context on to Kafka and to sinks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from faust.contrib.opentelemetry import OpenTelemetrySensor
from opentelemetry import context, propagate, trace

from faust_ext.common.text import describe_error
from faust_ext.core.scheduling.job import Job
from faust_ext.worker.kafka import Headers


class Tracer:
    """Works with the spans of this sensor, and makes its own with the sensor's tracer."""

    def __init__(self, sensor: OpenTelemetrySensor) -> None:
        self.sensor = sensor

    def attempt_failed(self, state: dict[str, trace.Span] | None, error: BaseException) -> None:
        """``state`` is what the sensor returned when the attempt began."""
        if state is not None and "span" in state:
            _mark_failed(state["span"], error)

    def failed_outside_body(self, job: Job, error: BaseException) -> None:
        """The sensor has a span only while the body has the record."""
        carrier = {
            name: value.decode(errors="replace")
            for name, value in reversed(job.record.headers)
            if isinstance(value, bytes)
        }
        span = self.sensor.tracer.start_span(
            f"{job.origin.topic} process",
            context=propagate.extract(carrier),
            kind=trace.SpanKind.CONSUMER,
            attributes={
                "messaging.system": "kafka",
                "messaging.destination.name": job.origin.topic,
                "messaging.destination.partition.id": str(job.origin.partition),
                "messaging.kafka.message.offset": job.record.offset,
            },
        )
        _mark_failed(span, error)
        span.end()

    def headers(self) -> Headers:
        """The running code's context, as a record's headers."""
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        return [(name, value.encode()) for name, value in carrier.items()]

    def current(self) -> trace.SpanContext | None:
        found = trace.get_current_span().get_span_context()
        return found if found.is_valid else None

    @contextmanager
    def writing(self, sink: str, contexts: Sequence[object]) -> Iterator[None]:
        """The span is linked to every record's. If they are all of one trace, it is part of it."""
        known = (each for each in contexts if isinstance(each, trace.SpanContext))
        sources = list({each.span_id: each for each in known}.values())
        parent = context.Context()
        if len({source.trace_id for source in sources}) == 1:
            parent = trace.set_span_in_context(trace.NonRecordingSpan(sources[0]), parent)
        span = self.sensor.tracer.start_span(
            f"{sink} write",
            context=parent,
            kind=trace.SpanKind.CLIENT,
            links=[trace.Link(source) for source in sources],
            attributes={"messaging.batch.message_count": len(contexts)},
        )
        with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
            try:
                yield
            except BaseException as error:
                _mark_failed(span, error)
                raise


def _mark_failed(span: trace.Span, error: BaseException) -> None:
    span.set_attribute("error.type", type(error).__qualname__)
    span.record_exception(error)
    span.set_status(trace.StatusCode.ERROR, describe_error(error))
