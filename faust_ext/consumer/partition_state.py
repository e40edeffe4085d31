"""The one state of an owned partition, and every way in which it can change.

A partition is opened at its last commit, and runs. It is halted and drained when it is to move,
or when the whole worker halts, as in an eager rebalance. If the next assignment leaves it here,
it goes round again with the records that it has in memory. Otherwise it is closed. As for the
worker, an event that is not listed is ignored.
"""

from enum import Enum, auto


class PartitionState(Enum):
    """Where a partition stands. It is fetched, and its records start, only in ``RUNNING``."""

    #: It knows where to start, and waits for the worker to run.
    OPENED = auto()
    RUNNING = auto()
    #: No record starts. Those that are running may finish, and what is done is committed.
    HALTED = auto()
    #: Its last commit has been made. It may have another owner, so none follows unless it is kept.
    DRAINED = auto()
    #: It has stayed through a rebalance, and waits for its tables to recover.
    KEPT = auto()
    #: It has gone, and its unfinished records are the next owner's.
    CLOSED = auto()


class PartitionEvent(Enum):
    """What can happen to a partition."""

    RESUME = auto()
    HALT = auto()
    DRAIN = auto()
    KEEP = auto()
    OPEN = auto()
    CLOSE = auto()


_S, _E = PartitionState, PartitionEvent

TRANSITIONS: dict[PartitionState, dict[PartitionEvent, PartitionState]] = {
    _S.OPENED: {_E.RESUME: _S.RUNNING, _E.HALT: _S.HALTED, _E.CLOSE: _S.CLOSED},
    _S.RUNNING: {_E.HALT: _S.HALTED, _E.CLOSE: _S.CLOSED},
    _S.HALTED: {_E.DRAIN: _S.DRAINED, _E.KEEP: _S.KEPT, _E.CLOSE: _S.CLOSED},
    _S.DRAINED: {_E.KEEP: _S.KEPT, _E.CLOSE: _S.CLOSED},
    _S.KEPT: {_E.OPEN: _S.OPENED, _E.HALT: _S.HALTED, _E.CLOSE: _S.CLOSED},
    _S.CLOSED: {},
}
