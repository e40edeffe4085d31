"""The body of a stage that carries records across a ``group_by`` or ``through``."""

from inspect import isawaitable
from itertools import takewhile

from faust.types import TP

from faust_ext.adapters.faust.agents.steps import Step, apply_steps
from faust_ext.adapters.faust.agents.stream import KeyedStream
from faust_ext.adapters.faust.agents.topology import RepartitionStep
from faust_ext.adapters.faust.encoding import Encoder
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.adapters.faust.output.trace_headers import (
    continue_trace,
    send_traced,
    sends_are_traced,
)
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.actor import Actor
from faust_ext.worker.kafka import OutputDropped
from faust_ext.worker.scope import waiting_for_output


class _Forwarded:
    """Holds a source record until Kafka has everything that was made of it."""

    __slots__ = ("actor", "job")

    def __init__(self, actor: Actor, job: Job) -> None:
        self.actor = actor
        self.job = job

    def written(self, tp: TP, offset: int) -> None:
        self.job.release()

    def refused(self, error: BaseException) -> None:
        if isinstance(error, OutputDropped):
            self.job.release()
        else:
            self.actor.output_failed(self.job, error)


def _first_filters(repartition: RepartitionStep) -> list[Step]:
    return list(takewhile(lambda step: step.kind == "filter", repartition.steps))


async def forward(
    repartition: RepartitionStep,
    record_writer: RecordWriter,
    stream: KeyedStream[object],
    actor: Actor,
) -> None:
    topic = repartition.target.get_topic_name()
    encoder = Encoder(stream.app, repartition.target)
    traced = sends_are_traced()
    async for value in actor:
        job = actor.completion
        assert isinstance(job, Job)
        record = job.record
        headers = record.headers
        if (tracer := record_writer.sensors.tracer) is not None:
            headers = continue_trace(tracer, headers)
        # All are encoded before any is sent, so that a retry does not repeat the first few.
        outgoing = []
        for item in (
            await apply_steps(actor, repartition.steps, value)
            if repartition.new_values
            else (value,)
        ):
            key = record.key
            if repartition.key is not None:
                try:
                    named = repartition.key(item)
                    if type(named) is not str and isawaitable(named):
                        named = await named
                except Exception:
                    # A filter may be there to keep just such a value from the key function.
                    if repartition.new_values or await apply_steps(
                        actor, _first_filters(repartition), item
                    ):
                        raise
                    continue
                key = encoder.key(named)
            data = encoder.value(item) if repartition.new_values else record.value
            record_writer.measure(key, data, headers)
            outgoing.append((record_writer.partition_for(topic, key), key, data))
        if job.origin.closed:
            continue  # a step outlasted the drain, and the record is the next owner's
        if traced:
            for partition, key, data in outgoing:
                await send_traced(repartition.target, partition, key, data, headers)
            continue
        if (attempt := actor.attempt) is not None:
            for partition, key, data in outgoing:
                attempt.send(record_writer.make_write(topic, partition, key, data, headers))
            continue
        callback = _Forwarded(actor, job)
        for partition, key, data in outgoing:
            record_writer.send(topic, partition, key, data, headers, callback, fenced=True)
            job.hold()
        if record_writer.full:
            with waiting_for_output():
                await record_writer.wait_for_room()
