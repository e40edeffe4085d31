"""What a plain agent yields or puts into a sink."""

from collections.abc import Callable, Collection, Hashable
from inspect import isawaitable
from typing import Any, Protocol

from faust.types import TP, AgentT, ChannelT

from faust_ext.adapters.faust.topic_sinks import TopicSinks
from faust_ext.common.faults import Fault
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.partition_state import PartitionState
from faust_ext.errors import RejectedValue
from faust_ext.sinks.keyed import without_key
from faust_ext.worker.scope import PLAIN_AGENT_REMEDY, Claim, Completion


def teach_keyed(agent: Any) -> None:
    """Faust would serialize a ``Keyed`` whole, as if it were the value."""
    topic_sinks, stock_reply = TopicSinks(agent), agent._reply

    async def delegate_to_sinks(value: object) -> None:
        for sink in agent._sinks:
            if isinstance(sink, AgentT | ChannelT):
                await topic_sinks.send(sink, value)
            elif isawaitable(result := sink(without_key(value))):
                await result

    async def reply(key: object, value: object, reply_to: str, correlation_id: str) -> None:
        await stock_reply(key, without_key(value), reply_to, correlation_id)

    agent._delegate_to_sinks, agent._reply = delegate_to_sinks, reply
    topic_sinks.check_at_start(agent._sinks)


class Reader(Protocol):
    """The plain agents' reader of a partition. Once it is closed, its records run again."""

    tp: TP
    closed: bool


class PlainOutput:
    """The ``TrackedOutput`` of one value. ``readers`` are those of its records, if known."""

    awaited = rejected_before = False
    place = None

    def __init__(
        self,
        app: Any,
        completion: Completion,
        readers: Collection[Reader],
        lane: Hashable,
        fail: Callable[[Fault], None],
    ) -> None:
        self._app = app
        self._completion = completion
        self._readers = readers
        self._fail = fail
        self.lane = lane

    def claim(self) -> Claim:
        if not self._readers:
            return "ours"
        if not (open_readers := [reader for reader in self._readers if not reader.closed]):
            return "moved"
        consumer = self._app.consumer
        assignments: AssignmentManager = consumer.assignments
        partitions = (assignments.partitions.get(reader.tp) for reader in open_readers)
        drained = any(each is None or each.state is PartitionState.DRAINED for each in partitions)
        return "in doubt" if drained or consumer.lease.lapsed else "ours"

    def is_owned(self) -> bool:
        return self.claim() == "ours"

    def hold(self) -> None:
        self._completion.hold()

    def release(self) -> None:
        self._completion.release()

    def reject(self, error: RejectedValue) -> None:
        """The hold stays, so the record is not committed. The error's text may quote the value."""
        self._fail(Fault(f"A sink rejected a value. {PLAIN_AGENT_REMEDY}", error))
