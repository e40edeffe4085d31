"""The worker's one state, and every way in which it can change.

A worker joins its group, recovers its tables, passes its start gates and runs. A rebalance sends
it back to joining, although in a cooperative one the partitions that stay run on meanwhile. A stop
takes it out of that cycle until the app is started again, and a fatal fault does so for good.

An event that the table does not list for the present state is ignored. Events come from Faust's
callbacks, timers and other threads, so late ones are normal: recovery may end after a stop has
begun, and must not set the worker running again.
"""

import threading
from enum import Enum, auto


class WorkerState(Enum):
    """Where a worker stands. Whether a partition's records start is up to its own state."""

    #: The app has not started.
    NEW = auto()
    #: It is draining for a rebalance, or waiting for an assignment.
    JOINING = auto()
    #: It has an assignment, and Faust is reading the tables' changelogs.
    RECOVERING = auto()
    #: Its partitions know where to start, and wait at the start gates.
    OPENED = auto()
    RUNNING = auto()
    #: It was told to stop, and drains.
    STOPPING = auto()
    STOPPED = auto()
    #: It has met a fatal fault, and may still commit what is done.
    SURRENDERING = auto()
    #: It has surrendered, and commits nothing more.
    FENCED = auto()


class WorkerEvent(Enum):
    """What can happen to a worker."""

    START = auto()
    ASSIGN = auto()
    OPEN = auto()
    RESUME = auto()
    #: A rebalance has begun, or its session has lapsed. Partitions that stay may run on.
    HALT = auto()
    STOP = auto()
    #: The app's services have stopped.
    FINISH = auto()
    SURRENDER = auto()
    FENCE = auto()


_S, _E = WorkerState, WorkerEvent
_WAYS_OUT = {_E.STOP: _S.STOPPING, _E.SURRENDER: _S.SURRENDERING}

TRANSITIONS: dict[WorkerState, dict[WorkerEvent, WorkerState]] = {
    _S.NEW: {_E.START: _S.JOINING, **_WAYS_OUT},
    _S.JOINING: {_E.ASSIGN: _S.RECOVERING, **_WAYS_OUT},
    _S.RECOVERING: {_E.OPEN: _S.OPENED, _E.HALT: _S.JOINING, **_WAYS_OUT},
    _S.OPENED: {_E.RESUME: _S.RUNNING, _E.HALT: _S.JOINING, **_WAYS_OUT},
    _S.RUNNING: {_E.HALT: _S.JOINING, **_WAYS_OUT},
    _S.STOPPING: {_E.FINISH: _S.STOPPED, _E.START: _S.JOINING, _E.SURRENDER: _S.SURRENDERING},
    _S.STOPPED: {_E.START: _S.JOINING, _E.SURRENDER: _S.SURRENDERING},
    _S.SURRENDERING: {_E.FENCE: _S.FENCED},
    _S.FENCED: {},
}

_ASSIGNED = (_S.RECOVERING, _S.OPENED, _S.RUNNING)
_SURRENDERED = (_S.SURRENDERING, _S.FENCED)
_ENDING = (_S.STOPPING, _S.STOPPED, *_SURRENDERED)


class Worker:
    """Holds one worker's state. Any thread may read it, or report an event."""

    __slots__ = ("_lock", "state")

    def __init__(self) -> None:
        # Re-entrant, since a signal's handler may report a fault in the middle of another event.
        self._lock = threading.RLock()
        self.state = WorkerState.NEW

    def handle(self, event: WorkerEvent) -> bool:
        """Whether the event applied to the present state."""
        with self._lock:
            after = TRANSITIONS[self.state].get(event)
            if after is not None:
                self.state = after
            return after is not None

    @property
    def running(self) -> bool:
        return self.state is WorkerState.RUNNING

    @property
    def assigned(self) -> bool:
        """Whether it has an assignment that no rebalance or stop has begun to take away."""
        return self.state in _ASSIGNED

    @property
    def ending(self) -> bool:
        """Whether a stop or a surrender has begun."""
        return self.state in _ENDING

    @property
    def surrendered(self) -> bool:
        return self.state in _SURRENDERED
