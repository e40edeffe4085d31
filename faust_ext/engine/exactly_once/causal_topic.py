"""Puts causal progress into the transaction that commits the records that made it."""

from collections.abc import Callable, Hashable, Sequence

from faust_ext.core.scheduling.chain_records import encode_chain_state
from faust_ext.core.scheduling.chains import ChainState
from faust_ext.core.scheduling.job import Job
from faust_ext.core.transactions.writes import ABSENT, Change, Name
from faust_ext.engine.causal_topic import CausalTopic
from faust_ext.engine.exactly_once.referee import Referee
from faust_ext.engine.ports import CompactedTopic, Host, OnRecord
from faust_ext.worker.fault_handler import FaultHandler


class StagedCausalTopic(CausalTopic):
    """Other workers learn of a position only once it is committed. This one does at once."""

    def __init__(
        self,
        follow: Callable[[OnRecord], CompactedTopic],
        faults: FaultHandler,
        referee: Referee,
        host: Host,
    ) -> None:
        super().__init__(follow, faults)
        self._staging = referee.staging
        self._host = host
        referee.on_restart(self._forget_uncommitted)

    def _publish(self, agent: str, chain: Hashable, job: Job | None = None) -> None:
        state = self._agents[agent].states.get(chain, ChainState())
        key, value = encode_chain_state(agent, chain, state)
        write = self._host.make_write(self._log.topic, key, value, ())
        fields = write.topic, write.partition, key, value, write.headers, None, write.size
        change = Change(*fields, store=self, name=(write.topic, None, key))
        self._staging.add_bookkeeping(change, job)
        if job is not None:
            job.origin.finish(job)

    def _forget_uncommitted(self) -> None:
        """What was committed but has yet to be read back comes with the next ``catch_up``."""
        for agent, causality in self._agents.items():
            for chain, state in list(causality.states.items()):
                if (committed := self._read.get((agent, chain))) != state:
                    causality.forget(chain)
                    if committed is not None:
                        causality.learn(chain, committed)

    # As a ``Store`` it keeps nothing, since it reads the topic back.

    def load(self, name: Name, key: Hashable) -> object:
        return ABSENT

    def apply(self, changes: Sequence[Change]) -> None:
        pass
