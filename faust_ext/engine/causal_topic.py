"""The topic through which workers share causal progress."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from functools import partial

from faust_ext.common.faults import Fault
from faust_ext.core.scheduling.chain_records import decode_chain_state, encode_chain_state
from faust_ext.core.scheduling.chains import ChainState
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.causality import Causality
from faust_ext.engine.ports import CompactedTopic, OnRecord
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP

log = logging.getLogger("faust_ext.agents.progress")

#: An agent's name and one of its chains.
_Name = tuple[str, Hashable]


class CausalTopic:
    """Publishes the chains that move here, and tells each causal agent of those that move anywhere.

    One round of writes is in flight at a time, so a chain costs one record a round however fast
    it moves.
    """

    def __init__(self, follow: Callable[[OnRecord], CompactedTopic], faults: FaultHandler) -> None:
        self._log = follow(self._take_in)
        self._faults = faults
        self._agents: dict[str, Causality] = {}
        self._read: dict[_Name, ChainState] = {}
        #: Chains whose last record says less than those before it, because a former owner wrote
        #: late. Compaction would keep only that one, so they are written again.
        self._stale: set[_Name] = set()
        self._caught_up = False
        self._changed: set[_Name] = set()
        self._next_jobs: list[Job] = []
        self._jobs_in_flight: list[Job] = []
        self._unanswered = 0
        self._writing = False
        self._warned = False

    def add(self, agent: str, causality: Causality) -> None:
        self._agents[agent] = causality
        causality.publish_through(partial(self._publish, agent))

    async def catch_up(self) -> None:
        await self._log.catch_up()
        self._caught_up = True
        self._repair()

    async def close(self) -> None:
        await self._log.close()
        self._caught_up = self._writing = False
        self._next_jobs, self._jobs_in_flight = [], []
        for collection in (self._read, self._stale, self._changed):
            collection.clear()

    def _repair(self) -> None:
        # Not in mid-history: a later record may have mended the chain, or reset it.
        while self._caught_up and self._stale:
            self._publish(*self._stale.pop())

    def _publish(self, agent: str, chain: Hashable, job: Job | None = None) -> None:
        """Write the chain's state, and then finish the job."""
        self._changed.add((agent, chain))
        if job is not None:
            self._next_jobs.append(job)
        self._write_soon()

    def _write_soon(self) -> None:
        if self._changed and not self._writing:
            self._writing = True
            write = self._faults.guarded("publishing causal progress", self._write)
            asyncio.get_running_loop().call_soon(write)

    def _write(self) -> None:
        changed, self._changed = self._changed, set()
        self._jobs_in_flight, self._next_jobs = self._next_jobs, []
        self._unanswered = len(changed)
        for agent, chain in changed:
            state = self._agents[agent].states.get(chain, ChainState())
            self._log.write(*encode_chain_state(agent, chain, state), self)

    def written(self, tp: TP, offset: int) -> None:
        self._unanswered -= 1
        if not self._unanswered:
            jobs, self._jobs_in_flight = self._jobs_in_flight, []
            for job in jobs:
                job.origin.finish(job)
            self._writing = False
            self._write_soon()

    def refused(self, error: BaseException) -> None:
        self._faults.fail(Fault(f"Kafka refused a write to {self._log.topic}", error))

    def _take_in(self, key: bytes, value: bytes | None) -> None:
        try:
            agent, chain, state = decode_chain_state(key, value)
        except ValueError as reason:
            if not self._warned:
                self._warned = True
                log.warning("Ignoring a record of %s, and any like it: %s", self._log.topic, reason)
            return
        causality = self._agents.get(agent)
        if causality is None:
            return
        name = agent, chain
        self._stale.discard(name)
        if state is None:
            self._read.pop(name, None)
            causality.forget(chain)
            return
        self._read[name] = whole = self._read.get(name, state).merged(state)
        causality.learn(chain, whole)
        if whole != state:
            self._stale.add(name)
            self._repair()
