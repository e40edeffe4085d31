"""Finds the partitions on which an agent has unfinished records and finishes none."""

from collections.abc import Collection, Hashable, Iterator, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from faust.types import TP

from faust_ext.adapters.faust.agents.channels import senders_awaiting_batches
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.relay import Relay
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.partition import Reader
from faust_ext.consumer.partition_state import PartitionState
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.stage import Stage

#: Parked and paused keys do not clear by themselves, so there is no need to wait long.
_BLOCKED_SECONDS = 3.0
_REBALANCING = "its records are waiting for a rebalance, or the recovery that follows it"


class Standstill(NamedTuple):
    """A partition on which nothing has moved: since when, and why."""

    tp: TP
    since: float
    #: Names no partition, so that those with one cause make one reason.
    cause: str


class _StageView:
    """Where an ``@ext.agent``'s records are just now. Each part is worked out on first use."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.name = stage.agent

    @cached_property
    def _in_hand(self) -> dict[object, str]:
        states: dict[object, str] = {}
        for actor in self._stage.running():
            state = "output" if actor.output_waits else "filling" if actor.filling else "running"
            states.update(dict.fromkeys((job.origin for job in actor.jobs), state))
        return states

    @cached_property
    def _ready(self) -> Collection[object]:
        return {job.origin for job in self._stage.lanes.ready}

    @cached_property
    def _failing(self) -> dict[object, str]:
        stage = self._stage
        return {
            **dict(stage.shelf.kinds_by_reader().items()),
            **{job.origin: "retrying" for job in stage.failures.failing},
            **{job.origin: "limited" for job in stage.flow.detained()},
            **{job.origin: setback.kind for job, setback in stage.setbacks.jobs.items()},
            **{job.origin: "paused" for job in stage.paused},
            **{job.origin: "parked" for job in stage.failures.parked},
            **{job.origin: "suspected" for job in stage.dispatcher.guard.waiting},
            **{job.origin: "suspected" for job in stage.quarantine.suspects()},
            **{job.origin: "quarantined" for job in stage.quarantine.quarantined()},
        }

    @cached_property
    def _awaiting_turn(self) -> Collection[object]:
        filling = (job for actor in self._stage.running() if actor.filling for job in actor.jobs)
        return {*self._stage.lanes.ready, *filling}

    def _why_ready_records_wait(self) -> str:
        flow = self._stage.flow
        if flow.stopped:
            return "agent paused" if flow.paused else "outage"
        if flow.throttle is not None:
            return "slowed"
        return "queued" if self._stage.options.rate_limit is None else "paced"

    def holds_up(self, reader: Reader, offset: int) -> bool:
        job = reader.tracker.pending.get(offset)
        if isinstance(job, Job) and (job.failure is not None or job in self._stage.setbacks.jobs):
            return True  # also while it is back in the queue for a retry
        return reader.tracker.is_unfinished(offset) and job not in self._awaiting_turn

    def state(self, tp: TP, reader: Reader) -> str:
        reader = self._stage.readers[tp]
        if reader.ran > reader.finished and self._stage.causality is None:
            return "output"
        if reader in self._in_hand:
            return self._in_hand[reader]
        if reader in self._ready:
            return self._why_ready_records_wait()
        return self._failing.get(reader, "output" if reader.ran > reader.finished else "waiting")


class _PlainView:
    """Where the plain agents' records are just now."""

    name = "a plain agent"

    def __init__(self, ack_tracker: AckTracker) -> None:
        self._ack_tracker = ack_tracker

    @cached_property
    def _in_hand(self) -> dict[object, str]:
        ack_tracker, states, gathered = self._ack_tracker, {}, {}
        holders = ack_tracker.holders()
        for run in ack_tracker.runs.values():
            if run.stream in holders and run.output_waits:
                states[run.stream] = "output"
            elif run.stream in holders and not run.asking:
                states[run.stream] = "running"
            elif run.batching:
                states[run.stream] = "filling"
                if run.batcher is not None:
                    gathered[run.stream] = run.not_yet_given
        found: dict[object, str] = {}
        for message, streams in ack_tracker.in_hand.items():
            for stream in streams:
                if found.get(message.reader, "filling") == "filling":
                    given = stream in gathered and message not in gathered[stream]
                    state = None if given else states.get(stream)
                    found[message.reader] = state or "unacknowledged"
        return found

    def holds_up(self, reader: Reader, offset: int) -> bool:
        held = any(
            each.offset == offset and each.reader is reader for each in self._ack_tracker.in_hand
        )
        return held and self._in_hand.get(reader) != "filling"

    def state(self, tp: TP, reader: Reader) -> str:
        return self._in_hand.get(reader, "settling" if self._ack_tracker.unsettled else "queued")


class ReaderViews:
    """Says where each reader's records are. It caches, so make a new one for each look."""

    def __init__(self, stages: Sequence[Stage], ack_tracker: AckTracker, relay: Relay) -> None:
        self._stages: dict[Reader, Stage] = {
            reader: stage for stage in stages for reader in stage.readers.values()
        }
        self._stage_views = {stage: _StageView(stage) for stage in stages}
        self._plain_view = _PlainView(ack_tracker)
        self._relay = relay

    def of(self, reader: Reader) -> _StageView | _PlainView:
        stage = self._stages.get(reader)
        return self._plain_view if stage is None else self._stage_views[stage]

    def agent_of(self, tp: TP, reader: Reader) -> Hashable:
        """Equal for readers whose records compete: those of one stage, or of the same queues."""
        return self._stages.get(reader) or frozenset(
            channel.queue for channel in self._relay.channels(tp)
        )

    @cached_property
    def _awaiting_batches(self) -> set[object]:
        return senders_awaiting_batches()

    def awaits_a_batch(self, reader: Reader) -> bool:
        """Whether it has sent items to an in-memory channel whose ``take()`` has room to fill."""
        return (reader if reader in self._stages else None) in self._awaiting_batches

    def holds_up(self, reader: Reader, offset: int) -> bool:
        """Whether that record is unfinished, and not merely waiting for its turn."""
        return self.of(reader).holds_up(reader, offset)


