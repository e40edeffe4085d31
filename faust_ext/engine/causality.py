"""Causal order for one agent: when a position counts as finished, and who hears of it.

A position is finished once its body has succeeded, its output is safe, and the same holds for
the chain before it. Its record is done only after that has reached the progress topic;
otherwise a commit could pass it and leave other workers waiting for ever.
"""

import logging
from collections import deque
from collections.abc import Callable, Hashable

from faust_ext.core.scheduling.chains import BrokenChain, ChainState
from faust_ext.core.scheduling.graph import Graph, GraphJob
from faust_ext.core.scheduling.job import FailureState, Job
from faust_ext.errors import CausalError
from faust_ext.options import Causal

log = logging.getLogger("faust_ext.agents.causality")

_UNSTARTED = ChainState()

#: Tells the other workers a chain's state, and then finishes the job.
Publish = Callable[[Hashable, GraphJob], None]


class Causality:
    """Keeps the state of each chain. Every job that it is given comes from ``graph``.

    ``wake`` is called when jobs may have become ready. ``parks`` is for ``on_failure="park"``.
    """

    def __init__(
        self, agent: str, graph: Graph, options: Causal, wake: Callable[[], None], *, parks: bool
    ) -> None:
        self._agent = agent
        self._wake = wake
        self._parks = parks
        self._timeouts_from = 0.0
        self._graph = graph
        self._options = options
        self._repartitioned = False
        self._warned = False
        self.index = graph.index
        if not options.release_failed and not parks:
            graph.check_before_waiting(self._fail_if_broken)
        self.states: dict[Hashable, ChainState] = {}
        #: Chains that wait for a skipped or dead-lettered record to be sent again.
        self.broken: dict[Hashable, None] = {}
        #: Jobs that have run, each with its own outcome, and then its chain's state once it and
        #: all before it are safe.
        self._unsettled: dict[Hashable, deque[tuple[GraphJob, ChainState, ChainState]]] = {}
        #: None for an in-memory channel, whose progress concerns nobody else.
        self._publish: Publish | None = None

    def publish_through(self, publish: Publish) -> None:
        self._publish = publish

    def expect_repartitioned_records(self) -> None:
        self._repartitioned = True

    def _latest(self, chain: Hashable) -> ChainState:
        state = self.states.get(chain, _UNSTARTED)
        queue = self._unsettled.get(chain)
        return state.merged(queue[-1][2]) if queue else state

    def _fail_if_broken(self, job: GraphJob) -> bool:
        """Fail a job of a broken chain. Were it to wait, the records that mend it would too."""
        try:
            if job.position is not None:
                self._latest(job.position[0]).check_unbroken(job.position[1])
        except BrokenChain as error:
            job.failure, job.after = FailureState(unplaced=error), None
            return True
        return False

    def check(self, job: Job) -> None:
        """Raise ``CausalError`` if the job must not run."""
        assert isinstance(job, GraphJob)
        if job.position is None:
            return
        chain, number = job.position
        state = self._latest(chain)
        # After a crash, group_by() forwards a stretch of records again, at new offsets.
        if not self._repartitioned:
            state.check_rises(number, *_place(job))
        if not self._options.release_failed:
            state.check_unbroken(number)
        if state.number is not None and not state.is_on(job.origin.topic, job.origin.partition):
            self._warn_of_a_split_chain(job, state)

    def _warn_of_a_split_chain(self, job: GraphJob, state: ChainState) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "%s: %s belongs to a causal chain that was last on %s[%d]. A chain keeps its "
                "order only within a partition, unless each record names the one before in after=.",
                self._agent,
                job.place,
                state.topic,
                state.partition,
            )

    def ran(self, job: Job, *, succeeded: bool) -> None:
        assert isinstance(job, GraphJob)
        if job.position is None or job.origin.closed:
            return
        chain, number = job.position
        if succeeded or self._options.release_failed:
            outcome = ChainState(number, *_place(job))
        else:
            outcome = ChainState(failed=(number,))
        self._queue(chain, job, outcome)

    def _queue(self, chain: Hashable, job: GraphJob, outcome: ChainState) -> None:
        state = self._latest(chain).merged(outcome)
        self._unsettled.setdefault(chain, deque()).append((job, outcome, state))

    def forget_closed_readers(self) -> None:
        """Their output may have been dropped, so their positions must not count as finished."""
        for chain, queue in list(self._unsettled.items()):
            kept = [entry for entry in queue if not entry[0].origin.closed]
            if len(kept) < len(queue):
                del self._unsettled[chain]
                for job, outcome, _ in kept:
                    self._queue(chain, job, outcome)
                if kept:
                    self._settle(chain)

    def takes_over(self, job: Job) -> bool:
        """The job's output is safe. Says whether finishing it is now this object's task."""
        assert isinstance(job, GraphJob)
        if job.position is None or job.origin.closed:
            return False
        self._settle(job.position[0])
        return True

    def _settle(self, chain: Hashable) -> None:
        queue = self._unsettled[chain]
        while queue and not queue[0][0].holds:
            settled, _, state = queue.popleft()
            self.learn(chain, state)
            if self._publish is None:
                settled.origin.finish(settled)
            else:
                self._publish(chain, settled)
        if not queue:
            del self._unsettled[chain]

    def learn(self, chain: Hashable, state: ChainState) -> None:
        """Take in a chain's state, from this worker or another."""
        self.states[chain] = state = self.states.get(chain, _UNSTARTED).merged(state)
        reached = state.number
        if not state.failed:
            self.broken.pop(chain, None)
        elif self._options.release_failed:
            reached = state.last_failed  # it broke before the option was set
        else:
            self.broken[chain] = None
        if reached is not None:
            self._graph.reach(chain, reached)
            self._wake()

    def forget(self, chain: Hashable) -> None:
        self.states.pop(chain, None)
        self.broken.pop(chain, None)
        self.index.forget(chain)

    def stop_waiting(self, job: Job) -> None:
        """Let a job that will not run reach the front without the positions that it needs."""
        assert isinstance(job, GraphJob)
        if job.after and not job.origin.closed:
            # It must still not run if the operator takes the skip back.
            self._give_up(job, "was to be skipped, and stopped waiting")
        else:
            self._withdraw(job)

    def _give_up(self, job: GraphJob, reason: str) -> None:
        assert job.after
        chain, number = job.after[-1]
        error = CausalError(f"{reason} for position {number} of {chain!r}")
        job.failure = FailureState(unplaced=error)
        self._withdraw(job)

    def _withdraw(self, job: GraphJob) -> None:
        if job in self.index.waiting:
            self.index.withdraw(job)
            self._graph.unblock(job)
        job.after = None

    def restart_timeouts(self, now: float) -> None:
        """Nothing can run just now, as in an outage, so no record is to blame for its wait."""
        self._timeouts_from = now

    def expire(self, now: float) -> None:
        timeout, waiting = self._options.timeout, self.index.waiting
        # Parking means waiting and trying again, which a waiting record already does.
        if timeout is None or self._parks:
            return
        while waiting:
            job, since = next(iter(waiting.items()))
            if now - max(since, self._timeouts_from) < timeout:
                break
            self._give_up(job, f"waited {timeout:g} seconds")
        self._wake()


def _place(job: GraphJob) -> tuple[str, int, int]:
    return job.origin.topic, job.origin.partition, job.record.offset
