"""Which writes to Kafka belong to a partition's owner, and may be made by nobody else.

Such a write can be dropped, since its record runs again. One that a timer or a web handler makes
has no record to make it again, and no next owner to overwrite, so it is always sent.
"""

from faust import current_event
from faust.types import TopicT

from faust_ext.agents.copy import Copy
from faust_ext.scope import Scope
from faust_ext.transport.plain import PlainMessage
from faust_ext.transport.runs import Run


def is_fenced(scope: Scope | None) -> bool:
    if type(scope) is Copy:
        # A stage on an in-memory channel has a lease of its own.
        return scope.receipt is not None and scope.stage.lease is scope.stage.runtime.lease
    if type(scope) is Run and scope.batching:
        channel = scope.stream.channel
        return isinstance(channel, TopicT) and channel.acks
    event = None if scope is None else current_event()
    return event is not None and type(event.message) is PlainMessage


def has_lost_its_record(scope: Scope | None) -> bool:
    """For a body that ignored its cancellation, and runs on after its partition has moved."""
    return type(scope) is Copy and scope.interrupted and any(j.origin.closed for j in scope.jobs)