#: For each state that a view can report. The blank is for the agent's name.
_CAUSES = {
    "output": "{} is waiting for its output to be delivered",
    "settling": "{} is waiting for its output to be delivered",
    "running": "{} has not finished the records that it has in hand",
    "filling": "{} is waiting for more records to fill a batch",
    "queued": "its records have not been taken by {}",
    "unacknowledged": "{} has not acknowledged its records",
    "retrying": "its records are waiting for {} to retry one",
    "parked": "its records are behind keys that {} has parked",
    "quarantined": "its records are behind one that {} has quarantined",
    "suspected": "its records are waiting while {} looks for one that ends workers",
    "paused": "its records are behind keys of {} that are paused",
    "agent paused": "its records are waiting for {} to be resumed",
    "outage": "its records are waiting for a dependency of {} that is down",
    "paced": "its records are waiting for the rate limit of {}",
    "limited": "its records are waiting for the rate limit of their keys in {}",
    "slowed": "its records are waiting for a dependency that throttles {}",
    "throttled": "its records are behind keys of {} that a dependency keeps throttling",
    "delayed": "its records are behind keys that {} has delayed with RetryAfter",
    "waiting": "its records are waiting in {}",
}


class _Clock(NamedTuple):
    """A reader that had records to do at the last look."""

    reader: Reader
    since: float


class ReaderClocks:
    """Remembers, from one look to the next, how long each reader has finished nothing.

    A rebalance resets no clock, or one that came again and again would hide any standstill.
    """

    def __init__(self) -> None:
        #: By partition and the reader's name, since a rebalance may replace the reader itself.
        self._clocks: dict[tuple[TP, bytes], _Clock] = {}
        self._finished: dict[Reader, int] = {}
        #: When each stage, or each set of plain agents, last finished a record anywhere.
        self._moved_at: dict[Hashable, float] = {}

    def standstills(
        self,
        views: ReaderViews,
        assignments: AssignmentManager,
        full: Set[TP],
        *,
        unfetched: Set[TP],
        now: float,
        slow: float,
        linger: float,
    ) -> Iterator[Standstill]:
        """``full`` are paused at the buffer limits. Output may take ``linger`` seconds longer."""
        moved = self._note_progress(views, assignments, now)
        for (tp, name), clock in self._unmoved(assignments, moved, unfetched, now):
            since = clock.since
            if not _is_running(assignments, tp):
                if now - since >= slow:
                    yield Standstill(tp, since, _REBALANCING)
                continue
            view, agent = views.of(clock.reader), views.agent_of(tp, clock.reader)
            state = view.state(tp, clock.reader)
            stopped, limit = tp in full, slow
            if state in ("output", "settling") and views.awaits_a_batch(clock.reader):
                state = "filling"
            if state == "filling" and not stopped:  # take() waits as long as it was told to
                since = self._moved_at[agent] = now
            elif state in ("queued", "paced", "slowed", "settling"):
                # Waiting behind other partitions is no fault while the agent finishes theirs.
                since = max(since, self._moved_at.get(agent, since))
            self._clocks[tp, name] = clock._replace(since=since)
            if state in ("output", "settling"):
                limit += linger
            elif stopped and state in ("parked", "paused"):
                limit = min(slow, _BLOCKED_SECONDS)
            if now - since >= limit:
                cause = _CAUSES[state].format(view.name)
                if stopped:
                    cause = f"fetching has stopped because the buffer is full, and {cause}"
                yield Standstill(tp, since, cause)

    def _note_progress(
        self, views: ReaderViews, assignments: AssignmentManager, now: float
    ) -> set[Reader]:
        """Return the readers that have finished a record since the last look."""
        agents = {
            reader: views.agent_of(tp, reader)
            for tp, partition in assignments.partitions.items()
            for reader in partition.readers.values()
        }
        moved = {each for each in agents if each.finished != self._finished.get(each, 0)}
        self._finished = {each: each.finished for each in agents}
        # Plain agents' queues can come and go with their partitions.
        present = set(agents.values())
        self._moved_at = {agent: at for agent, at in self._moved_at.items() if agent in present}
        self._moved_at.update((agents[reader], now) for reader in moved)
        return moved

    def _unmoved(
        self, assignments: AssignmentManager, moved: Set[Reader], unfetched: Set[TP], now: float
    ) -> list[tuple[tuple[TP, bytes], _Clock]]:
        """Set the clocks, and return those that have run since the last look."""
        before = self._clocks
        # A partition that a rebalance has closed cannot show what it has to do.
        running = {
            (tp, name): clock
            for (tp, name), clock in before.items()
            if tp in assignments.assigned and not _is_running(assignments, tp)
        }
        restarted = {}
        for tp, partition in assignments.partitions.items():
            for name, reader in partition.readers.items():
                if reader in moved or (tp, name) not in before:
                    running.pop((tp, name), None)
                    if reader.tracker.unfinished:
                        restarted[tp, name] = _Clock(reader, now)
                elif reader.tracker.unfinished or tp in unfetched:  # which cannot show it yet
                    running[tp, name] = _Clock(reader, before[tp, name].since)
        self._clocks = running | restarted
        return list(running.items())


def _is_running(assignments: AssignmentManager, tp: TP) -> bool:
    partition = assignments.partitions.get(tp)
    is_open = partition is not None and partition.state is PartitionState.RUNNING
    return is_open and assignments.flowing
