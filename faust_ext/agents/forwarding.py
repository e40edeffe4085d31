"""The body of a stage that carries records across a ``group_by`` or ``through``."""

from inspect import isawaitable
from itertools import takewhile

from faust.types import TP

from faust_ext.agents.copy import Copy
from faust_ext.agents.route import Hop
from faust_ext.agents.steps import Step, apply_steps
from faust_ext.agents.stream import KeyedStream
from faust_ext.ordering.job import Job
from faust_ext.scope import waiting_for_output
from faust_ext.transport.dropped import OutputDropped
from faust_ext.transport.encoding import Encoder
from faust_ext.transport.outbox import Outbox
from faust_ext.transport.sending import send_traced, sends_are_traced


class _Forwarded:
    """Holds a source record until Kafka has everything that was made of it."""

    __slots__ = ("copy", "job")

    def __init__(self, copy: Copy, job: Job) -> None:
        self.copy = copy
        self.job = job

    def written(self, tp: TP, offset: int) -> None:
        self.job.release()

    def refused(self, error: BaseException) -> None:
        if isinstance(error, OutputDropped):
            self.job.release()
        else:
            self.copy.output_failed(self.job, error)


def _first_filters(hop: Hop) -> list[Step]:
    return list(takewhile(lambda step: step.kind == "filter", hop.steps))


async def forward(hop: Hop, outbox: Outbox, stream: KeyedStream, copy: Copy) -> None:
    topic = hop.target.get_topic_name()
    encoder = Encoder(stream.app, hop.target)
    traced = sends_are_traced()
    async for value in copy:
        job: Job = copy.receipt
        record = job.record
        # All are encoded before any is sent, so that a retry does not repeat the first few.
        outgoing = []
        for item in await apply_steps(copy, hop.steps, value) if hop.new_values else (value,):
            key = record.key
            if hop.key is not None:
                try:
                    named = hop.key(item)
                    if type(named) is not str and isawaitable(named):
                        named = await named
                except Exception:
                    # A filter may be there to keep just such a value from the key function.
                    if hop.new_values or await apply_steps(copy, _first_filters(hop), item):
                        raise
                    continue
                key = encoder.key(named)
            data = encoder.value(item) if hop.new_values else record.value
            outbox.measure(key, data, record.headers)
            outgoing.append((outbox.partition_for(topic, key), key, data))
        if job.origin.closed:
            continue  # a step outlasted the drain, and the record is the next owner's
        if traced:
            for partition, key, data in outgoing:
                await send_traced(hop.target, partition, key, data, record.headers)
            continue
        sender = _Forwarded(copy, job)
        for partition, key, data in outgoing:
            outbox.send(topic, partition, key, data, record.headers, sender, fenced=True)
            job.hold()
        if outbox.full:
            with waiting_for_output():
                await outbox.wait_for_room()
